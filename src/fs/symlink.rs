//! Symbolic links, which HDFS has switched off, stored as small files.
//!
//! Format 1: a file with the block size below, that neither group nor others may write, holding
//! the header and then the target. A listing shows the block size, and `chmod -R` leaves it alone.

use std::ffi::OsStr;

use super::names::Hidden;
use super::{Caller, EditKind, Entry, Error, Filesystem, NodeId, Result, Spot};
use crate::hdfs::{CreateOptions, FileKind, FileStatus};

/// Just over HDFS's minimum, a multiple of any usual checksum chunk, and nobody's choice.
const BLOCK_SIZE: u64 = (1 << 20) + 13 * 4096;
const HEADER: &[u8] = b"hdfs-fuse symlink 1\n";
const LONGEST_TARGET: u64 = 4095;

/// The kind that the mount shows for a status.
pub fn shown_kind(status: &FileStatus) -> FileKind {
    let stored_link = status.kind == FileKind::File
        && status.block_size == BLOCK_SIZE
        && status.mode & 0o022 == 0
        && (1..=LONGEST_TARGET).contains(&target_length(status));
    if stored_link {
        FileKind::Symlink
    } else {
        status.kind
    }
}

pub fn target_length(status: &FileStatus) -> u64 {
    match &status.symlink {
        Some(target) => target.len() as u64,
        None => status.length.saturating_sub(HEADER.len() as u64),
    }
}

impl Filesystem {
    pub async fn symlink(
        &self,
        caller: &Caller,
        parent: NodeId,
        name: &OsStr,
        target: &[u8],
    ) -> Result<Entry> {
        let spot = self.writable_spot(parent, name)?;
        let client = self.client(caller).await?;
        let options = CreateOptions {
            mode: 0o444,
            block_size: Some(BLOCK_SIZE),
            replicated: true,
            ..CreateOptions::default()
        };
        // Written under a hidden name, so that the link appears whole or not at all.
        let hidden = Spot::new(parent, Hidden::Link.new_name());
        let (temporary, mut writer) = self
            .create_temporary(caller, &client, &hidden, &options)
            .await?;
        let call = self.own_call(&spot, &[EditKind::Rename]);
        let placing = async {
            writer.write(&[HEADER, target].concat()).await?;
            writer.close().await?;
            Ok(client
                .rename(&temporary.address, &self.address_of(&spot)?, false)
                .await?)
        };
        let placed = placing.await;
        temporary.conclude(placed).await?;
        self.tree.lock().edit(parent, super::tree::Node::expire);
        let id = self.discover(&client, &spot).await?;
        call.confirm();
        self.entry(&mut self.tree.lock(), id)
    }

    pub async fn readlink(&self, caller: &Caller, id: NodeId) -> Result<Vec<u8>> {
        let status = self.status(id)?;
        if let Some(target) = status.symlink {
            return Ok(target.as_bytes().to_vec());
        }
        let client = self.client(caller).await?;
        let reader = client.open(&self.address(id)?).await.map_err(Error::from);
        let reader = self.stale_if_missing(id, reader)?;
        let contents = reader
            .read_at(0, HEADER.len() + LONGEST_TARGET as usize)
            .await?
            .concat();
        match contents.strip_prefix(HEADER) {
            Some(target) if !target.is_empty() && !target.contains(&0) => Ok(target.to_vec()),
            _ => Err(Error::Damaged(
                "the symbolic link is damaged or of a newer format; upgrade hdfs-fuse",
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_that_others_cannot_write_is_a_link() {
        let link = FileStatus {
            block_size: 1_101_824,
            length: 21,
            mode: 0o444,
            ..crate::fs::sample_status(2, FileKind::File)
        };
        assert_eq!(shown_kind(&link), FileKind::Symlink);
        assert_eq!(target_length(&link), 1);
        assert_eq!(
            shown_kind(&FileStatus {
                mode: 0o755,
                ..link.clone()
            }),
            FileKind::Symlink
        );
        assert_eq!(
            shown_kind(&FileStatus {
                mode: 0o464,
                ..link.clone()
            }),
            FileKind::File
        );
        assert_eq!(
            shown_kind(&FileStatus {
                block_size: 1 << 20,
                ..link.clone()
            }),
            FileKind::File
        );
        assert_eq!(
            shown_kind(&FileStatus { length: 20, ..link }),
            FileKind::File
        );
    }
}
