//! Reads a range of one replica, and hands out only bytes whose checksums it has verified.

use std::ops::Range;
use std::time::Instant;

use super::spares::Spare;
use crate::hdfs::data::checksum::Checksum;
use crate::hdfs::data::connection::{Connection, malformed};
use crate::hdfs::data::nodes::DataNodes;
use crate::hdfs::data::packet;
use crate::hdfs::data::proto::{Operation, OperationHeader, OperationResponse, ReadBlock};
use crate::hdfs::proto::{DatanodeInfo, LocatedBlock};
use crate::hdfs::{Client, Error, ErrorKind, Result};
use crate::metrics::{self, Layer};

/// What a DataNode usually puts in a packet.
const FIRST_PACKET: u64 = 64 << 10;

pub struct BlockReader {
    connection: Connection,
    checksum: Checksum,
    /// What is still to be handed out, as offsets in the block.
    wanted: Range<u64>,
    /// The data of the current packet that is still on the wire, as offsets in the block.
    packet: Range<u64>,
    /// The current packet's checksums, of which the first `sums_used` bytes are done with.
    sums: Vec<u8>,
    sums_used: usize,
    /// The wanted rest of a verified chunk that did not go straight to the caller.
    spill: Vec<u8>,
}

impl BlockReader {
    /// Asks `node` for a range of the block that is not empty. The caller sets the deadline.
    pub async fn open(
        client: &Client,
        nodes: &DataNodes,
        block: &LocatedBlock,
        node: &DatanodeInfo,
        range: Range<u64>,
    ) -> Result<BlockReader> {
        let started = Instant::now();
        let mut request = Vec::new();
        let operation = ReadBlock {
            header: OperationHeader::new(block, client.lease_holder()),
            offset: range.start,
            len: range.end - range.start,
        };
        operation.frame(&mut request);
        let first_packet = operation.len.min(FIRST_PACKET);
        let opened = async {
            // The DataNode may have closed a spare connection, which says nothing about its health.
            if let Some(spare) = nodes.spares.take(&node.id.datanode_uuid)
                && let Ok(mut connection) = spare.reuse(&request, first_packet).await
                && let Ok(response) = connection.message().await
            {
                return BlockReader::start(connection, response, range).await;
            }
            let connecting = Connection::open(client, &node.id, &block.block_token);
            let mut connection = Box::pin(connecting).await?;
            connection.send(&request).await?;
            connection.expect(first_packet);
            let response = connection.message().await?;
            BlockReader::start(connection, response, range).await
        };
        let opened = opened.await;
        let failed = opened.is_err();
        metrics::observe(Layer::DataNode, "readBlock", started.elapsed(), failed);
        opened
    }

    /// Waits for the first packet, so that a reader exists only for a replica that delivers.
    pub(in crate::hdfs::data) async fn start(
        connection: Connection,
        response: OperationResponse,
        wanted: Range<u64>,
    ) -> Result<BlockReader> {
        response.check()?;
        let info = response.read_checksum_info;
        let info = info.ok_or_else(|| malformed("a reply without a checksum type"))?;
        let checksum = Checksum::announced(&info.checksum)?;
        let lead = wanted.start.checked_sub(info.chunk_offset);
        if lead.is_none_or(|lead| lead >= checksum.chunk() as u64) {
            return Err(malformed("a reply that starts at the wrong offset"));
        }
        let mut reader = BlockReader {
            connection,
            checksum,
            wanted,
            packet: info.chunk_offset..info.chunk_offset,
            sums: Vec::new(),
            sums_used: 0,
            spill: Vec::new(),
        };
        reader.next_packet().await?;
        let len = reader.wanted.end - reader.wanted.start;
        reader.connection.expect(len);
        Ok(reader)
    }

    pub fn is_finished(&self) -> bool {
        self.wanted.is_empty()
    }

    /// Fills the start of `out`, and says how much of it. Zero means that the range or `out` is at
    /// its end. After an error, or if the future is dropped, the reader is of no more use.
    pub async fn read(&mut self, out: &mut [u8]) -> Result<usize> {
        let room = (self.wanted.end - self.wanted.start).min(out.len() as u64) as usize;
        while room > 0 && self.spill.is_empty() {
            if self.packet.is_empty() {
                self.next_packet().await?;
            }
            let in_packet = (self.packet.end - self.packet.start) as usize;
            let whole_chunks = match room < in_packet {
                true => room - room % self.checksum.chunk(),
                false => in_packet,
            };
            if whole_chunks > 0 && self.packet.start == self.wanted.start {
                self.receive(&mut out[..whole_chunks]).await?;
                self.wanted.start += whole_chunks as u64;
                return Ok(whole_chunks);
            }
            let unwanted = (self.wanted.start - self.packet.start) as usize;
            let mut chunk = vec![0; in_packet.min(self.checksum.chunk())];
            self.receive(&mut chunk).await?;
            chunk.drain(..unwanted.min(chunk.len()));
            self.spill = chunk;
        }
        let count = room.min(self.spill.len());
        out[..count].copy_from_slice(&self.spill[..count]);
        self.spill.drain(..count);
        self.wanted.start += count as u64;
        Ok(count)
    }

    /// Offers the connection to the next read, if this one used all that it asked for.
    pub fn recycle(self, nodes: &DataNodes, node: &DatanodeInfo) {
        if self.is_finished() && self.packet.is_empty() {
            let node = node.id.datanode_uuid.clone();
            nodes.spares.put(node, Spare(self.connection));
        }
    }

    async fn next_packet(&mut self) -> Result<()> {
        let head = packet::read_head(&mut self.connection).await?;
        if head.data_len == 0 {
            return Err(malformed("the replica ended early"));
        }
        if head.offset_in_block != self.packet.end
            || head.sums_len != self.checksum.sums_len(head.data_len)
        {
            return Err(malformed(
                "a packet that is out of place or lacks checksums",
            ));
        }
        self.sums.resize(head.sums_len, 0);
        self.connection.read_exact(&mut self.sums).await?;
        self.sums_used = 0;
        self.packet.end += head.data_len as u64;
        Ok(())
    }

    /// Takes whole chunks off the wire, of which only the packet's last may be short.
    async fn receive(&mut self, chunks: &mut [u8]) -> Result<()> {
        self.connection.read_exact(chunks).await?;
        let sums = &self.sums[self.sums_used..][..self.checksum.sums_len(chunks.len())];
        if !self.checksum.verify(chunks, sums) {
            let offset = self.packet.start;
            let message = format!("its replica fails a checksum after offset {offset}");
            return Err(Error::new(ErrorKind::Corrupt, message));
        }
        self.sums_used += sums.len();
        self.packet.start += chunks.len() as u64;
        Ok(())
    }
}
