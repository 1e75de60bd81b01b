//! Answers the replayer's requests from the current scene. Nothing here reaches HDFS.
//!
//! Whatever does not fit the scene gets ESTALE, on which the kernel looks its names up again.

use std::ffi::OsStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

use super::scene::{Actor, LIMBO_ID, Name, Scene};
use super::step::LIMBO;
use crate::fs::{Attributes, Caller, Entry, Error, Filesystem, NodeId, ROOT, Result, Tree};
use crate::hdfs::FileKind;

const LIMBO_ACTOR: Actor = Actor {
    id: LIMBO_ID,
    kind: FileKind::Directory,
};

pub struct Stage {
    pub(super) fs: Arc<Filesystem>,
    /// Zero while there is no replayer.
    pub(super) pid: AtomicU32,
    /// Locked before the tree.
    pub(super) scene: Mutex<Option<Scene>>,
    owner: Caller,
}

impl Stage {
    pub fn new(fs: Arc<Filesystem>) -> Arc<Self> {
        Arc::new(Self {
            fs,
            pid: AtomicU32::new(0),
            scene: Mutex::default(),
            owner: Caller::daemon(),
        })
    }

    pub fn is_replayer(&self, pid: u32) -> bool {
        pid != 0 && pid == self.pid.load(SeqCst)
    }

    pub fn lookup(&self, directory: NodeId, name: &OsStr) -> Result<Entry> {
        if directory == ROOT && name == LIMBO {
            return Ok(self.entry(LIMBO_ACTOR, false));
        }
        self.with_scene(|scene| {
            let retrying = scene.retrying;
            let name = find(scene, directory, name)?;
            name.looked_up = true;
            let mut entry = self.entry(name.holder.ok_or(Error::NotFound)?, retrying);
            if !name.is_last {
                // Else each later step would have to ask about every directory on its path.
                let mut tree = self.fs.tree.lock();
                if tree.child(directory, &name.local) == Some(entry.attributes.node) && !retrying {
                    entry = self.fs.entry(&mut tree, entry.attributes.node)?;
                }
            }
            Ok(entry)
        })
    }

    pub fn getattr(&self, id: NodeId) -> Result<Attributes> {
        self.with_scene(|scene| {
            let holders = scene.names.iter().filter_map(|name| name.holder);
            let root = Actor {
                id: ROOT,
                kind: FileKind::Directory,
            };
            let actor = holders
                .chain([scene.subject, root, LIMBO_ACTOR])
                .find(|actor| actor.id == id);
            // Until the kernel has asked about the last name, the path to it may be outdated.
            let settled = !scene.retrying
                || id == ROOT
                || scene
                    .names
                    .iter()
                    .all(|name| name.looked_up || name.holder.is_none_or(|it| it.id != id));
            Ok(self.attributes(
                &self.fs.tree.lock(),
                actor.filter(|_| settled).ok_or(Error::Stale)?,
                scene.retrying,
            ))
        })
    }

    /// mknod, mkdir and symlink.
    pub fn create(&self, directory: NodeId, name: &OsStr) -> Result<Entry> {
        self.with_scene(|scene| {
            find(scene, directory, name)?;
            scene.acknowledged = true;
            Ok(self.entry(scene.subject, false))
        })
    }

    /// unlink, rmdir and rename. The request names no inode, so the kernel must have asked for each.
    pub fn remove(&self, names: &[(NodeId, &OsStr)]) -> Result<()> {
        self.with_scene(|scene| {
            for &(directory, name) in names {
                find(scene, directory, name)
                    .ok()
                    .filter(|name| name.looked_up)
                    .ok_or(Error::Stale)?;
            }
            scene.acknowledged = true;
            Ok(())
        })
    }

    /// setattr and open.
    pub fn touch(&self, id: NodeId) -> Result<Attributes> {
        self.with_scene(|scene| {
            if id != scene.subject.id {
                return Err(Error::Stale);
            }
            scene.acknowledged = true;
            Ok(self.attributes(&self.fs.tree.lock(), scene.subject, false))
        })
    }

    fn with_scene<T>(&self, answer: impl FnOnce(&mut Scene) -> Result<T>) -> Result<T> {
        answer(self.scene.lock().as_mut().ok_or(Error::Stale)?)
    }

    fn entry(&self, actor: Actor, as_own: bool) -> Entry {
        let mut tree = self.fs.tree.lock();
        tree.hold(actor.id);
        Entry {
            attributes: self.attributes(&tree, actor, as_own),
            valid_for: Duration::ZERO,
        }
    }

    /// `as_own` gets a replayer that is not root past the kernel's own checks, such as the sticky bit's.
    fn attributes(&self, tree: &Tree, actor: Actor, as_own: bool) -> Attributes {
        let Caller { uid, gid, .. } = self.owner;
        let stand_in = Attributes {
            node: actor.id,
            kind: actor.kind,
            length: 0,
            stored: 0,
            mode: 0o700,
            links: 1,
            uid,
            gid,
            mtime_ms: 0,
            atime_ms: 0,
            valid_for: Duration::ZERO,
        };
        let Ok(node) = tree.get(actor.id) else {
            return stand_in;
        };
        let mut attributes = Attributes {
            links: 1,
            ..self.fs.attributes(actor.id, node)
        };
        if !node.is_written_here() {
            // The kernel compares the next real answer with this one, to see whether its pages are old.
            (attributes.length, attributes.mtime_ms) = node.reported;
        }
        if as_own && uid != 0 {
            (attributes.uid, attributes.mode) = (uid, attributes.mode | 0o700);
        }
        attributes
    }
}

fn find<'a>(scene: &'a mut Scene, directory: NodeId, name: &OsStr) -> Result<&'a mut Name> {
    scene
        .names
        .iter_mut()
        .find(|it| it.directory == directory && *it.local == *name)
        .ok_or(Error::Stale)
}
