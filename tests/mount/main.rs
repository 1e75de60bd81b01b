//! Mounting, reading and writing, with Hadoop's Java client on the other side.

#[path = "../support/mod.rs"]
mod support;

mod harness;
