//! Fetches a small file before anyone has opened it, so that `open` is left with one call.

use std::sync::Arc;

use super::FileReader;
use super::source::{Layout, Source, locate};
use crate::hdfs::proto::LocatedBlocks;
use crate::hdfs::{Client, FileStatus, Result};

/// A file whose contents are on their way. Nobody has yet shown the right to read them.
pub struct Preloaded(FileReader);

/// The NameNode's word that this user may read the file at a path, and which blocks it has.
pub struct ReadPermit(Option<LocatedBlocks>);

impl Client {
    /// Starts to fetch the file, if it is closed, plain and no longer than `largest`.
    pub async fn preload(&self, path: &str, largest: u64) -> Result<Option<Preloaded>> {
        let (client, routed) = self.route(path)?;
        let mut found = client.located_status(&routed).await?;
        let status = client.status_of(&found);
        let Some(located) = found.locations.take().filter(|located| {
            is_settled(located)
                && (1..=largest).contains(&located.file_length)
                && located.ec_policy.is_none()
                && located.file_encryption_info.is_none()
        }) else {
            return Ok(None);
        };
        let layout = Layout {
            status,
            located: *located,
        };
        let reader = FileReader {
            source: Arc::new(Source::over(client, routed, layout).await?),
            buffered: Arc::default(),
        };
        reader.fetch_whole();
        Ok(Some(Preloaded(reader)))
    }

    pub async fn permit_reading(&self, path: &str) -> Result<ReadPermit> {
        let (client, routed) = self.route(path)?;
        Ok(ReadPermit(locate(&client, &routed).await?))
    }
}

impl Preloaded {
    pub fn status(&self) -> FileStatus {
        self.0.status()
    }

    /// The reader, if the permit is for the very same blocks. Any change of contents gives a
    /// block a new id, stamp or length.
    pub fn open(self, permit: ReadPermit) -> Option<FileReader> {
        let (now, then) = (permit.0.filter(is_settled)?, self.0.source.layout());
        let [now, then] = [&now, &then.located].map(|it| it.blocks.iter().map(|block| &block.b));
        now.eq(then).then_some(self.0)
    }
}

fn is_settled(located: &LocatedBlocks) -> bool {
    !located.under_construction && located.is_last_block_complete
}
