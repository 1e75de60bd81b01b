//! The poller's calls to the NameNode, within a bounded rate.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::snapshot::{Entries, Seen};
use crate::fs::tree::Found;
use crate::fs::{Caller, Error, Filesystem, NodeId, Result, Spot, flushed_status, names};
use crate::hdfs::{ErrorKind, FileStatus};

/// At most 100 calls a second, after a burst of a second's worth.
const BETWEEN_CALLS: Duration = Duration::from_millis(10);
const BURST: Duration = Duration::from_secs(1);

pub struct Source {
    fs: Arc<Filesystem>,
    /// When the calls made so far are paid for.
    paid_at: Instant,
}

fn seen(status: FileStatus) -> Seen {
    Seen::of(&Found::new(status, 0, 0))
}

impl Source {
    pub fn new(fs: Arc<Filesystem>) -> Self {
        Self {
            fs,
            paid_at: Instant::now(),
        }
    }

    async fn pay(&mut self) {
        self.paid_at = self.paid_at.max(Instant::now()) + BETWEEN_CALLS;
        let debt = self.paid_at.saturating_duration_since(Instant::now());
        if debt > BURST {
            tokio::time::sleep(debt - BURST).await;
        }
    }

    pub async fn list(
        &mut self,
        watcher: &Caller,
        directory: NodeId,
        most: usize,
    ) -> Result<Entries> {
        let (client, address) = (self.fs.client(watcher).await?, self.fs.address(directory)?);
        let (mut entries, mut after) = (Entries::new(), String::new());
        loop {
            self.pay().await;
            let listing = client.list(&address, &after).await?;
            let last = listing
                .entries
                .last()
                .filter(|_| listing.more)
                .map(|(name, _)| name.clone());
            let visible = listing
                .entries
                .into_iter()
                .filter(|(name, _)| names::is_visible(name));
            entries.extend(visible.map(|(name, status)| (name.into(), seen(status))));
            if entries.len() > most {
                return Err(Error::Unsupported(
                    "watched directories may hold 500,000 entries in all",
                ));
            }
            let Some(last) = last else { return Ok(entries) };
            after = last;
        }
    }

    /// One entry and, for a file, whether it is open and how much of it can be read.
    pub async fn inspect(&mut self, watcher: &Caller, spot: &Spot) -> Result<Option<Seen>> {
        self.inspect_at(watcher, &self.fs.address_of(spot)?).await
    }

    pub async fn inspect_at(&mut self, watcher: &Caller, address: &str) -> Result<Option<Seen>> {
        let client = self.fs.client(watcher).await?;
        self.pay().await;
        self.pay().await;
        let outcome = flushed_status(&client, address).await;
        let outcome = outcome.map(|(status, open)| Seen {
            open,
            ..seen(status)
        });
        match outcome.map_err(Error::from) {
            Err(error) if error.is_missing() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Whether a file that has left its name is still somewhere. Without inode paths, nobody knows.
    pub async fn exists(&mut self, watcher: &Caller, file_id: u64) -> bool {
        let Ok(client) = self.fs.client(watcher).await else {
            return false;
        };
        if !client.has_inode_paths() {
            return false;
        }
        self.pay().await;
        match client.stat(&crate::fs::inode_path(file_id)).await {
            Ok(status) => status.file_id == file_id,
            Err(error) => error.kind() == ErrorKind::AccessDenied,
        }
    }
}
