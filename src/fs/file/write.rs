//! Changes to contents: streamed where HDFS allows it, and staged where it does not.

use std::sync::Arc;

use super::{Author, Backing, Contents};
use crate::fs::tree::{Life, Node};
use crate::fs::{Caller, EditKind, Error, Filesystem, HandleId, NodeId, Result};
use crate::hdfs::{Client, Durability, ErrorKind};
use crate::metrics::Counter;

impl Filesystem {
    /// Takes a sequential write if that needs no wait, which saves copying it for later.
    /// No `offset` means the end of the file.
    pub fn try_write(&self, handle: HandleId, offset: Option<u64>, data: &[u8]) -> Result<bool> {
        let handle = self.files.get(handle)?;
        let file = &handle.claim.file;
        let Ok(state) = file.state.clone().try_lock_owned() else {
            return Ok(false);
        };
        let mut contents = Contents {
            state,
            file: file.clone(),
        };
        let Backing::Streaming(stream) = &mut contents.backing else {
            return Ok(false);
        };
        if offset.is_some_and(|offset| offset != stream.writer.position()) {
            return Ok(false);
        }
        let outcome = stream.writer.try_write(data);
        let position = stream.writer.position();
        let taken = self.fail_on(&mut contents, outcome)?;
        if taken {
            file.touch(position);
            Counter::BytesWritten.add(data.len() as u64);
        }
        Ok(taken)
    }

    pub async fn write(&self, handle: HandleId, offset: Option<u64>, data: Vec<u8>) -> Result<()> {
        let handle = self.files.get(handle)?;
        let mut contents = handle.claim.file.lock().await;
        let at_end = |length| offset.is_none_or(|offset| offset == length);
        if matches!(contents.backing, Backing::Stored) && at_end(self.length(&contents)?) {
            match self.start_stream(&mut contents, &handle.author).await {
                Err(error) if error.is(ErrorKind::Unsupported) => {}
                outcome => outcome?,
            }
        }
        let (length, count) = (self.length(&contents)?, data.len() as u64);
        if matches!(contents.backing, Backing::Streaming(_)) && at_end(length) {
            self.write_stream(&mut contents, &data).await?;
        } else {
            let offset = offset.unwrap_or(length);
            let staged = self
                .stage(&mut contents, &handle.author, offset, u64::MAX)
                .await?;
            staged.copy.write(offset, data).await?;
            handle.claim.file.touch(staged.copy.length());
        }
        Counter::BytesWritten.add(count);
        Ok(())
    }

    /// close(2) with `Visible`, fsync(2) with `Disk`.
    pub async fn flush(&self, handle: HandleId, durability: Durability) -> Result<()> {
        let handle = self.files.get(handle)?;
        if !handle.claim.writes && matches!(durability, Durability::Visible) {
            return Ok(());
        }
        let mut contents = handle.claim.file.lock().await;
        match &contents.backing {
            Backing::Stored => Ok(()),
            Backing::Streaming(_) => self.flush_stream(&mut contents, durability).await,
            Backing::Staged(_) => self.publish(&mut contents).await,
            Backing::Failed(error, _) => Err(error.clone()),
        }
    }

    /// fallocate(2): makes the file at least `length` bytes long.
    pub async fn extend(&self, handle: HandleId, length: u64) -> Result<()> {
        let handle = self.files.get(handle)?;
        let mut contents = handle.claim.file.lock().await;
        if length > self.length(&contents)? {
            self.resize(&mut contents, &handle.author, length).await?;
        }
        Ok(())
    }

    pub(in crate::fs) async fn truncate(
        self: &Arc<Self>,
        caller: &Caller,
        client: &Client,
        id: NodeId,
        handle: Option<HandleId>,
        length: u64,
    ) -> Result<()> {
        if let Some(handle) = handle {
            let handle = self.files.get(handle)?;
            let mut contents = handle.claim.file.lock().await;
            if matches!(contents.backing, Backing::Stored) {
                self.fetch(&handle.author.client, id).await?;
            }
            return self.resize(&mut contents, &handle.author, length).await;
        }
        // By path there is no close to wait for, so the change is published now.
        let claim = self.claim(id, true)?;
        let mut contents = claim.file.lock().await;
        client.check_access(&self.address(id)?, 0o2).await?;
        self.fetch(client, id).await?;
        self.resize(
            &mut contents,
            &Author {
                caller: *caller,
                client: client.clone(),
            },
            length,
        )
        .await?;
        self.publish(&mut contents).await
    }

