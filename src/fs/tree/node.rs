//! What the mount knows about one file or directory.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::codec::Codec;
use crate::fs::file::OpenFile;
use crate::fs::loan::Loans;
use crate::fs::{Moment, symlink};
use crate::hdfs::{FileKind, FileStatus};

/// Also the inode number that programs see.
pub type NodeId = u64;
pub const ROOT: NodeId = 1;

/// A name, as HDFS stores it, in a directory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spot {
    pub directory: NodeId,
    pub name: Arc<str>,
}

impl Spot {
    pub fn new(directory: NodeId, name: impl Into<Arc<str>>) -> Self {
        Self {
            directory,
            name: name.into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Live,
    /// `.snapshot` or something below it, where file ids repeat those of live files.
    Snapshot,
    /// The decompressed contents of the neighbour that has this codec's suffix.
    View(Codec),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Linked,
    /// Deleted from HDFS.
    Gone,
    /// Unlinked while open; HDFS keeps it under a hidden name until it is closed.
    Hidden,
    /// Unlinked while open; only the staged copy is left.
    LocalOnly,
}

/// A status from HDFS, with what the mount shows for it.
#[derive(Clone, Debug)]
pub struct Found {
    pub status: FileStatus,
    pub kind: FileKind,
    pub uid: u32,
    pub gid: u32,
    pub view: Option<Codec>,
}

impl Found {
    pub fn new(status: FileStatus, uid: u32, gid: u32) -> Self {
        Self {
            kind: symlink::shown_kind(&status),
            status,
            uid,
            gid,
            view: None,
        }
    }
}

pub struct Node {
    /// Where the node is or, if not `attached`, last was.
    pub spot: Spot,
    pub attached: bool,
    pub life: Life,
    pub origin: Origin,
    pub kind: FileKind,
    pub status: FileStatus,
    pub uid: u32,
    pub gid: u32,
    /// When the node was first seen at `spot`, or seen to leave it.
    pub placed: Moment,
    /// When HDFS last confirmed `spot`.
    pub named: Moment,
    /// When HDFS last confirmed `status`.
    pub fetched: Moment,
    /// When the node, or a name in it, was last known to change. Answers to questions asked
    /// earlier are not cached.
    pub changed: Moment,
    /// Another client has the file open, and may add to it with no word in the edit log.
    pub growing: bool,
    /// The length and modification time that the kernel was last told.
    pub reported: (u64, i64),
    /// The fingerprint of the contents that the kernel's pages come from.
    pub paged: Option<u64>,
    pub open: Option<Arc<OpenFile>>,
    pub loans: Option<Arc<Loans>>,
    pub(super) directory: Option<Box<Directory>>,
    /// References held by the kernel and by work in progress.
    pub(super) references: u64,
    /// Nodes whose `spot` is in this one, attached or not.
    pub(super) dependants: u32,
}

#[derive(Default)]
pub struct Directory {
    pub(super) children: BTreeMap<Arc<str>, NodeId>,
    /// When `children` was last the whole directory.
    pub listed: Moment,
    /// When a child was last dropped from memory.
    pub(super) thinned: Moment,
    pub last_lookup_missed: bool,
    /// What HDFS has lately allowed each uid of a shared mount.
    pub grants: HashMap<u32, Grant>,
}

#[derive(Clone, Copy, Default)]
pub struct Grant {
    pub search: Moment,
    pub list: Moment,
}

impl Node {
    pub(super) fn new(spot: Spot, found: Found, origin: Origin) -> Self {
        Self {
            spot,
            attached: false,
            life: Life::Linked,
            origin,
            kind: found.kind,
            reported: (found.status.length, found.status.mtime_ms),
            status: found.status,
            uid: found.uid,
            gid: found.gid,
            placed: Moment::NEVER,
            named: Moment::NEVER,
            fetched: Moment::NEVER,
            changed: Moment::NEVER,
            growing: false,
            paged: None,
            open: None,
            loans: None,
            directory: None,
            references: 0,
            dependants: 0,
        }
    }

    pub fn directory(&self) -> Option<&Directory> {
        self.directory.as_deref()
    }

    pub fn directory_mut(&mut self) -> &mut Directory {
        self.directory.get_or_insert_default()
    }

    /// The answer that the node was last told.
    pub fn found(&self) -> Found {
        Found::new(self.status.clone(), self.uid, self.gid)
    }

    pub fn is_written_here(&self) -> bool {
        self.open
            .as_ref()
            .is_some_and(|open| open.is_written_here())
    }

    /// Whether this is a `.snapshot` directory, which HDFS can list and nothing else.
    pub fn is_snapshot_list(&self) -> bool {
        self.origin == Origin::Snapshot && self.status.file_id == 0
    }

    /// The cached attributes no longer hold.
    pub fn expire(&mut self) {
        self.changed = Moment::now();
        self.fetched = Moment::NEVER;
    }

    /// Takes in an answer to a question asked at `asked`.
    pub fn absorb(&mut self, mut found: Found, asked: Moment) {
        if asked <= self.fetched || asked == Moment::NEVER {
            return;
        }
        if let Some(mode) = self.loans.as_ref().and_then(|it| it.true_mode(asked)) {
            found.status.mode = mode;
        }
        let same_time = found.status.mtime_ms == self.status.mtime_ms;
        if self.growing && same_time {
            // The NameNode's length lags behind what the DataNodes have told a reader.
            found.status.length = found.status.length.max(self.status.length);
        }
        let same_contents = same_time && found.status.length == self.status.length;
        if let Some(open) = self.open.as_ref().filter(|_| !same_contents) {
            open.outdate_readers();
        }
        (self.status, self.uid, self.gid) = (found.status, found.uid, found.gid);
        self.fetched = if asked > self.changed {
            asked
        } else {
            Moment::NEVER
        };
    }
}
