//! Renames, of which either end may lie outside what the mount knows.

use super::{Reading, last_name};
use crate::events::change::{Change, Happening, Subject};
use crate::fs::names::{self, Hidden};
use crate::fs::{EditKind, Moment, NodeId, ROOT, Spot};
use crate::hdfs::FileKind;

impl Reading<'_> {
    /// Another mount has put a finished file or link in place.
    pub async fn published(&mut self, hidden: &str, path: &str) {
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

    pub async fn renamed(&mut self, from_path: &str, to_path: &str) {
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
