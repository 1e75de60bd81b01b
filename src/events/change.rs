//! One change by another client, in the mount's terms.

use crate::fs::{NodeId, Spot};
use crate::hdfs::FileKind;

#[derive(Clone, Debug)]
pub struct Subject {
    pub kind: FileKind,
    /// Absent if the kernel has never been given the file.
    pub node: Option<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Happening {
    Created,
    Modified,
    Closed,
    Attributes,
    Deleted,
}

#[derive(Clone, Debug)]
pub enum Change {
    At(Spot, Subject, Happening),
    /// A missing end is outside the mount, or in a directory that nobody has looked at.
    Moved {
        from: Option<Spot>,
        to: Option<Spot>,
        subject: Subject,
        replaced: Option<NodeId>,
    },
}
