//! Erasure coding and encryption zones, with Hadoop's Java client on the other side.

#[path = "../support/mod.rs"]
mod support;

mod changes;
mod clusters;
mod coding;
mod losses;
mod secure_kms;
mod writers;
mod zones;
