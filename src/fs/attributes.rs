//! What `stat` shows, and for how long the kernel may keep it.

use std::time::Duration;

use super::tree::{Life, Node, Origin};
use super::{Caller, Error, Filesystem, Moment, NodeId, ROOT, Result, Tree, symlink};
use crate::hdfs::{self, Client, FileKind, FileStatus};
use crate::metrics::Counter;

/// A time given to the kernel cannot be taken back cheaply, so long caching stays in the daemon.
const LONGEST_KERNEL_TIME: Duration = Duration::from_secs(1);

/// umount(8) calls `stat` and `statfs` on the root first, and must work while the cluster does
/// not. After this long they get the last known answer.
pub const ROOT_PATIENCE: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug)]
pub struct Attributes {
    pub node: NodeId,
    pub kind: FileKind,
    pub length: u64,
    /// The bytes that `du` counts.
    pub stored: u64,
    pub mode: u16,
    pub links: u32,
    pub uid: u32,
    pub gid: u32,
    pub mtime_ms: i64,
    pub atime_ms: i64,
    pub valid_for: Duration,
}

/// A name's node, with one reference that the receiver must forget.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub attributes: Attributes,
    pub valid_for: Duration,
}

/// The status with all that a writer has flushed, and whether one has the file open.
pub async fn flushed_status(client: &Client, path: &str) -> hdfs::Result<(FileStatus, bool)> {
    // In this order, so that a file found closed is not given the length that it had before.
    let open = match client.is_file_closed(path).await {
        Err(error) if error.kind() == hdfs::ErrorKind::Unreachable => return Err(error),
        closed => matches!(closed, Ok(false)),
    };
    if !open {
        return Ok((client.stat(path).await?, false));
    }
    // Only the DataNodes know that length. Closed files are spared this, as it counts as an access.
    Ok(match client.open(path).await {
        Ok(reader) => (reader.status(), reader.is_being_written()),
        Err(_) => (client.stat(path).await?, true),
    })
}

impl Filesystem {
    pub async fn getattr(
        &self,
        caller: &Caller,
        id: NodeId,
        by_handle: bool,
    ) -> Result<Attributes> {
        let (fresh, written_here) = {
            let tree = self.tree.lock();
            let node = tree.get(id)?;
            let deleted = matches!(node.life, Life::Gone | Life::LocalOnly);
            (
                deleted || !self.attribute_time(&tree, node).is_zero(),
                node.is_written_here(),
            )
        };
        if fresh {
            Counter::CacheHits.add(1);
        } else {
            Counter::CacheMisses.add(1);
            let client = self.client(caller).await?;
            let fetching = self.fetch(&client, id);
            let fetched = match id {
                ROOT => tokio::time::timeout(ROOT_PATIENCE, fetching)
                    .await
                    .unwrap_or_else(|_| self.status(id)),
                _ => fetching.await,
            };
            match fetched {
                // An open file keeps its last attributes, as a deleted local one does.
                Err(Error::Stale) if by_handle || written_here => {}
                other => drop(other?),
            }
        }
        self.report(&mut self.tree.lock(), id)
    }

    /// Asks HDFS for the node's status, and caches it.
    pub async fn fetch(&self, client: &Client, id: NodeId) -> Result<FileStatus> {
        let asked = Moment::now();
        let address = self.address(id)?;
        let (maybe_growing, is_snapshot_list) = {
            let tree = self.tree.lock();
            let node = tree.get(id)?;
            let read_here = node.open.is_some() && !node.is_written_here();
            (
                node.kind == FileKind::File && (read_here || node.growing),
                node.is_snapshot_list(),
            )
        };
        if is_snapshot_list {
            return self.status(id);
        }
        let answer = if maybe_growing {
            flushed_status(client, &address)
                .await
                .map(|(status, open)| {
                    self.tree.lock().edit(id, |node| node.growing = open);
                    status
                })
        } else {
            client.stat(&address).await
        };
        match answer.map_err(Error::from) {
            Ok(status) if self.learn(id, status.clone(), asked).await => Ok(status),
            Err(error) if !error.is_missing() => Err(error),
            _ => {
                self.tree.lock().distrust_path(id);
                Err(Error::Stale)
            }
        }
    }

