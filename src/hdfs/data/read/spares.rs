//! DataNode connections that have finished a read and wait for the next.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use prost::Message;
use tokio::time::{Instant, sleep, timeout};

use crate::hdfs::Result;
use crate::hdfs::data::connection::{Connection, malformed};
use crate::hdfs::data::packet;
use crate::hdfs::data::proto::{CHECKSUM_OK, ReadStatus};

/// Each spare holds a DataNode thread.
const MOST_PER_NODE: usize = 64;
const LIFE: Duration = Duration::from_secs(2);

/// A connection whose data has all been read. The read's closing formalities, an empty packet
/// and our status, are left to travel with the next request, which saves two wake-ups.
pub struct Spare(pub Connection);

impl Spare {
    /// Sends the next request, whose answer will have at least `expected` bytes.
    pub async fn reuse(self, request: &[u8], expected: u64) -> Result<Connection> {
        let Spare(mut connection) = self;
        let status = ReadStatus {
            status: CHECKSUM_OK,
        };
        let mut bytes = status.encode_length_delimited_to_vec();
        bytes.extend(request);
        connection.send(&bytes).await?;
        connection.expect(expected);
        let last = packet::read_head(&mut connection).await?;
        if last.data_len + last.sums_len > 0 {
            return Err(malformed("more data than was asked for"));
        }
        Ok(connection)
    }
}

/// Spare connections by DataNode id, the newest last.
#[derive(Default)]
pub struct Spares(Mutex<HashMap<String, Vec<(Spare, Instant)>>>);

impl Spares {
    pub(super) fn take(&self, node: &str) -> Option<Spare> {
        Some(self.0.lock().get_mut(node)?.pop()?.0)
    }

    pub(super) fn put(self: &Arc<Self>, node: String, spare: Spare) {
        let mut nodes = self.0.lock();
        // Only the sweeper empties the map, and it ends when it does.
        if nodes.is_empty() {
            tokio::spawn(self.clone().sweep());
        }
        let spares = nodes.entry(node).or_default();
        if spares.len() < MOST_PER_NODE {
            spares.push((spare, Instant::now()));
        } else {
            tokio::spawn(close(spare));
        }
    }

    async fn sweep(self: Arc<Self>) {
        loop {
            sleep(LIFE / 2).await;
            let mut expired = Vec::new();
            let emptied = {
                let mut nodes = self.0.lock();
                nodes.retain(|_, spares| {
                    let count = spares.partition_point(|(_, since)| since.elapsed() >= LIFE);
                    expired.extend(spares.drain(..count).map(|(spare, _)| spare));
                    !spares.is_empty()
                });
                nodes.is_empty()
            };
            join_all(expired.into_iter().map(close)).await;
            if emptied {
                return;
            }
        }
    }
}

/// Without its status, the DataNode would log a warning.
async fn close(spare: Spare) {
    let _ = timeout(LIFE, spare.reuse(&[], 0)).await;
}
