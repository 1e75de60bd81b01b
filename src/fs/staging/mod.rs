//! The mount's directory on the local disk: staged files, and a journal of what is unfinished.
//!
//! ```text
//! STAGING_DIR/hdfs-fuse-UID/mount-XXXX/N.data   a staged file
//!                                     /N.json   a journal record
//!                          /kept/NAME           staged data that could not be published
//!                               /NAME.json      where it belongs
//! ```

mod journal;
mod local_copy;
mod recovery;

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use journal::{Leftover, Record};
pub use local_copy::LocalCopy;

use super::{Caller, Error, Result};
use crate::metrics::Gauge;

const INSTANCE_PREFIX: &str = "mount-";

pub struct Staging {
    /// Shared by this user's mounts.
    base: PathBuf,
    /// This mount's own, locked for as long as it lives.
    instance: PathBuf,
    _lock: File,
    /// The cluster's URI without a path: records are acted on only by mounts of the same one.
    cluster: String,
    limit: u64,
    used: AtomicU64,
    next_number: AtomicU64,
}

impl Staging {
    /// Without a `limit`, staged files may fill half of the space that is free now.
    pub fn open(parent: &Path, limit: Option<u64>, cluster: String) -> io::Result<Self> {
        let uid = Caller::daemon().uid;
        let base = parent.join(format!("hdfs-fuse-{uid}"));
        private_directory().recursive(true).create(&base)?;
        let found = fs::symlink_metadata(&base)?;
        if !found.is_dir() || found.uid() != uid || found.mode() & 0o077 != 0 {
            return Err(io::Error::other(format!(
                "{base:?} is not a private directory of uid {uid}"
            )));
        }
        // Held while the instance is made, so that a mount starting beside us does not take it for dead.
        let base_lock = File::open(&base)?;
        base_lock.lock()?;
        let instance = base.join(format!("{INSTANCE_PREFIX}{:016x}", fastrand::u64(..)));
        private_directory().create(&instance)?;
        let lock = File::open(&instance)?;
        lock.lock()?;
        let disk = rustix::fs::statvfs(&instance)?;
        Ok(Self {
            limit: limit.unwrap_or(disk.f_bavail.saturating_mul(disk.f_frsize) / 2),
            base,
            instance,
            _lock: lock,
            cluster,
            used: AtomicU64::new(0),
            next_number: AtomicU64::new(0),
        })
    }

    fn new_path(&self, extension: &str) -> PathBuf {
        self.instance.join(format!(
            "{}.{extension}",
            self.next_number.fetch_add(1, Relaxed)
        ))
    }

    /// Changes one file's share of the limit from `held` to `wanted` bytes.
    fn recharge(&self, held: u64, wanted: u64) -> Result<()> {
        let change = |used: u64| {
            (used - held)
                .checked_add(wanted)
                .filter(|&sum| sum <= self.limit)
        };
        self.used
            .fetch_update(Relaxed, Relaxed, change)
            .map_err(|_| Error::StagingFull)?;
        Gauge::StagedBytes.set(self.used.load(Relaxed) as i64);
        Ok(())
    }

    /// Removes this mount's directory, unless it holds work for the next one.
    pub fn close(&self) {
        let _ = fs::remove_dir(&self.instance);
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self.close();
    }
}

fn private_directory() -> DirBuilder {
    let mut builder = DirBuilder::new();
    builder.mode(0o700);
    builder
}
