//! What happens after the last close: by then close(2) has returned, and no program hears of errors.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::{StreamExt, stream};

use super::stage::Staged;
use super::{Backing, Contents, OpenFile};
use crate::fs::tree::Life;
use crate::fs::{Error, Filesystem, HandleId, NodeId, Result};
use crate::metrics::Gauge;

const DRAINED_AT_ONCE: usize = 256;

/// Keeps a file open. Dropping the last one that writes completes or publishes the file.
pub struct Claim {
    fs: Arc<Filesystem>,
    pub file: Arc<OpenFile>,
    pub writes: bool,
}

impl Drop for Claim {
    fn drop(&mut self) {
        let (fs, file) = (self.fs.clone(), self.file.clone());
        file.descriptors.fetch_sub(1, SeqCst);
        let was_last_writer = self.writes && file.writers.fetch_sub(1, SeqCst) == 1;
        let linked = fs
            .tree
            .lock()
            .get(file.node)
            .is_ok_and(|node| node.life == Life::Linked);
        if linked && !self.writes && !file.is_written_here() {
            return fs.leave(&file);
        }
        self.fs.runtime.spawn(async move {
            let mut contents = file.lock().await;
            if file.writers.load(SeqCst) == 0 {
                let last = !contents.is_in_use();
                fs.settle(&mut contents, last).await;
            }
            drop(contents);
            if was_last_writer {
                Gauge::OpenWriters.add(-1);
                fs.usage.outdate();
            }
            fs.leave(&file);
        });
    }
}

impl Filesystem {
    pub fn release(&self, handle: HandleId) {
        self.files.remove(handle);
    }

    pub(super) fn claim(self: &Arc<Self>, id: NodeId, writes: bool) -> Result<Claim> {
        let mut tree = self.tree.lock();
        let file = tree
            .get_mut(id)?
            .open
            .get_or_insert_with(|| Arc::new(OpenFile::new(id)));
        Ok(self.claim_file(file, writes))
    }

    pub(super) fn claim_file(self: &Arc<Self>, file: &Arc<OpenFile>, writes: bool) -> Claim {
        file.users.fetch_add(1, SeqCst);
        file.descriptors.fetch_add(1, SeqCst);
        if writes && file.writers.fetch_add(1, SeqCst) == 0 {
            Gauge::OpenWriters.add(1);
        }
        Claim {
            fs: self.clone(),
            file: file.clone(),
            writes,
        }
    }

    fn leave(&self, file: &Arc<OpenFile>) {
        let mut tree = self.tree.lock();
        if file.users.fetch_sub(1, SeqCst) == 1 {
            tree.edit(file.node, |node| {
                drop(node.open.take_if(|open| Arc::ptr_eq(open, file)))
            });
            tree.prune(file.node);
        }
    }

    /// Finishes every open write, and refuses further ones.
    pub async fn drain(&self) {
        let files: Vec<_> = self
            .tree
            .lock()
            .open_files()
            .filter_map(|node| node.open.clone())
            .collect();
        let finish = |file: Arc<OpenFile>| async move {
            let mut contents = file.lock().await;
            self.settle(&mut contents, true).await;
            contents.backing = Backing::Failed(Error::ShuttingDown, None);
        };
        stream::iter(files)
            .for_each_concurrent(DRAINED_AT_ONCE, finish)
            .await;
        if let Some(staging) = &self.staging {
            staging.close();
        }
    }

    /// The file has no writer left and, if `last`, no reader either.
    async fn settle(&self, contents: &mut Contents, last: bool) {
        let id = contents.file.node;
        let life = self
            .tree
            .lock()
            .get(id)
            .map_or(Life::Gone, |node| node.life);
        let unlinked = matches!(life, Life::Hidden | Life::LocalOnly);
        if unlinked && !last {
            return;
        }
        let outcome = match contents.backing {
            Backing::Streaming(_) => self.stop_stream(contents).await,
            Backing::Failed(ref error, _) => Err(error.clone()),
            _ => self.publish(contents).await,
        };
        match (std::mem::take(&mut contents.backing), &outcome) {
            (Backing::Staged(staged), Err(error)) => self.set_aside(contents, *staged, error),
            (Backing::Failed(_, Some(stream)), _) => self.abandon(contents, *stream).await,
            (_, Err(error)) if life == Life::Linked => {
                tracing::error!(
                    "{:?} is left open in HDFS until its lease ends: {error}",
                    self.describe(id)
                );
            }
            _ => {}
        }
        self.remove_hidden(contents).await;
        self.hand_back(contents, outcome.is_ok() && life == Life::Linked)
            .await;
    }

    fn set_aside(&self, contents: &Contents, staged: Staged, cause: &Error) {
        let Some(author) = &contents.author else {
            return;
        };
        let path = self.describe(contents.file.node);
        let kept = staged
            .copy
            .keep(&author.caller, path.clone())
            .unwrap_or_else(|_| {
                staged
                    .changes
                    .and_then(|changes| changes.record)
                    .into_iter()
                    .for_each(|record| record.leave());
                staged.copy.leave()
            });
        tracing::error!(
            "the changes to {path:?} are not in HDFS, and are kept in {kept:?}: {cause}"
        );
    }

    /// Lets HDFS speak for the file again, once it has the time that programs have seen.
    async fn hand_back(&self, contents: &Contents, published: bool) {
        let (file, id) = (&contents.file, contents.file.node);
        loop {
            let unsaved = {
                let mut tree = self.tree.lock();
                let mut local = file.local.lock();
                let Some(last) = *local else { return };
                if !(published && last.pinned && !last.saved) {
                    *local = None;
                    tree.edit(id, |node| {
                        node.reported = (last.length, last.mtime_ms);
                        node.paged = None;
                        node.expire();
                    });
                    drop((local, tree));
                    if !published {
                        self.drop_kernel_pages(id);
                    }
                    return;
                }
                last.mtime_ms
            };
            if let Some(author) = &contents.author
                && let Err(error) = self
                    .set_times(&author.client, id, Some(unsaved), None)
                    .await
                && !error.is_missing()
            {
                tracing::warn!(
                    "{:?} has the time of its close, not of its last change: {error}",
                    self.describe(id)
                );
            }
            file.note_saved_mtime(true);
        }
    }
}
