//! Apache HDFS as a Linux filesystem.

mod cli;
mod codec;
mod doctor;
mod events;
mod feed;
mod fs;
mod fuse;
mod hdfs;
mod kernel;
mod memory;
mod metrics;
mod mirror;
mod mount;
mod mount_table;
mod stats;
mod watch;

use std::process::ExitCode;

fn main() -> ExitCode {
    match std::env::args_os().nth(1) {
        Some(first) if first == "__replay" => mount::replayer_main(),
        _ => cli::main(),
    }
}
