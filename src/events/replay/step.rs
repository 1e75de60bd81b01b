//! What the daemon asks of the replayer: one JSON line each way.

use serde::{Deserialize, Serialize};

use crate::hdfs::FileKind;

/// A directory that only the replayer can find, in the mount's root. Moves to and from places
/// that nobody watches go through it. Finding it also proves that the daemon knows the replayer.
pub const LIMBO: &str = ".hdfs-fuse-limbo";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Kind {
    File,
    Directory,
    Symlink,
}

impl From<FileKind> for Kind {
    fn from(kind: FileKind) -> Self {
        match kind {
            FileKind::File => Self::File,
            FileKind::Directory => Self::Directory,
            FileKind::Symlink => Self::Symlink,
        }
    }
}

/// Paths are relative to the mount's root.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    Create(String, Kind),
    Modify(String),
    Close(String),
    Attributes(String),
    Delete(String, Kind),
    Move(String, String),
    /// Makes the kernel look up every name on the path again.
    Revalidate(String),
}

/// Zero, or the system call's error number.
pub type Outcome = i32;
