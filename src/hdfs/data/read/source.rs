//! An open file as the NameNode describes it: its length, and where its blocks are.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use prost::Message;
use tokio::time::Instant;

use super::hedge::first_success;
use crate::hdfs::data::nodes::{DataNodes, Standing, blame};
use crate::hdfs::encryption::{Cipher, cipher_for};
use crate::hdfs::proto::{DatanodeInfo, Empty, LocatedBlock, LocatedBlocks};
use crate::hdfs::striped::Policy;
use crate::hdfs::{Backoff, Client, Error, ErrorKind, FileKind, FileStatus, Result};

#[derive(Message)]
struct GetBlockLocations {
    #[prost(string, required, tag = "1")]
    path: String,
    #[prost(uint64, required, tag = "2")]
    offset: u64,
    #[prost(uint64, required, tag = "3")]
    length: u64,
}

#[derive(Message)]
struct Locations {
    #[prost(message, optional, tag = "1")]
    locations: Option<LocatedBlocks>,
}

#[derive(Message)]
struct ReportBadBlocks {
    #[prost(message, repeated, tag = "1")]
    blocks: Vec<LocatedBlock>,
}

/// The file at one moment.
pub struct Layout {
    /// Its length includes what is visible of a last block that is being written.
    pub status: FileStatus,
    /// `blocks` includes that last block, with its visible length.
    pub located: LocatedBlocks,
}

pub fn length_of(block: &LocatedBlock) -> u64 {
    block.b.num_bytes.unwrap_or(0)
}

pub fn end_of(block: &LocatedBlock) -> u64 {
    block.offset.saturating_add(length_of(block))
}

impl Layout {
    pub fn block_at(&self, offset: u64) -> Result<&LocatedBlock> {
        let blocks = &self.located.blocks;
        let block = blocks.get(blocks.partition_point(|block| end_of(block) <= offset));
        let block = block.filter(|block| (block.offset..end_of(block)).contains(&offset));
        block.ok_or_else(|| {
            let message = "the file was cut short while it was being read; open it again";
            Error::new(ErrorKind::Stale, message)
        })
    }

    /// What never changes in a file's life. Re-encrypting a zone keeps the IVs.
    fn identity(&self) -> (u64, Option<u32>, Option<&[u8]>) {
        let policy = self.located.ec_policy.as_ref().map(|policy| policy.id);
        let encryption = self.located.file_encryption_info.as_ref();
        (self.status.file_id, policy, encryption.map(|it| &it.iv[..]))
    }

    /// Whether the bytes of `older` are certainly still the same. Truncation changes a block's stamp.
    fn extends(&self, older: &Layout) -> bool {
        let identity = |block: &LocatedBlock| (block.b.block_id, block.b.generation_stamp);
        let mut pairs = self.located.blocks.iter().zip(&older.located.blocks);
        self.status.length >= older.status.length
            && pairs.all(|(new, old)| identity(new) == identity(old))
    }

    async fn fetch(client: &Client, nodes: &DataNodes, path: &str) -> Result<Layout> {
        let deadline = Instant::now() + client.timeout();
        let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(2));
        loop {
            let error = match describe(client, path).await? {
                Some((status, located)) => match measure(client, nodes, status, located).await {
                    Ok(layout) => return Ok(layout),
                    Err(error) => error,
                },
                None => Error::new(ErrorKind::Stale, "the file keeps being replaced; try again"),
            };
            if !backoff.wait(deadline).await {
                return Err(error.context(format!("cannot open {path:?}")));
            }
        }
    }
}

