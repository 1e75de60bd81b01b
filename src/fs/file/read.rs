//! Reads, which see what this mount has written and not yet flushed.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;

use super::{Backing, Handle};
use crate::fs::{Error, Filesystem, HandleId, Result};
use crate::hdfs::{Durability, FileReader};
use crate::metrics::Counter;

impl Filesystem {
    pub async fn read(
        self: &Arc<Self>,
        handle: HandleId,
        offset: u64,
        count: usize,
    ) -> Result<Vec<Bytes>> {
        let handle = self.files.get(handle)?;
        if offset == 0 {
            self.prefetch_after(&handle.author, handle.claim.file.node);
        }
        let parts = match &handle.view {
            Some(view) => view.read_at(offset, count).await?,
            None => self.read_file(&handle, offset, count).await?,
        };
        Counter::BytesRead.add(total(&parts) as u64);
        Ok(parts)
    }

    async fn read_file(&self, handle: &Handle, offset: u64, count: usize) -> Result<Vec<Bytes>> {
        let file = &handle.claim.file;
        if !file.is_written_here() {
            let version = file.version.load(SeqCst);
            match self.read_stored(handle, offset, count).await {
                // This mount replaced the file in the meantime, and knows where it is now.
                Err(_) if file.is_written_here() || file.version.load(SeqCst) != version => {}
                outcome => return outcome,
            }
        }
        let mut contents = file.lock().await;
        match &contents.backing {
            Backing::Staged(staged) => {
                let stored = staged.copy.from().saturating_sub(offset).min(count as u64) as usize;
                let mut parts = Vec::new();
                if stored > 0 {
                    parts = self.read_stored(handle, offset, stored).await?;
                    if total(&parts) < stored {
                        return Err(Error::Conflict);
                    }
                }
                parts.push(
                    staged
                        .copy
                        .read(offset + stored as u64, count - stored)
                        .await?,
                );
                return Ok(parts);
            }
            Backing::Streaming(stream) if offset >= stream.writer.position() => {
                return Ok(Vec::new());
            }
            Backing::Streaming(stream) if offset.saturating_add(count as u64) > stream.visible => {
                self.flush_stream(&mut contents, Durability::Visible)
                    .await?;
            }
            _ => {}
        }
        drop(contents);
        self.read_stored(handle, offset, count).await
    }

    async fn read_stored(&self, handle: &Handle, offset: u64, count: usize) -> Result<Vec<Bytes>> {
        let reader = self.reader(handle).await?;
        let parts = reader.read_at(offset, count).await?;
        if total(&parts) < count
            && reader.is_being_written()
            && !handle.claim.file.is_written_here()
        {
            // Its writer may have flushed more since we last asked.
            reader.refresh().await?;
            return Ok(reader.read_at(offset, count).await?);
        }
        Ok(parts)
    }

    /// The handle's reader, brought up to date if the file has changed.
    async fn reader(&self, handle: &Handle) -> Result<Arc<FileReader>> {
        let (id, client) = (handle.claim.file.node, &handle.author.client);
        let version = handle.claim.file.version.load(SeqCst);
        let known = handle.reader.lock().clone();
        if let (Some((_, reader)), false) = (&known, client.has_inode_paths())
            && let Some(path) = self.path(id)
        {
            reader.set_path(path);
        }
        if let Some((_, reader)) = known.as_ref().filter(|(seen, _)| *seen == version) {
            return Ok(reader.clone());
        }
        let file_id = self.status(id)?.file_id;
        let known = known
            .map(|(_, reader)| reader)
            .filter(|it| it.status().file_id == file_id);
        let attempt = || async {
            match &known {
                Some(reader) => Ok(reader.refresh().await.map(|_| reader.clone())?),
                None => Ok(Arc::new(client.open(&self.address(id)?).await?)),
            }
        };
        let reader = self.stale_if_missing(id, self.as_owner(client, id, attempt).await)?;
        if reader.status().file_id != file_id {
            return Err(Error::Stale);
        }
        *handle.reader.lock() = Some((version, reader.clone()));
        Ok(reader)
    }
}

pub fn total(parts: &[Bytes]) -> usize {
    parts.iter().map(Bytes::len).sum()
}
