//! Mounting, reading and writing, with Hadoop's Java client on the other side.

#[path = "../support/mod.rs"]
mod support;

mod bad_input;
mod checksums;
mod configuration;
mod contents;
mod demo;
mod harness;
mod lifecycle;
mod namespace;
mod old_kernels;
mod open_files;
mod prefetch;
