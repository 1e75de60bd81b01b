//! Moves a file to the local disk, for changes that HDFS cannot make in place.

use super::read::total;
use super::{Author, Backing, Contents};
use crate::fs::staging::{LocalCopy, Record};
use crate::fs::tree::Life;
use crate::fs::{Error, Filesystem, NodeId, Result};
use crate::hdfs::FileStatus;

/// Bytes moved at a time between HDFS and the local disk.
pub const TRANSFER: usize = 1 << 20;

pub struct Staged {
    /// Either the whole file, or only what lies past the end of `base`.
    pub copy: LocalCopy,
    /// The file in HDFS that the changes apply to.
    pub base: FileStatus,
    pub changes: Option<Changes>,
    /// HDFS has said that the author may replace files in the directory.
    may_replace: bool,
}

pub struct Changes {
    /// Nothing before this offset differs from `base`.
    pub from: u64,
    pub record: Option<Record>,
}

impl Filesystem {
    /// Prepares for a change at `offset` or later, which keeps no more than `kept` old bytes.
    pub(super) async fn stage<'a>(
        &self,
        contents: &'a mut Contents,
        author: &Author,
        offset: u64,
        kept: u64,
    ) -> Result<&'a mut Staged> {
        let id = contents.file.node;
        let (life, directory) = self
            .tree
            .lock()
            .get(id)
            .map(|node| (node.life, node.spot.directory))?;
        let staged = self.begin_staging(contents, author).await?;
        if offset < staged.base.length {
            if life == Life::Linked && !staged.may_replace {
                // Said now, because many programs ignore what close(2) returns.
                author
                    .client
                    .check_access(&self.address(directory)?, 0o3)
                    .await?;
                staged.may_replace = true;
            }
            self.download(id, staged, author, kept).await?;
        }
        // A hole starts at the old end.
        let from = offset.min(staged.copy.length());
        let changes = staged.changes.get_or_insert(Changes { from, record: None });
        changes.from = changes.from.min(from);
        if changes.record.is_none() && life == Life::Linked {
            changes.record = Some(staged.copy.record(&author.caller, self.describe(id))?);
        }
        Ok(staged)
    }

    pub(super) async fn begin_staging<'a>(
        &self,
        contents: &'a mut Contents,
        author: &Author,
    ) -> Result<&'a mut Staged> {
        self.stop_stream(contents).await?;
        if let Backing::Stored = contents.backing {
            let base = self.closed_status(contents, author).await?;
            let copy = LocalCopy::new(self.staging.as_ref().ok_or(Error::ReadOnly)?, base.length)?;
            let unchanged = super::Local {
                length: base.length,
                mtime_ms: base.mtime_ms,
                pinned: false,
                saved: true,
            };
            contents.file.local.lock().get_or_insert(unchanged);
            contents.backing = Backing::Staged(Box::new(Staged {
                copy,
                base,
                changes: None,
                may_replace: false,
            }));
        }
        contents.author = Some(author.clone());
        match &mut contents.backing {
            Backing::Staged(staged) => Ok(staged),
            Backing::Failed(error, _) => Err(error.clone()),
            _ => Err(Error::BadHandle),
        }
    }

    /// The file's status once no other client has it open.
    async fn closed_status(&self, contents: &Contents, author: &Author) -> Result<FileStatus> {
        let id = contents.file.node;
        let closed = author.client.is_file_closed(&self.address(id)?).await;
        if !self.stale_if_missing(id, closed.map_err(Error::from))? {
            // Appending fails for a live writer, and recovers the file from a dead one.
            let (writer, _) = self.append(author, contents).await?;
            self.complete(contents, writer).await?;
        }
        self.fetch(&author.client, id).await
    }

    /// Makes the copy whole, as far as the first `kept` bytes go.
    pub(super) async fn download(
        &self,
        id: NodeId,
        staged: &mut Staged,
        author: &Author,
        kept: u64,
    ) -> Result<()> {
        if staged.copy.from() == 0 {
            return Ok(());
        }
        let end = staged.copy.from().min(kept);
        let tail = staged.copy.length() - staged.copy.from();
        staged
            .copy
            .charge(staged.copy.length().min(kept).max(tail))?;
        let outcome = self.backfill(id, staged, author, end).await;
        match outcome {
            Ok(()) => staged.copy.mark_whole(),
            Err(_) => staged.copy.charge(tail)?,
        }
        if let Some(changes) = &mut staged.changes {
            changes.record = Some(staged.copy.record(&author.caller, self.describe(id))?);
        }
        outcome
    }

    async fn backfill(&self, id: NodeId, staged: &Staged, author: &Author, end: u64) -> Result<()> {
        if end == 0 {
            return Ok(());
        }
        let attempt = || async { Ok(author.client.open(&self.address(id)?).await?) };
        let reader = self.stale_if_missing(id, self.as_owner(&author.client, id, attempt).await)?;
        if !same_contents(&reader.status(), &staged.base) {
            return Err(Error::Conflict);
        }
        for offset in (0..end).step_by(TRANSFER) {
            let count = (end - offset).min(TRANSFER as u64) as usize;
            let parts = reader.read_at(offset, count).await?;
            if total(&parts) != count {
                return Err(Error::Conflict);
            }
            staged.copy.backfill(offset, parts).await?;
        }
        Ok(())
    }
}

pub fn same_contents(a: &FileStatus, b: &FileStatus) -> bool {
    (a.file_id, a.length, a.mtime_ms) == (b.file_id, b.length, b.mtime_ms)
}
