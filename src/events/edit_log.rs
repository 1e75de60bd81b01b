//! Turns the NameNode's edits, which name paths, into changes of nodes.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;

use super::announce::Announcer;
use super::change::{Change, Happening, Subject};
use super::poll::Poller;
use crate::feed::Update;
use crate::fs::names::{self, Hidden};
use crate::fs::tree::{Life, Origin};
use crate::fs::{EditKind, Error, Filesystem, Moment, NodeId, ROOT, Spot};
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

    /// Where `path` is in the tree, as of the log's cursor. This makes no call of any kind.
    fn locate(&self, path: &str) -> Option<Spot> {
        let (parents, name) = names::below(&self.fs.options.root, path)?.rsplit_once('/')?;
        let tree = self.fs.tree.lock();
        let mut directory = ROOT;
        for parent in parents.split('/').skip(1) {
            let spot = Spot::new(directory, parent);
            directory = tree.departures.first(&spot).or_else(|| tree.at(&spot))?;
        }
        let is_directory = tree.get(directory).ok()?.kind == FileKind::Directory;
        (is_directory && names::is_visible(name)).then(|| Spot::new(directory, name))
    }

    /// Where an edit applies, unless it is ours or outside what the kernel holds.
    fn remote(&self, kind: EditKind, path: &str) -> Option<Spot> {
        let ours = self.fs.own_changes.claim(kind, path).is_some();
        let spot = self.locate(path)?;
        if !ours {
            return Some(spot);
        }
        // It may be another client's twin of ours, and ours may have had effects that we did not note.
        let mut tree = self.fs.tree.lock();
        let node = if kind == EditKind::Unlink {
            tree.departures.take(&spot)
        } else {
            tree.at(&spot)
        };
        match node {
            Some(node) if kind != EditKind::Create => tree.edit(node, |node| node.expire()),
            None if kind == EditKind::Create && tree.departures.first(&spot).is_none() => {
                tree.expire_listing(spot.directory)
            }
            _ => {}
        }
        None
    }

    /// The node that the log has at `spot`.
    fn occupant(&self, spot: &Spot) -> Option<NodeId> {
        let tree = self.fs.tree.lock();
        let id = tree.departures.first(spot).or_else(|| tree.at(spot))?;
        tree.get(id)
            .is_ok_and(|node| node.origin == Origin::Live)
            .then_some(id)
    }

    /// The node that an edit takes away from `spot`. A node that a lookup has found there
    /// lately may be its successor, which must not suffer for it.
    async fn departing(&self, spot: &Spot) -> Option<NodeId> {
        let (id, file_id) = {
            let mut tree = self.fs.tree.lock();
            if let Some(id) = tree.departures.take(spot) {
                return tree.get(id).is_ok().then_some(id);
            }
            let id = tree.at(spot)?;
            let node = tree
                .get(id)
                .ok()
                .filter(|node| node.origin == Origin::Live)?;
            if node.named > self.received {
                return None;
            }
            if node.placed < self.log.settled {
                return Some(id);
            }
            (id, node.status.file_id)
        };
        let there = self
            .fs
            .own_client()
            .stat(&self.fs.address_of(spot).ok()?)
            .await;
        match there.map_err(Error::from) {
            Ok(status) if status.file_id == file_id => None,
            Err(error) if !error.is_missing() => {
                self.fs.tree.lock().distrust_path(id);
                None
            }
            // A lookup may have found the same meanwhile.
            _ => self.fs.tree.lock().departures.take(spot).or(Some(id)),
        }
    }

    fn kind(&mut self, spot: &Spot, path: &str, node: Option<NodeId>) -> Option<FileKind> {
        let of_node = node.and_then(|id| Some(self.fs.tree.lock().get(id).ok()?.kind));
        of_node
            .or_else(|| self.log.kinds.get(path).copied())
            .or_else(|| self.poller.kind_at(spot))
    }

    /// Asks HDFS, for an entry that was never looked at. If it has gone since, a file is likelier.
    async fn kind_at(&self, path: &str) -> FileKind {
        self.fs
            .own_client()
            .stat(path)
            .await
            .map_or(FileKind::File, |status| status.kind)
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

    /// Another mount has put a finished file or link in place.
    async fn published(&mut self, hidden: &str, path: &str) {
        let Some(spot) = self.remote(EditKind::Rename, path) else {
            return;
        };
        if Hidden::Link.matches(last_name(hidden)) {
            self.poller.note_moved(None, Some(&spot), FileKind::Symlink);
            return self
                .raise(spot, FileKind::Symlink, Happening::Created)
                .await;
        }
        self.moved(
            None,
            Some(spot),
            Subject {
                kind: FileKind::File,
                node: None,
            },
        )
        .await;
    }

    async fn renamed(&mut self, from_path: &str, to_path: &str) {
        let ours = self.fs.own_changes.claim(EditKind::Rename, from_path);
        let (from, mut to) = (self.locate(from_path), self.locate(to_path));
        let node = match (&from, ours) {
            (Some(from), None) => self.departing(from).await,
            (Some(from), Some(_)) => self.fs.tree.lock().departures.take(from),
            (None, _) => None,
        };
        let known_kind = from
            .as_ref()
            .and_then(|from| self.kind(from, from_path, node));
        if from.is_some() {
            let is_directory = known_kind == Some(FileKind::Directory);
            self.fs.own_changes.follow_rename(
                from_path,
                to_path,
                ours.unwrap_or_else(Moment::now),
                is_directory,
            );
        }
        self.log.kinds.pop(from_path);
        if ours.is_some() {
            return to
                .into_iter()
                .for_each(|to| self.arrived_by_own_rename(&to, node));
        }
        let mut borrowed = Vec::new();
        if to.is_none() && node.is_some_and(|id| self.is_worth_following(id)) {
            to = self.look_up_parents(to_path, &mut borrowed).await;
        }
        if from.is_some() || to.is_some() {
            let kind = match known_kind {
                Some(kind) => kind,
                None => self.kind_at(to_path).await,
            };
            self.log.kinds.put(to_path.to_owned(), kind);
            self.moved(from, to, Subject { kind, node }).await;
        }
        borrowed.into_iter().for_each(|id| self.fs.forget(id, 1));
    }

    fn arrived_by_own_rename(&self, to: &Spot, node: Option<NodeId>) {
        let mut tree = self.fs.tree.lock();
        if tree
            .departures
            .first(to)
            .is_some_and(|first| Some(first) != node)
        {
            tree.departures.take(to);
        }
        // A move to the trash does not put the node there.
        if node.is_none() || tree.at(to) != node {
            tree.expire_listing(to.directory);
        }
    }

    async fn moved(&mut self, from: Option<Spot>, to: Option<Spot>, mut subject: Subject) {
        let mut replaced = None;
        if let Some(to) = &to
            && (subject.node.is_none() || self.occupant(to) != subject.node)
        {
            replaced = self
                .departing(to)
                .await
                .filter(|&id| Some(id) != subject.node);
            if subject.node.is_none() {
                // A program has met it under its new name already, and may be using it.
                let (met, tree) = (self.occupant(to), self.fs.tree.lock());
                subject.node = met.filter(|&id| {
                    Some(id) != replaced && tree.get(id).is_ok_and(|it| it.kind == subject.kind)
                });
            }
        }
        self.poller
            .note_moved(from.as_ref(), to.as_ref(), subject.kind);
        self.announcer
            .announce(Change::Moved {
                from,
                to,
                subject,
                replaced,
            })
            .await;
    }

    /// Working directories, open files and watches keep a right path only if we know the new one.
    fn is_worth_following(&self, id: NodeId) -> bool {
        let in_use = self
            .fs
            .tree
            .lock()
            .get(id)
            .is_ok_and(|node| node.kind == FileKind::Directory || node.open.is_some());
        in_use || self.announcer.watches.current.contains_key(&id)
    }

    /// Brings the directories on the way to `path` into the tree, with references in `borrowed`.
    async fn look_up_parents(&self, path: &str, borrowed: &mut Vec<NodeId>) -> Option<Spot> {
        let (parents, _) = names::below(&self.fs.options.root, path)?.rsplit_once('/')?;
        let mut directory = ROOT;
        for parent in parents.split('/').skip(1) {
            directory = self
                .fs
                .discover(self.fs.own_client(), &Spot::new(directory, parent))
                .await
                .ok()?;
            borrowed.push(directory);
        }
        self.locate(path)
    }
}
