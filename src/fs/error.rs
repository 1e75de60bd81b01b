//! Why a filesystem operation failed.

use std::io;
use std::sync::Arc;

use crate::hdfs::{self, ErrorKind};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Hdfs(#[from] hdfs::Error),
    #[error("no such file or directory")]
    NotFound,
    #[error("the name is taken")]
    Exists,
    #[error("not a directory")]
    NotADirectory,
    #[error("another client has deleted or replaced the file; open it again")]
    Stale,
    #[error("another client changed the file while it was being edited here")]
    Conflict,
    #[error("the mount or snapshot is read-only")]
    ReadOnly,
    #[error("the path is listed in the protected= option")]
    Protected,
    #[error("uid {0} has no user name, so HDFS cannot know it; give it an account")]
    NamelessUser(u32),
    #[error("HDFS stores only names in UTF-8")]
    NotUtf8,
    #[error("HDFS stores names of up to 255 bytes, of which a colon takes three")]
    NameTooLong,
    #[error("{0}")]
    Invalid(&'static str),
    #[error("{0}")]
    NotPermitted(&'static str),
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("{0}")]
    Damaged(&'static str),
    #[error("no such attribute")]
    NoAttribute,
    #[error("no such handle")]
    BadHandle,
    #[error("the staging area is full; raise staging_size= or close other edited files")]
    StagingFull,
    #[error("the staging directory failed: {0}; check its disk, or move it with staging_dir=")]
    Staging(Arc<io::Error>),
    #[error("the mount is shutting down")]
    ShuttingDown,
}

impl Error {
    pub fn is(&self, kind: ErrorKind) -> bool {
        matches!(self, Self::Hdfs(error) if error.kind() == kind)
    }

    /// HDFS has nothing at the path, or at one of its parents.
    pub fn is_missing(&self) -> bool {
        self.is(ErrorKind::NotFound) || self.is(ErrorKind::NotADirectory)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Staging(Arc::new(error))
    }
}
