//! The HDFS paths by which nodes are reached.

use super::tree::{Life, Origin};
use super::{Error, Filesystem, NodeId, ROOT, Result, Spot, Tree, names};

impl Filesystem {
    /// A path that names this very file, even if another client has renamed it or a parent.
    /// Routers and viewfs have no such paths, and get the plain one.
    pub fn address(&self, id: NodeId) -> Result<String> {
        self.address_in(&self.tree.lock(), id)
    }

    pub fn address_of(&self, spot: &Spot) -> Result<String> {
        Ok(names::join(&self.address(spot.directory)?, &spot.name))
    }

    fn address_in(&self, tree: &Tree, id: NodeId) -> Result<String> {
        let node = tree.get(id)?;
        if matches!(node.life, Life::Gone | Life::LocalOnly) {
            return Err(Error::NotFound);
        }
        if id == ROOT || !self.client.has_inode_paths() {
            return self.path_in(tree, id).ok_or(Error::Stale);
        }
        if node.origin == Origin::Live {
            return Ok(inode_path(node.status.file_id));
        }
        let directory = self.address_in(tree, node.spot.directory)?;
        Ok(names::join(&directory, &node.spot.name) + suffix(node.origin))
    }

    /// The node's plain path, as far as the tree knows it.
    pub fn path(&self, id: NodeId) -> Option<String> {
        self.path_in(&self.tree.lock(), id)
    }

    pub fn path_of(&self, spot: &Spot) -> Option<String> {
        Some(names::join(&self.path(spot.directory)?, &spot.name))
    }

    fn path_in(&self, tree: &Tree, id: NodeId) -> Option<String> {
        let origin = tree.get(id).ok()?.origin;
        let lineage = tree
            .lineage(id)
            .map(|(_, node)| node.attached.then_some(&*node.spot.name));
        let mut parts = lineage.collect::<Option<Vec<&str>>>()?;
        if parts.is_empty() {
            return Some(self.options.root.clone());
        }
        parts.push(self.options.root.trim_end_matches('/'));
        parts.reverse();
        Some(parts.join("/") + suffix(origin))
    }

    /// The path for a log line.
    pub fn describe(&self, id: NodeId) -> String {
        let name = || Some(format!(".../{}", self.tree.lock().get(id).ok()?.spot.name));
        self.path(id).or_else(name).unwrap_or_default()
    }
}

pub fn inode_path(file_id: u64) -> String {
    format!("/.reserved/.inodes/{file_id}")
}

fn suffix(origin: Origin) -> &'static str {
    match origin {
        Origin::View(codec) => codec.suffix(),
        _ => "",
    }
}
