//! Many files, threads and entries at once. Small by default; `scripts/soak load` has the full sizes.

#[path = "../support/mod.rs"]
mod support;

mod memory;
mod writers;

fn is_full_size() -> bool {
    std::env::var_os("HDFS_FUSE_FULL_LOAD").is_some()
}

fn size(small: usize, full: usize) -> usize {
    if is_full_size() { full } else { small }
}

fn mount_on(cluster: &support::Cluster) -> support::MountBuilder {
    support::Mount::on(cluster).lifetime(std::time::Duration::from_secs(3600))
}
