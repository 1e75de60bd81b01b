//! A native, asynchronous HDFS client. It knows nothing of FUSE or errno.

mod backoff;
mod config;
mod error;
pub(crate) mod proto;
mod status;
mod uri;

pub use backoff::Backoff;
pub use config::Config;
pub use error::{Error, ErrorKind, Result};
pub use status::{FileKind, FileStatus};
pub use uri::Uri;