    /// Caches a status for the node. Returns false if it is another file's.
    pub(super) async fn learn(&self, id: NodeId, status: FileStatus, asked: Moment) -> bool {
        let found = self.owners.resolve(status).await;
        self.tree.lock().refresh(id, found, asked)
    }

    pub(super) fn status(&self, id: NodeId) -> Result<FileStatus> {
        Ok(self.tree.lock().get(id)?.status.clone())
    }

    /// The node's attributes, for the kernel.
    pub fn report(&self, tree: &mut Tree, id: NodeId) -> Result<Attributes> {
        let mut valid_for = self.attribute_time(tree, tree.get(id)?);
        let node = tree.get_mut(id)?;
        if let Some(open) = node.open.as_ref().filter(|open| open.is_written_here()) {
            open.pin_mtime();
            valid_for = Duration::ZERO;
        }
        let attributes = Attributes {
            valid_for: valid_for.min(LONGEST_KERNEL_TIME),
            ..self.attributes(id, node)
        };
        node.reported = (attributes.length, attributes.mtime_ms);
        Ok(attributes)
    }

    /// The entry of a node on which the caller has taken a reference.
    pub fn entry(&self, tree: &mut Tree, id: NodeId) -> Result<Entry> {
        // The kernel's names are shared by all users, and only we can tell who may use one.
        let name_time = if self.options.shared {
            Duration::ZERO
        } else {
            self.name_time(tree, tree.get(id)?)
        };
        Ok(Entry {
            attributes: self.report(tree, id)?,
            valid_for: name_time.min(LONGEST_KERNEL_TIME),
        })
    }

    /// The node's attributes as they are cached, with no lifetime.
    pub fn attributes(&self, id: NodeId, node: &Node) -> Attributes {
        let status = &node.status;
        let mut attributes = Attributes {
            node: id,
            kind: node.kind,
            length: status.length,
            stored: status.length,
            mode: status.mode,
            // Tools read 1 for a directory as "subdirectories not counted", which HDFS does not.
            links: u32::from(node.life == Life::Linked),
            uid: node.uid,
            gid: node.gid,
            mtime_ms: status.mtime_ms,
            atime_ms: if status.atime_ms > 0 {
                status.atime_ms
            } else {
                status.mtime_ms
            },
            valid_for: Duration::ZERO,
        };
        if node.kind == FileKind::Symlink {
            (attributes.length, attributes.mode) = (symlink::target_length(status), 0o777);
        }
        if let Origin::View(codec) = node.origin {
            self.view_lengths.show(status, codec, &mut attributes);
        }
        if let Some(local) = node.open.as_ref().and_then(|open| open.local()) {
            (attributes.length, attributes.stored) = (local.length, local.length);
            attributes.mtime_ms = local.mtime_ms;
        }
        attributes
    }

    /// For how much longer the node's attributes may be believed.
    pub(super) fn attribute_time(&self, tree: &Tree, node: &Node) -> Duration {
        let logged = !node.growing && self.log_covers(tree, node, node.fetched);
        self.time_left(node.fetched, logged, self.options.attribute_time)
    }

    /// For how much longer the node's name may be believed.
    pub(super) fn name_time(&self, tree: &Tree, node: &Node) -> Duration {
        let logged = self.log_covers(tree, node, node.named);
        self.time_left(node.named, logged, self.options.name_time)
    }

    /// Whether the edit log would have told us, had the node changed since `learnt`. Edits name
    /// paths, so they find only a node whose whole path has been known for all that time.
    pub(super) fn log_covers(&self, tree: &Tree, node: &Node, learnt: Moment) -> bool {
        let stayed = |(_, above): (NodeId, &Node)| above.attached && above.placed < learnt;
        self.freshness.covers(learnt)
            && node.origin == Origin::Live
            && node.attached
            && tree.lineage(node.spot.directory).all(stayed)
    }

    fn time_left(&self, learnt: Moment, logged: bool, lifetime: Duration) -> Duration {
        let verified = if logged {
            learnt.max(self.freshness.applied_until())
        } else {
            learnt
        };
        verified.remaining(lifetime)
    }
}
