//! Turns the NameNode's edits, which name paths, into changes of nodes.

mod locate;
mod moves;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;

use super::announce::Announcer;
use super::change::{Change, Happening, Subject};
use super::poll::Poller;
use crate::feed::Update;
use crate::fs::tree::Life;
use crate::fs::{EditKind, Filesystem, Moment, NodeId, ROOT, Spot, names};
use crate::hdfs::{Edit, FileKind, MetadataChange};

/// A lookup can see a change this long before it is durable, and so before the log has it.
const DURABILITY_LAG: Duration = Duration::from_millis(100);
const REMEMBERED_PATHS: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();

pub struct Interpreter {
    fs: Arc<Filesystem>,
    /// What was lately created, since no other edit says whether it is about a directory.
    kinds: LruCache<String, FileKind>,
    /// The log has delivered all that lookups had seen by then.
    settled: Moment,
}

/// The interpreter at work on one reply of the log.
struct Reading<'a> {
    fs: &'a Filesystem,
    log: &'a mut Interpreter,
    announcer: &'a mut Announcer,
    poller: &'a mut Poller,
    /// Every edit in the reply was made before this.
    received: Moment,
}

impl Interpreter {
    pub fn new(fs: Arc<Filesystem>) -> Self {
        let mut kinds = LruCache::unbounded();
        kinds.resize(REMEMBERED_PATHS);
        Self {
            fs,
            kinds,
            settled: Moment::now(),
        }
    }

    pub async fn apply(&mut self, update: Update, announcer: &mut Announcer, poller: &mut Poller) {
        let fs = self.fs.clone();
        let mut lost_track = update.gap;
        if update.gap {
            tracing::warn!(
                "the edit log has a gap, so caches are dropped and watched directories compared"
            );
            fs.freshness.restart();
        }
        poller.absorb_own_changes();
        announcer.watches.outdate();
        let mut reading = Reading {
            fs: &fs,
            log: self,
            announcer,
            poller,
            received: Moment::now(),
        };
        for edit in update.batches.into_iter().flat_map(|batch| batch.edits) {
            if moves_the_root(&fs.options.root, &edit) {
                fs.freshness.restart();
                lost_track = true;
            } else {
                reading.interpret(edit).await;
            }
        }
        if lost_track {
            poller.distrust();
        }
        if update.caught_up {
            poller.compare_if_distrusted(announcer).await;
            self.settled = update
                .asked_at
                .checked_sub(DURABILITY_LAG)
                .map_or(Moment::NEVER, Moment::of);
            fs.tree.lock().departures.expire(self.settled);
            fs.own_changes.expire(Moment::of(update.asked_at));
            fs.freshness.caught_up(Moment::of(update.asked_at));
        }
    }
}

fn moves_the_root(root: &str, edit: &Edit) -> bool {
    let is_above = |path: &str| names::below(path, root).is_some();
    match edit {
        Edit::Unlink { path, .. } | Edit::Create { path, .. } => is_above(path),
        Edit::Rename { from, to, .. } => is_above(from) || is_above(to),
        _ => false,
    }
}

fn last_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