    /// For a `Stored` file, the node's status is fresh.
    pub(super) async fn resize(
        &self,
        contents: &mut Contents,
        author: &Author,
        length: u64,
    ) -> Result<()> {
        let current = self.length(contents)?;
        if length == current {
            return self.touch_unchanged(contents, author, length).await;
        }
        if length < current {
            self.stop_stream(contents).await?;
        }
        if length < current && matches!(contents.backing, Backing::Stored) {
            if length == 0 && self.empty_by_replacing(contents, author).await? {
                return Ok(());
            }
            match self.truncate_stored(contents, author, length).await {
                Err(error) if error.is(ErrorKind::Unsupported) => {}
                outcome => return outcome,
            }
        }
        let staged = self
            .stage(contents, author, length.min(current), length)
            .await?;
        staged.copy.resize(length).await?;
        contents.file.touch(length);
        Ok(())
    }

    /// Truncating to the same length still counts as a modification, which `make` relies on.
    async fn touch_unchanged(
        &self,
        contents: &mut Contents,
        author: &Author,
        length: u64,
    ) -> Result<()> {
        let stored = matches!(contents.backing, Backing::Stored);
        if stored && self.tree.lock().get(contents.file.node)?.growing {
            return Err(crate::hdfs::Error::new(
                ErrorKind::Busy,
                "another client is writing the file",
            )
            .into());
        }
        if stored {
            contents.author = Some(author.clone());
        }
        contents.file.touch(length);
        contents.file.pin_mtime();
        Ok(())
    }

    /// HDFS cannot cut a striped file, and an encrypted one would use its key stream again. Each is
    /// replaced by an empty file at once, so that what is written next streams.
    /// Returns false for a file that is to be cut in place.
    async fn empty_by_replacing(&self, contents: &mut Contents, author: &Author) -> Result<bool> {
        let (life, status) = self
            .tree
            .lock()
            .get(contents.file.node)
            .map(|node| (node.life, node.status.clone()))?;
        let striped = status.ec_policy.is_some();
        if life != Life::Linked || !(striped || status.encrypted) {
            return Ok(false);
        }
        let shown = contents.file.local();
        let replacing = async {
            self.stage(contents, author, 0, 0)
                .await?
                .copy
                .resize(0)
                .await?;
            contents.file.touch(0);
            self.publish(contents).await
        };
        let outcome = replacing.await;
        if matches!(contents.backing, Backing::Staged(_)) {
            contents.backing = Backing::Stored;
        }
        let Err(error) = outcome else { return Ok(true) };
        *contents.file.local.lock() = shown;
        let forbidden = error.is(ErrorKind::AccessDenied) || error.is(ErrorKind::NotOwner);
        if forbidden && !striped {
            Ok(false)
        } else {
            Err(error)
        }
    }

    /// Cuts the file in place, which keeps its owner, ACL and attributes.
    async fn truncate_stored(
        &self,
        contents: &mut Contents,
        author: &Author,
        length: u64,
    ) -> Result<()> {
        let id = contents.file.node;
        let block_size = self.status(id)?.block_size;
        // In the middle of a block the file is opened for recovery, and closed again.
        let on_boundary = length.checked_rem(block_size).is_none_or(|rest| rest == 0);
        let kinds: &[EditKind] = if on_boundary {
            &[EditKind::Truncate]
        } else {
            &[EditKind::Truncate, EditKind::Close]
        };
        let call = self.own_call_on(id, kinds);
        let attempt = || async { Ok(author.client.truncate(&self.address(id)?, length).await?) };
        let outcome: Result<()> = self.as_owner(&author.client, id, attempt).await;
        contents.file.outdate_readers();
        self.tree.lock().edit(id, Node::expire);
        outcome.map_err(|error| {
            if error.is_missing() {
                Error::Stale
            } else {
                error
            }
        })?;
        self.tree
            .lock()
            .edit(id, |node| node.status.length = length);
        contents.author = Some(author.clone());
        contents.file.touch(length);
        call.confirm();
        Ok(())
    }
}
