//! Apache HDFS as a Linux filesystem.

mod codec;
mod doctor;
mod feed;
mod hdfs;
mod memory;
mod metrics;
mod mirror;
mod stats;
mod watch;

fn main() {}