impl Reading<'_> {
    async fn interpret(&mut self, edit: Edit) {
        match edit {
            Edit::Create {
                path,
                kind,
                overwrite,
                ..
            } => self.created(&path, kind, overwrite).await,
            Edit::Append { path } => self.appending(&path),
            Edit::Close { path, length, .. } => self.closed(&path, length).await,
            Edit::Truncate { path, length, .. } => {
                if let Some(spot) = self.remote(EditKind::Truncate, &path) {
                    self.poller.note_length(&spot, Some(length));
                    self.raise(spot, FileKind::File, Happening::Modified).await;
                }
            }
            Edit::Metadata { path, change } => self.attributes(&path, change).await,
            Edit::Unlink { path, .. } => self.deleted(&path).await,
            Edit::Rename { from, to, .. } => match (
                names::is_hidden(last_name(&from)),
                names::is_hidden(last_name(&to)),
            ) {
                (false, false) => self.renamed(&from, &to).await,
                (false, true) => self.deleted(&from).await,
                (true, false) => self.published(&from, &to).await,
                (true, true) => {}
            },
        }
    }

    async fn raise(&mut self, spot: Spot, kind: FileKind, happening: Happening) {
        let subject = {
            let (node, tree) = (self.occupant(&spot), self.fs.tree.lock());
            // What we have unlinked since is no longer anyone's concern.
            let fits = |id: &NodeId| {
                tree.get(*id)
                    .is_ok_and(|it| it.kind == kind && it.life == Life::Linked)
            };
            Subject {
                kind,
                node: node.filter(fits),
            }
        };
        if let Some(other) = self.occupant(&spot).filter(|_| subject.node.is_none()) {
            self.announcer.expire_node(other, true);
        }
        self.announcer
            .announce(Change::At(spot, subject, happening))
            .await;
    }

    async fn created(&mut self, path: &str, kind: FileKind, overwrite: bool) {
        let Some(spot) = self.remote(EditKind::Create, path) else {
            return;
        };
        if overwrite {
            // The log does not say whether there was a file to overwrite.
            let node = self.departing(&spot).await;
            if node.is_some() || self.poller.predates(&spot, self.log.settled) {
                let kind = self.kind(&spot, path, node).unwrap_or(FileKind::File);
                self.announcer
                    .announce(Change::At(
                        spot.clone(),
                        Subject { kind, node },
                        Happening::Deleted,
                    ))
                    .await;
            }
        }
        self.log.kinds.put(path.to_owned(), kind);
        self.poller.note_created(&spot, kind);
        self.set_growing(&spot, kind == FileKind::File);
        self.raise(spot, kind, Happening::Created).await;
    }

    fn appending(&mut self, path: &str) {
        let Some(spot) = self.remote(EditKind::Append, path) else {
            return;
        };
        self.poller.note_open(&spot, true);
        self.set_growing(&spot, true);
    }

    fn set_growing(&self, spot: &Spot, growing: bool) {
        if let Some(id) = self.occupant(spot) {
            self.fs.tree.lock().edit(id, |node| {
                node.growing = growing && node.kind == FileKind::File
            });
        }
    }

    async fn closed(&mut self, path: &str, length: Option<u64>) {
        let Some(spot) = self.remote(EditKind::Close, path) else {
            return;
        };
        let announced = self.poller.note_length(&spot, length);
        self.poller.note_open(&spot, false);
        self.set_growing(&spot, false);
        if length.is_none() || length != announced.or(Some(0)) {
            self.raise(spot.clone(), FileKind::File, Happening::Modified)
                .await;
        }
        self.raise(spot, FileKind::File, Happening::Closed).await;
    }

    async fn attributes(&mut self, path: &str, change: MetadataChange) {
        if names::below(&self.fs.options.root, path) == Some("") {
            if self
                .fs
                .own_changes
                .claim(EditKind::Metadata, path.trim_end_matches('/'))
                .is_none()
            {
                let root = Subject {
                    kind: FileKind::Directory,
                    node: Some(ROOT),
                };
                self.announcer
                    .announce(Change::At(Spot::new(ROOT, ""), root, Happening::Attributes))
                    .await;
            }
            return;
        }
        if let MetadataChange::Times {
            mtime_ms: None,
            atime_ms,
        } = change
        {
            // Every reader, we too, causes one of these each hour.
            if let (Some(id), Some(atime_ms)) = (
                self.locate(path).and_then(|spot| self.occupant(&spot)),
                atime_ms,
            ) {
                self.fs
                    .tree
                    .lock()
                    .edit(id, |node| node.status.atime_ms = atime_ms);
            }
            return;
        }
        let Some(spot) = self.remote(EditKind::Metadata, path) else {
            return;
        };
        self.poller.note_attributes(&spot);
        let kind = match self.kind(&spot, path, self.occupant(&spot)) {
            Some(kind) => kind,
            None => self.kind_at(path).await,
        };
        self.raise(spot, kind, Happening::Attributes).await;
    }

    async fn deleted(&mut self, path: &str) {
        let Some(spot) = self.remote(EditKind::Unlink, path) else {
            return;
        };
        let node = self.departing(&spot).await;
        let kind = self.kind(&spot, path, node).unwrap_or(FileKind::File);
        self.log.kinds.pop(path);
        self.poller.note_moved(Some(&spot), None, kind);
        let listed = |directory| self.poller.entries(directory);
        self.announcer
            .announce_deletion(spot, Subject { kind, node }, &listed)
            .await;
    }
}