/// The file's status and blocks, or `None` if it was replaced between the two calls, which go out together.
///
/// `getLocatedFileInfo` has both, but gives block tokens to callers who may not read the file.
/// Only `getBlockLocations` checks that, and it does not say which file it found.
async fn describe(client: &Client, path: &str) -> Result<Option<(FileStatus, LocatedBlocks)>> {
    let (found, located) = tokio::join!(client.located_status(path), locate(client, path));
    let found = found?;
    let status = client.status_of(&found);
    if status.kind == FileKind::Directory {
        let message = format!("{path:?} is a directory");
        return Err(Error::new(ErrorKind::IsADirectory, message));
    }
    let first_block = |located: &LocatedBlocks| {
        let first = located.blocks.first().or(located.last_block.as_ref());
        first.map(|block| block.b.block_id)
    };
    let expected = found.locations.as_deref().and_then(first_block);
    let located = located?.filter(|located| first_block(located) == expected);
    Ok(located.map(|located| (status, located)))
}

/// The file's blocks, if the caller may read it.
pub async fn locate(client: &Client, path: &str) -> Result<Option<LocatedBlocks>> {
    let request = GetBlockLocations {
        path: path.to_owned(),
        offset: 0,
        length: i64::MAX as u64,
    };
    let answer: Locations = client.call("getBlockLocations", &request).await?;
    Ok(answer.locations)
}

/// Adds the block that is being written, whose length only its DataNodes know.
async fn measure(
    client: &Client,
    nodes: &DataNodes,
    mut status: FileStatus,
    mut located: LocatedBlocks,
) -> Result<Layout> {
    status.length = located.file_length;
    if let Some(mut last) = located.last_block.take()
        && !located.is_last_block_complete
    {
        if located.ec_policy.is_none() {
            let visible = visible_length(client, nodes, &last).await?;
            last.b.num_bytes = Some(visible.max(length_of(&last)));
        }
        let id = last.b.block_id;
        located.blocks.retain(|block| block.b.block_id != id);
        status.length = end_of(&last);
        located.blocks.push(last);
    }
    Ok(Layout { status, located })
}

async fn visible_length(client: &Client, nodes: &DataNodes, block: &LocatedBlock) -> Result<u64> {
    let ask = |node| async move {
        let node: &DatanodeInfo = node;
        let length = client.replica_visible_length(&node.id, &block.b, &block.block_token);
        length.await.map_err(|error| blame(client, node, error))
    };
    let mut failures = Vec::new();
    let asking = first_success(
        nodes.ranked(&block.locs),
        nodes.settings.hedge_after,
        ask,
        &mut failures,
    );
    if let Some((_, length)) = asking.await {
        return Ok(length);
    }
    // A writer creates all replicas before it sends data, so one that is missing means no data yet.
    let (missing, mut failed): (Vec<_>, Vec<_>) = failures
        .into_iter()
        .partition(|(_, error)| error.kind() == ErrorKind::NotFound);
    for (node, error) in &failed {
        nodes.suspect(node, Standing::Slow, error);
    }
    match failed.pop() {
        Some((_, error)) if missing.is_empty() || length_of(block) > 0 => {
            let error = error.context("cannot learn the length of its last block");
            Err(error.with_kind(ErrorKind::Unreachable))
        }
        _ => Ok(0),
    }
}

pub struct Source {
    pub client: Client,
    pub nodes: Arc<DataNodes>,
    /// Set for a striped file, and for one in an encryption zone. Neither changes in a file's life.
    pub policy: Option<Policy>,
    pub cipher: Option<Cipher>,
    path: Mutex<String>,
    layout: Mutex<Arc<Layout>>,
    /// Counts the times that the contents may have changed.
    version: AtomicU64,
    /// Held while the NameNode is asked, so that answers take effect in order.
    asking: tokio::sync::Mutex<()>,
    /// The shortest wait for a DataNode's first packet so far, in microseconds.
    round_trip: AtomicU64,
}

impl Source {
    pub async fn open(client: Client, path: String) -> Result<Source> {
        let nodes = DataNodes::of(&client)?;
        let layout = Layout::fetch(&client, &nodes, &path).await?;
        Source::over(client, path, layout).await
    }

