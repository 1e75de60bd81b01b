//! Finds the node that an edit's path meant when the edit was made.

use super::Reading;
use crate::fs::tree::Origin;
use crate::fs::{EditKind, Error, NodeId, ROOT, Spot, names};
use crate::hdfs::FileKind;

impl Reading<'_> {
    /// Where `path` is in the tree, as of the log's cursor. This makes no call of any kind.
    pub fn locate(&self, path: &str) -> Option<Spot> {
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
    pub fn remote(&self, kind: EditKind, path: &str) -> Option<Spot> {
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
    pub fn occupant(&self, spot: &Spot) -> Option<NodeId> {
        let tree = self.fs.tree.lock();
        let id = tree.departures.first(spot).or_else(|| tree.at(spot))?;
        tree.get(id)
            .is_ok_and(|node| node.origin == Origin::Live)
            .then_some(id)
    }

    /// The node that an edit takes away from `spot`. A node that a lookup has found there
    /// lately may be its successor, which must not suffer for it.
    pub async fn departing(&self, spot: &Spot) -> Option<NodeId> {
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

    pub fn kind(&mut self, spot: &Spot, path: &str, node: Option<NodeId>) -> Option<FileKind> {
        let of_node = node.and_then(|id| Some(self.fs.tree.lock().get(id).ok()?.kind));
        of_node
            .or_else(|| self.log.kinds.get(path).copied())
            .or_else(|| self.poller.kind_at(spot))
    }

    /// Asks HDFS, for an entry that was never looked at. If it has gone since, a file is likelier.
    pub async fn kind_at(&self, path: &str) -> FileKind {
        self.fs
            .own_client()
            .stat(path)
            .await
            .map_or(FileKind::File, |status| status.kind)
    }
}
