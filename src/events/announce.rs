//! Applies one remote change: first to the caches, so that `stat` is right when the event
//! arrives, and then to inotify.

use std::collections::HashSet;
use std::sync::Arc;

use super::change::{Change, Happening, Subject};
use super::replay::{MountPoint, Replayer, Stage};
use super::watches::Watches;
use crate::codec::Codec;
use crate::fs::tree::{Life, Node, Origin};
use crate::fs::{Caller, Filesystem, Moment, NodeId, Spot};
use crate::hdfs::FileKind;

pub struct Announcer {
    fs: Arc<Filesystem>,
    replayer: Replayer,
    pub watches: Watches,
}

/// An entry of a directory that is deleted with everything in it.
pub type Entries<'a> = &'a (dyn Fn(NodeId) -> Vec<(Arc<str>, FileKind)> + Sync);

impl Announcer {
    pub fn new(fs: Arc<Filesystem>, stage: Arc<Stage>, mount: MountPoint) -> Self {
        Self {
            watches: Watches::new(mount.device),
            replayer: Replayer::new(stage, mount),
            fs,
        }
    }

    pub async fn announce(&mut self, change: Change) {
        let shown = self.shown_part(change.clone()).await;
        // Set before the tree changes, as the replayer acts on what was there before.
        let scene = shown.and_then(|shown| self.replayer.set_scene(&shown));
        self.apply(&change);
        if let Some(scene) = scene {
            self.replayer.perform(scene).await;
        }
    }

    /// Announces a deletion. HDFS deletes a tree in one step, where watchers inside it expect
    /// an event for each entry. `listed` gives the entries of watched directories.
    pub async fn announce_deletion(&mut self, spot: Spot, subject: Subject, listed: Entries<'_>) {
        let mut pending = vec![(spot, subject, false)];
        let mut searched = false;
        while let Some((spot, subject, emptied)) = pending.pop() {
            let directory = subject
                .node
                .filter(|_| subject.kind == FileKind::Directory && !emptied);
            let Some(directory) = directory else {
                self.announce(Change::At(spot, subject, Happening::Deleted))
                    .await;
                continue;
            };
            pending.push((spot, subject, true));
            let entries = self.entries(directory, listed);
            if !entries.is_empty() && !std::mem::replace(&mut searched, true) {
                self.watches.refresh(true).await;
            }
            for (spot, subject) in entries {
                let watched = |node: NodeId| self.watches.current.contains_key(&node);
                if subject.kind == FileKind::Directory
                    || watched(directory)
                    || subject.node.is_some_and(watched)
                {
                    pending.push((spot, subject, false));
                } else {
                    self.apply(&Change::At(spot, subject, Happening::Deleted));
                }
            }
        }
    }

    fn entries(&self, directory: NodeId, listed: Entries<'_>) -> Vec<(Spot, Subject)> {
        let tree = self.fs.tree.lock();
        let departed = tree
            .departures
            .of_directory(directory)
            .filter(|&(_, id)| tree.get(id).is_ok_and(|it| !it.attached));
        let known = tree
            .children(directory)
            .chain(departed.map(|(spot, id)| (&spot.name, id)));
        let known = known.filter_map(|(name, id)| {
            let node = tree
                .get(id)
                .ok()
                .filter(|it| it.origin == Origin::Live && it.life == Life::Linked)?;
            Some((
                name.clone(),
                Subject {
                    kind: node.kind,
                    node: Some(id),
                },
            ))
        });
        let unknown = listed(directory)
            .into_iter()
            .map(|(name, kind)| (name, Subject { kind, node: None }));
        let mut names = HashSet::new();
        let entries = known
            .chain(unknown)
            .filter(|(name, _)| names.insert(name.clone()));
        entries
            .map(|(name, subject)| (Spot::new(directory, name), subject))
            .collect()
    }

    /// The change without the names that a watcher has no right to see.
    async fn shown_part(&mut self, change: Change) -> Option<Change> {
        if !self.fs.options.shared {
            return Some(change);
        }
        self.watches.check().await;
        match change {
            Change::At(spot, subject, happening) => Some(Change::At(
                self.if_shown(Some(spot)).await?,
                subject,
                happening,
            )),
            Change::Moved {
                from,
                to,
                subject,
                replaced,
            } => {
                let (from, to) = (self.if_shown(from).await, self.if_shown(to).await);
                let replaced = replaced.filter(|_| to.is_some());
                (from.is_some() || to.is_some()).then_some(Change::Moved {
                    from,
                    to,
                    subject,
                    replaced,
                })
            }
        }
    }

