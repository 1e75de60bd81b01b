//! The local directory that the filesystem is mounted on.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::mount::{MntFlags, umount2};
use rustix::fs::{AtFlags, CWD, StatxFlags, major, makedev, minor};

use super::Error;

/// The default of 128 KiB makes cached reads less than half as fast.
const READAHEAD_KIB: &str = "1024";
/// Mounts may be stacked, but not without end.
const MOST_DEAD_MOUNTS: usize = 8;

/// Clears away dead mounts, and returns the directory's real path.
pub fn prepare(path: &Path) -> Result<PathBuf, Error> {
    let unusable = |error| Error::MountPoint(path.to_owned(), error);
    for _ in 0..MOST_DEAD_MOUNTS {
        // Unlike stat, statfs is never answered from the kernel's cache.
        if rustix::fs::statfs(path).err() != Some(rustix::io::Errno::NOTCONN) || !is_ours(path) {
            break;
        }
        tracing::info!("clearing the dead mount on {path:?}");
        detach(path).map_err(unusable)?;
    }
    let real = path.canonicalize().map_err(unusable)?;
    if is_ours(&real) {
        return Err(Error::Mounted(real));
    }
    if !real.metadata().map_err(unusable)?.is_dir() {
        return Err(unusable(io::ErrorKind::NotADirectory.into()));
    }
    if !Path::new("/dev/fuse").exists() {
        return Err(Error::NoDevice);
    }
    Ok(real)
}

/// Whether the path is the root of an hdfs-fuse mount, alive or not.
fn is_ours(path: &Path) -> bool {
    crate::mount_table::Mount::exactly_at(path).is_some()
}

/// The device of the filesystem at `path`, which is not itself asked.
pub fn device(path: &Path) -> io::Result<u64> {
    let status = rustix::fs::statx(
        CWD,
        path,
        AtFlags::STATX_DONT_SYNC | AtFlags::NO_AUTOMOUNT,
        StatxFlags::empty(),
    )?;
    Ok(makedev(status.stx_dev_major, status.stx_dev_minor))
}

/// Unmounts at once, whether or not programs still use the mount.
pub fn detach(path: &Path) -> io::Result<()> {
    match umount2(path, MntFlags::MNT_DETACH) {
        Err(nix::errno::Errno::EPERM) => {}
        outcome => return Ok(outcome?),
    }
    let helper = Command::new("fusermount3")
        .args(["-u", "-z", "--"])
        .arg(path)
        .output()?;
    if helper.status.success() {
        return Ok(());
    }
    Err(io::Error::other(
        String::from_utf8_lossy(&helper.stderr).trim().to_owned(),
    ))
}

/// Unmounts `path`, unless something else has been mounted there since.
pub fn detach_device(path: &Path, mounted: u64) -> io::Result<()> {
    if device(path).is_ok_and(|there| there == mounted) {
        detach(path)
    } else {
        Ok(())
    }
}

/// Only root may, and the mount works without it.
pub fn raise_readahead(device: u64) {
    let setting = format!(
        "/sys/class/bdi/{}:{}/read_ahead_kb",
        major(device),
        minor(device)
    );
    if let Err(error) = std::fs::write(&setting, READAHEAD_KIB) {
        tracing::debug!("{setting} stays as it is: {error}");
    }
}