    pub async fn over(client: Client, path: String, layout: Layout) -> Result<Source> {
        let nodes = DataNodes::of(&client)?;
        let unusable = |error: Error| error.context(format!("cannot open {path:?}"));
        let policy = layout.located.ec_policy.as_ref().map(Policy::of);
        let policy = policy.transpose().map_err(unusable)?;
        let cipher = match &layout.located.file_encryption_info {
            Some(info) => Some(cipher_for(&client, info).await.map_err(unusable)?),
            None => None,
        };
        Ok(Source {
            policy,
            cipher,
            client,
            nodes,
            path: Mutex::new(path),
            layout: Mutex::new(Arc::new(layout)),
            version: AtomicU64::new(0),
            asking: tokio::sync::Mutex::new(()),
            round_trip: AtomicU64::new(u64::MAX),
        })
    }

    pub fn path(&self) -> String {
        self.path.lock().clone()
    }

    pub fn set_path(&self, path: String) {
        *self.path.lock() = path;
    }

    pub fn layout(&self) -> Arc<Layout> {
        self.layout.lock().clone()
    }

    pub fn version(&self) -> u64 {
        self.version.load(Relaxed)
    }

    pub fn round_trip(&self) -> Duration {
        match self.round_trip.load(Relaxed) {
            u64::MAX => Duration::ZERO,
            micros => Duration::from_micros(micros),
        }
    }

    pub fn note_round_trip(&self, took: Duration) {
        self.round_trip.fetch_min(took.as_micros() as u64, Relaxed);
    }

    /// Asks the NameNode again, unless someone else already has since `outdated` was current.
    pub async fn relocate(&self, outdated: Option<&Arc<Layout>>) -> Result<Arc<Layout>> {
        let asking = tokio::time::timeout(self.client.timeout(), self.asking.lock());
        let _asking = asking.await.map_err(|_| {
            let message = "the NameNode has not located the file's blocks within the timeout";
            Error::new(ErrorKind::Unreachable, message)
        })?;
        let current = self.layout();
        if outdated.is_some_and(|outdated| !Arc::ptr_eq(outdated, &current)) {
            return Ok(current);
        }
        let path = self.path();
        let fresh = match Layout::fetch(&self.client, &self.nodes, &path).await {
            Ok(fresh) if fresh.identity() == current.identity() => Arc::new(fresh),
            Err(error) if !means_gone(&error) => return Err(error),
            _ => {
                let message = format!("{path:?} was deleted or replaced while it was open");
                return Err(Error::new(ErrorKind::Stale, message));
            }
        };
        *self.layout.lock() = fresh.clone();
        if !fresh.extends(&current) {
            self.version.fetch_add(1, Relaxed);
        }
        Ok(fresh)
    }

    pub fn hold_against(&self, node: &DatanodeInfo, error: &Error) {
        match error.kind() {
            ErrorKind::Unreachable => self.nodes.rule_out(&self.client, node, error),
            ErrorKind::Corrupt | ErrorKind::Protocol => {
                tracing::warn!("reading {:?}: {error}", self.path());
                self.nodes.suspect(node, Standing::Slow, error);
            }
            // An expired token or a replica that has moved is not the DataNode's fault.
            _ => crate::metrics::Counter::Retries.add(1),
        }
    }

    /// Tells the NameNode, in the background, to replace the replicas of `block` on `nodes`.
    pub fn report_corrupt(&self, block: &LocatedBlock, nodes: Vec<DatanodeInfo>) {
        let request = ReportBadBlocks {
            blocks: vec![LocatedBlock {
                b: block.b.clone(),
                locs: nodes,
                ..LocatedBlock::default()
            }],
        };
        let client = self.client.clone();
        tokio::spawn(async move {
            if let Err(error) = client.call::<_, Empty>("reportBadBlocks", &request).await {
                tracing::warn!("cannot report a corrupt replica: {error}");
            }
        });
    }
}

fn means_gone(error: &Error) -> bool {
    use ErrorKind::{IsADirectory, NotADirectory, NotFound};
    matches!(error.kind(), NotFound | NotADirectory | IsADirectory)
}