    /// The kernel raises an event to all of a directory's watchers, or to none.
    async fn if_shown(&self, spot: Option<Spot>) -> Option<Spot> {
        let spot = spot?;
        if Caller::daemon().uid != 0 && !self.is_public(spot.directory) {
            // Only root sees other users' watches.
            return None;
        }
        for watcher in self
            .watches
            .current
            .get(&spot.directory)
            .into_iter()
            .flatten()
        {
            if let Err(error) = self.fs.ensure_may_list(watcher, spot.directory).await {
                if error.is_missing() && self.fs.was_allowed_to_list(watcher, spot.directory) {
                    continue;
                }
                tracing::debug!(
                    "an event is withheld because uid {} watches: {error}",
                    watcher.uid
                );
                return None;
            }
        }
        Some(spot)
    }

    fn is_public(&self, directory: NodeId) -> bool {
        let tree = self.fs.tree.lock();
        let lets_all = |node: &Node, bits| node.status.mode & bits == bits && !node.status.has_acl;
        tree.get(directory).is_ok_and(|node| lets_all(node, 0o055))
            && tree
                .lineage(directory)
                .all(|(_, node)| lets_all(node, 0o011))
    }

    fn apply(&self, change: &Change) {
        match change {
            Change::At(spot, subject, Happening::Created | Happening::Deleted) => {
                self.expire_name(spot);
                if let (Some(node), Change::At(.., Happening::Deleted)) = (subject.node, change) {
                    self.bury(node);
                }
            }
            Change::At(spot, subject, happening) => {
                self.expire_views(spot);
                match subject.node {
                    Some(node) => self.expire_node(node, *happening != Happening::Attributes),
                    // A lookup that is on its way may bring the old attributes.
                    None => self
                        .fs
                        .tree
                        .lock()
                        .edit(spot.directory, |it| it.changed = Moment::now()),
                }
            }
            Change::Moved {
                from,
                to,
                subject,
                replaced,
            } => {
                [from, to]
                    .into_iter()
                    .flatten()
                    .for_each(|spot| self.expire_name(spot));
                replaced.iter().for_each(|&node| self.bury(node));
                if let Some(node) = subject.node {
                    self.relocate(node, to.as_ref());
                }
            }
        }
    }

    fn relocate(&self, node: NodeId, to: Option<&Spot>) {
        let mut tree = self.fs.tree.lock();
        let Some(to) = to else {
            return tree.detach(node);
        };
        match tree.at(to) {
            Some(occupant) if occupant == node => {}
            // A lookup has seen further than the log: this node leaves the name again soon.
            Some(_) => {
                tree.relocate(node, to);
                tree.departures.note(to.clone(), node);
            }
            None => drop(tree.attach(node, to)),
        }
    }

    fn bury(&self, id: NodeId) {
        let mut tree = self.fs.tree.lock();
        if tree.get(id).is_ok_and(|node| node.life == Life::Linked) {
            tree.bury(id, Life::Gone);
        }
    }

    fn expire_name(&self, spot: &Spot) {
        self.fs.tree.lock().expire_listing(spot.directory);
        self.fs.expire_in_kernel(spot.directory);
        self.expire_views(spot);
    }

    pub fn expire_node(&self, id: NodeId, contents: bool) {
        let mut open = None;
        self.fs.tree.lock().edit(id, |node| {
            node.expire();
            open = node.open.clone().filter(|_| contents);
        });
        self.fs.expire_in_kernel(id);
        if let Some(open) = open {
            open.outdate_readers();
            self.fs.drop_kernel_pages(id);
        }
    }

    fn expire_views(&self, spot: &Spot) {
        let Some((stem, _)) = Codec::split(&spot.name).filter(|_| self.fs.options.decompress)
        else {
            return;
        };
        let mut tree = self.fs.tree.lock();
        if let Some(view) = tree.child(spot.directory, stem) {
            tree.edit(view, Node::expire);
            drop(tree);
            self.fs.expire_in_kernel(view);
        }
    }
}
