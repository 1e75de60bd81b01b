//! What an operator does: install a package, mount from fstab, and look at a running mount.

#[path = "../support/mod.rs"]
mod support;

mod daemon;
mod doctor;
mod fuse_dfs;
mod help;
mod helper;
mod host;
mod packages;
mod stats;
