//! The DataNode side of the client: reading and writing the contents of files.

pub(super) mod checksum;
pub(super) mod connection;
#[cfg(test)]
mod fuzz;
pub(super) mod nodes;
mod packet;
mod proto;
pub(super) mod read;
mod settings;
pub(super) mod write;

pub use read::{FileReader, Preloaded};
pub use write::{CreateOptions, Durability, FileWriter};
