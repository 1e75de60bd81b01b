//! Ordinary programs on a mount, with the Java client confirming what HDFS then holds.

#[path = "../support/mod.rs"]
mod support;

mod checks;
mod differential;
mod metadata;
mod names;
mod open_files;
mod publishing;
mod safety;
mod symlinks;
mod tools;
mod writes;
