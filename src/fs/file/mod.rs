//! Open files. However many descriptors a file has, it has one state, and so one writer.

mod close;
mod inherit;
mod open;
mod prefetch;
mod publish;
mod read;
mod stage;
mod stream;
mod unlinked;
mod write;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

pub use open::{Access, Opened};
pub use prefetch::Prefetcher;

use super::clock::now_ms;
use super::temporary::Temporary;
use super::{Caller, Error, Filesystem, NodeId};
use crate::codec::DecodedReader;
use crate::hdfs::{Client, FileReader};

/// One descriptor, and its duplicates.
pub struct Handle {
    claim: close::Claim,
    author: Author,
    /// With the file's `version` when it was last up to date.
    reader: Mutex<Option<(u64, Arc<FileReader>)>>,
    view: Option<DecodedReader>,
}

/// On whose behalf HDFS is called.
#[derive(Clone)]
struct Author {
    caller: Caller,
    client: Client,
}

pub struct OpenFile {
    node: NodeId,
    state: Arc<tokio::sync::Mutex<State>>,
    local: Mutex<Option<Local>>,
    /// Rises whenever what HDFS holds may have changed.
    version: AtomicU64,
    descriptors: AtomicUsize,
    writers: AtomicUsize,
    /// Descriptors, and closes that are still at work.
    users: AtomicUsize,
}

/// What `stat` shows while this mount knows better than HDFS.
#[derive(Clone, Copy)]
pub struct Local {
    pub length: u64,
    pub mtime_ms: i64,
    /// A program has seen or set this time, so closing the file must not change it.
    pinned: bool,
    /// HDFS has this time already.
    saved: bool,
}

#[derive(Default)]
pub struct State {
    backing: Backing,
    /// Who last used the file, a writer if there is one.
    author: Option<Author>,
    /// Where HDFS keeps the file after it was unlinked.
    hidden: Option<Temporary>,
}

#[derive(Default)]
enum Backing {
    /// HDFS has it all, and the file is closed there.
    #[default]
    Stored,
    Streaming(Box<stream::Stream>),
    Staged(Box<stage::Staged>),
    /// Accepted bytes were lost. Every writer hears of it, until the last has closed.
    Failed(Error, Option<Box<stream::Stream>>),
}

/// The exclusive right to change a file's contents.
pub struct Contents {
    state: OwnedMutexGuard<State>,
    file: Arc<OpenFile>,
}

impl OpenFile {
    fn new(node: NodeId) -> Self {
        Self {
            node,
            state: Arc::default(),
            local: Mutex::default(),
            version: AtomicU64::default(),
            descriptors: AtomicUsize::default(),
            writers: AtomicUsize::default(),
            users: AtomicUsize::default(),
        }
    }

    async fn lock(self: &Arc<Self>) -> Contents {
        Contents {
            state: self.state.clone().lock_owned().await,
            file: self.clone(),
        }
    }

    pub fn local(&self) -> Option<Local> {
        *self.local.lock()
    }

    pub fn is_written_here(&self) -> bool {
        self.local.lock().is_some()
    }

    pub fn outdate_readers(&self) {
        self.version.fetch_add(1, SeqCst);
    }

    pub fn pin_mtime(&self) {
        if let Some(local) = &mut *self.local.lock() {
            local.pinned = true;
        }
    }

    /// The contents have just changed here.
    fn touch(&self, length: u64) {
        let mut local = self.local.lock();
        // The kernel drops its pages when the time changes, so one that it has seen is not reused.
        let mtime_ms = match *local {
            Some(Local {
                mtime_ms, pinned, ..
            }) if (0..1000).contains(&(mtime_ms - now_ms())) => mtime_ms + i64::from(pinned),
            _ => now_ms(),
        };
        *local = Some(Local {
            length,
            mtime_ms,
            pinned: false,
            saved: false,
        });
    }

    fn note_saved_mtime(&self, saved: bool) {
        if let Some(local) = &mut *self.local.lock() {
            local.saved = saved;
        }
    }
}

impl Contents {
    pub fn is_in_use(&self) -> bool {
        self.file.descriptors.load(SeqCst) > 0
    }

    pub fn is_unpublished(&self) -> bool {
        matches!(&self.backing, Backing::Staged(staged) if staged.changes.is_some())
    }

    /// A program has set the time. Unless the file `is_unpublished`, HDFS has it too.
    pub fn keep_mtime(&mut self, mtime_ms: i64) {
        let saved = !self.is_unpublished();
        if let Some(local) = &mut *self.file.local.lock() {
            *local = Local {
                mtime_ms,
                pinned: true,
                saved,
                ..*local
            };
        }
        if let (Backing::Staged(staged), true) = (&mut self.backing, saved) {
            staged.base.mtime_ms = mtime_ms;
        }
    }
}

impl Deref for Contents {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Contents {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

impl Filesystem {
    /// If the node is open, waits for work on its contents to end, and holds off more.
    /// Meanwhile its file id stays the same.
    pub(super) async fn hold_contents(&self, id: NodeId) -> Option<Contents> {
        let file = self.tree.lock().get(id).ok()?.open.clone()?;
        Some(file.lock().await)
    }

    fn length(&self, contents: &Contents) -> super::Result<u64> {
        Ok(match &contents.backing {
            Backing::Stored => self.tree.lock().get(contents.file.node)?.status.length,
            Backing::Streaming(stream) => stream.writer.position(),
            Backing::Staged(staged) => staged.copy.length(),
            Backing::Failed(error, _) => return Err(error.clone()),
        })
    }
}
