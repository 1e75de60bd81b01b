//! A native, asynchronous HDFS client. It knows nothing of FUSE or errno.

mod acl;
mod attributes;
mod backoff;
mod client;
mod cluster;
mod config;
pub(crate) mod data;
mod datanodes;
mod edits;
mod encryption;
mod error;
#[cfg(test)]
mod fuzz;
mod lease;
mod namespace;
mod probe;
pub(crate) mod proto;
mod requests;
mod rpc;
mod security;
mod status;
mod striped;
mod uri;
mod viewfs;
mod xattr;

pub use acl::{AclEntry, AclKind};
pub use attributes::Quota;
pub use backoff::Backoff;
pub use client::Client;
pub use cluster::{Caller, Cluster, ClusterOptions};
pub use config::Config;
pub use data::*;
pub use edits::{Edit, EditBatch, Edits, MetadataChange};
pub use error::{Error, ErrorKind, Result};
pub(crate) use lease::LeaseGuard;
pub use namespace::Listing;
pub use probe::{NameNodeProbe, NameNodeState};
pub(crate) use security::Transport;
pub use status::{FileKind, FileStatus};
pub use uri::Uri;
pub use xattr::XattrMode;
