//! Apache HDFS as a Linux filesystem.

mod metrics;

fn main() {}
