//! Seeded mutation tests of everything that parses what a DataNode sends.
//!
//! `HDFS_FUSE_FUZZ_ITERATIONS` makes them run longer.

use std::io::Cursor;
use std::ops::Range;

use bytes::Bytes;
use fastrand::Rng;
use futures_util::FutureExt;
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::checksum::{Algorithm, Checksum};
use super::connection::Connection;
use super::packet;
use super::proto::{OperationResponse, PacketHeader, PipelineAck, ReadChecksumInfo, SUCCESS};
use super::read::block::BlockReader;
use super::write::pipeline::{Packet, Pipeline};
use crate::hdfs::{ErrorKind, Result, Transport};

fn seeds() -> impl Iterator<Item = (u64, Rng)> {
    let iterations = std::env::var("HDFS_FUSE_FUZZ_ITERATIONS");
    let iterations = iterations.map_or(2_000, |count| count.parse().unwrap());
    (0..iterations).map(|seed| (seed, Rng::with_seed(seed)))
}

/// Damages `wire` in up to three places, with a liking for headers and extreme values.
fn mutate(wire: &mut Vec<u8>, random: &mut Rng) {
    for _ in 0..random.u8(1..4) {
        let reach = if random.bool() { 60 } else { usize::MAX };
        let at = random.usize(..=wire.len().min(reach));
        let end = (at + random.usize(1..9)).min(wire.len());
        let extreme = random.choice([0, 0x7f, 0x80, 0xff]).unwrap();
        match random.u8(..5) {
            0 if at < end => wire[at] ^= 1 << random.u8(..8),
            1 => wire[at..end].fill(extreme),
            2 => drop(wire.drain(at..end)),
            3 => wire.insert(at, random.u8(..)),
            _ => wire.truncate(at),
        }
    }
}

/// A connection on which `wire` arrives in pieces, and then ends.
fn delivering(mut wire: Vec<u8>, random: &mut Rng) -> Connection {
    let mut reader: Box<dyn AsyncRead + Send + Sync + Unpin> = Box::new(tokio::io::empty());
    for _ in 0..random.u8(..6) {
        let tail = wire.split_off(random.usize(..=wire.len()));
        reader = Box::new(Cursor::new(tail).chain(reader));
    }
    let reader = Box::new(Cursor::new(wire).chain(reader));
    Connection::over(Transport::Protected(reader, Box::new(tokio::io::sink())))
}

/// A replica, a range of it, and a DataNode's answer to a request for that range.
fn read_exchange(random: &mut Rng) -> (Vec<u8>, Range<usize>, Vec<u8>) {
    let mut block = vec![0; random.usize(1..5000)];
    random.fill(&mut block);
    let start = random.usize(..block.len());
    let range = start..random.usize(start + 1..=block.len());
    let chunk = random.choice([1, 100, 512]).unwrap();
    let algorithm = random.choice([Algorithm::Crc32, Algorithm::Crc32c]);
    let checksum = Checksum::new(algorithm.unwrap(), chunk as u64).unwrap();
    let sent = start - start % chunk..range.end.next_multiple_of(chunk).min(block.len());
    let response = OperationResponse {
        status: Some(SUCCESS),
        read_checksum_info: Some(ReadChecksumInfo {
            checksum: checksum.spec(),
            chunk_offset: sent.start as u64,
        }),
        ..OperationResponse::default()
    };
    let mut wire = response.encode_length_delimited_to_vec();
    let packet_len = random.usize(50..3000).next_multiple_of(chunk);
    for (index, data) in block[sent.clone()].chunks(packet_len).enumerate() {
        let header = PacketHeader {
            offset_in_block: (sent.start + index * packet_len) as i64,
            seqno: index as i64,
            data_len: data.len() as i32,
            ..PacketHeader::default()
        };
        let mut head = Vec::new();
        packet::encode_head(&header, checksum, data, &mut head);
        wire.extend(head.iter().chain(data));
    }
    (block, range, wire)
}

/// Reads `range` in pieces of any size. What is handed out before an error ends up in `read` too.
fn read(wire: Vec<u8>, range: &Range<usize>, random: &mut Rng, read: &mut Vec<u8>) -> Result<()> {
    let mut connection = delivering(wire, random);
    let reading = async {
        let response = connection.message().await?;
        let range = range.start as u64..range.end as u64;
        let mut reader = BlockReader::start(connection, response, range).await?;
        while !reader.is_finished() {
            let mut out = vec![0; random.usize(1..2000)];
            let count = reader.read(&mut out).await?;
            assert!(count > 0);
            read.extend(&out[..count]);
        }
        Ok(())
    };
    reading.now_or_never().unwrap()
}

