//! The framing of packets, which carry a block's data in both directions.
//!
//! ```text
//! | payload length (4) | header length (2) | header | checksums | data |
//! ```
//! The payload length counts itself, the checksums and the data.

use prost::Message;

use super::checksum::Checksum;
use super::connection::{Connection, malformed};
use super::proto::PacketHeader;
use crate::hdfs::Result;

/// Hadoop's own limit on a packet's checksums and data.
const LARGEST_PAYLOAD: usize = 16 << 20;

/// Replaces `out` with all of the packet that comes before `data`.
pub fn encode_head(header: &PacketHeader, checksum: Checksum, data: &[u8], out: &mut Vec<u8>) {
    let sums_len = checksum.sums_len(data.len());
    out.clear();
    out.extend(((4 + sums_len + data.len()) as u32).to_be_bytes());
    out.extend((header.encoded_len() as u16).to_be_bytes());
    out.extend(header.encode_to_vec());
    let start = out.len();
    out.resize(start + sums_len, 0);
    checksum.compute(data, &mut out[start..]);
}

/// What is known of a packet before its checksums and data are read.
pub struct Head {
    pub offset_in_block: u64,
    pub sums_len: usize,
    pub data_len: usize,
}

pub async fn read_head(connection: &mut Connection) -> Result<Head> {
    let [a, b, c, d, e, f] = connection.take_array().await?;
    let payload_len = u32::from_be_bytes([a, b, c, d]) as usize;
    let header = connection.take(u16::from_be_bytes([e, f]).into()).await?;
    let header = PacketHeader::decode(header).map_err(malformed)?;
    let head = || {
        let data_len = usize::try_from(header.data_len).ok()?;
        let body_len = payload_len.checked_sub(4);
        let body_len = body_len.filter(|&len| len <= LARGEST_PAYLOAD)?;
        Some(Head {
            offset_in_block: u64::try_from(header.offset_in_block).ok()?,
            sums_len: body_len.checked_sub(data_len)?,
            data_len,
        })
    };
    head().ok_or_else(|| malformed(format!("a packet of {payload_len} bytes with {header:?}")))
}
