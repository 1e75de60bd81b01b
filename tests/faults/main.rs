//! The cluster fails around the mount, with data in flight, and nothing is lost.

#[path = "../support/mod.rs"]
mod support;

mod crash;
mod datanodes;
mod leases;
mod namenodes;
mod soak;
mod space;
mod stage;
mod stream;
mod traffic;
mod unreachable;