#[test]
fn any_range_in_any_pieces_reads_back() {
    for (seed, mut random) in seeds() {
        let (block, range, wire) = read_exchange(&mut random);
        let mut bytes = Vec::new();
        read(wire, &range, &mut random, &mut bytes).unwrap();
        assert!(bytes == block[range], "seed {seed}");
    }
}

#[test]
fn a_damaged_reply_never_gives_wrong_bytes() {
    let mut kinds = Vec::new();
    for (seed, mut random) in seeds() {
        let (block, range, mut wire) = read_exchange(&mut random);
        mutate(&mut wire, &mut random);
        let mut bytes = Vec::new();
        match read(wire, &range, &mut random, &mut bytes) {
            Ok(()) => assert_eq!(bytes.len(), range.len(), "seed {seed}"),
            Err(error) if !kinds.contains(&error.kind()) => kinds.push(error.kind()),
            Err(_) => {}
        }
        assert!(block[range].starts_with(&bytes), "seed {seed}");
    }
    assert!(kinds.contains(&ErrorKind::Corrupt) && kinds.contains(&ErrorKind::Protocol));
}

#[test]
fn oversized_frames_are_refused_before_they_are_read() {
    let random = &mut Rng::with_seed(0);
    let mut connection = delivering(vec![0xff, 0xff, 0xff, 0xff, 0x07], random);
    let message = connection.message::<PipelineAck>().now_or_never().unwrap();
    assert_eq!(message.unwrap_err().kind(), ErrorKind::Protocol);
    let mut connection = delivering(vec![0x7f, 0xff, 0xff, 0xff, 0, 0], random);
    let head = packet::read_head(&mut connection).now_or_never().unwrap();
    assert_eq!(head.err().unwrap().kind(), ErrorKind::Protocol);
}

fn acks(acks: &[(i64, &[i32])]) -> Vec<u8> {
    let encode = |&(seqno, replies): &(i64, &[i32])| {
        let replies = replies.to_vec();
        PipelineAck { seqno, replies }.encode_length_delimited_to_vec()
    };
    acks.iter().flat_map(encode).collect()
}

/// Sends four packets through three DataNodes. Gives how many were acknowledged, and who was then blamed.
fn write(wire: Vec<u8>, random: &mut Rng) -> (u64, Option<usize>) {
    let checksum = Checksum::new(Algorithm::Crc32c, 512).unwrap();
    let never = Box::new(|_| std::future::pending().boxed());
    let mut pipeline = Pipeline::over(delivering(wire, random), checksum, 3, never);
    for index in 0..4 {
        pipeline.push(Packet {
            offset: index * 512,
            data: Bytes::from_static(&[0; 512]),
            ..Packet::default()
        });
    }
    let mut count = 0;
    loop {
        match pipeline.acknowledged().now_or_never().unwrap() {
            Ok(packet) => assert_eq!(packet.offset, count * 512),
            Err(fault) => {
                assert_eq!(pipeline.into_unacknowledged().len() as u64, 4 - count);
                return (count, fault.node);
            }
        }
        count += 1;
    }
}

#[test]
fn only_a_full_acknowledgement_in_order_counts() {
    let ok: &[i32] = &[0, 0, 0];
    let outcome = |list: &[(i64, &[i32])]| write(acks(list), &mut Rng::with_seed(0));
    assert_eq!(outcome(&[(0, ok), (-1, ok), (1, ok)]), (2, None));
    assert_eq!(outcome(&[(0, ok), (1, &[0, 0, 1])]), (1, Some(2)));
    assert_eq!(outcome(&[(-2, &[0, 8])]), (0, Some(1)));
    assert_eq!(outcome(&[(1, ok)]), (0, Some(0)));
    assert_eq!(outcome(&[(0, &[0, 0])]), (0, Some(0)));
}

#[test]
fn damaged_acknowledgements_lose_no_packet() {
    let ok: &[i32] = &[0, 0, 0];
    let sound = acks(&[(0, ok), (1, ok), (-1, ok), (2, ok), (3, ok), (4, ok)]);
    for (seed, mut random) in seeds() {
        let mut wire = sound.clone();
        mutate(&mut wire, &mut random);
        let (_, culprit) = write(wire, &mut random);
        assert!(culprit.is_none_or(|index| index < 3), "seed {seed}");
    }
}
