//! Decompressed views: `part-0.snappy` also appears as `part-0`.

use std::num::NonZeroUsize;
use std::sync::Arc;

use futures_util::future::join_all;
use lru::LruCache;
use parking_lot::Mutex;

use super::tree::Found;
use super::{Attributes, Error, Filesystem, Result, names};
use crate::codec::{self, Codec, DecodedReader};
use crate::hdfs::{Client, FileKind, FileReader, FileStatus};

/// Shown until an `open` has learnt the length. A program that trusts an earlier `stat` then
/// fails aloud, where too small a guess would cut its copy short in silence.
const UNKNOWN_LENGTH: u64 = 1 << 40;
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(50_000).unwrap();

/// One version of one file, read through one codec.
type Version = (u64, u64, i64, &'static str);

fn version(status: &FileStatus, codec: Codec) -> Version {
    (
        status.file_id,
        status.length,
        status.mtime_ms,
        codec.suffix(),
    )
}

/// Decompressed lengths, each with the fingerprint of the blocks that it was counted from.
pub struct Lengths(Mutex<LruCache<Version, (u64, u64)>>);

impl Default for Lengths {
    fn default() -> Self {
        let mut lengths = LruCache::unbounded();
        lengths.resize(REMEMBERED);
        Self(Mutex::new(lengths))
    }
}

impl Lengths {
    pub fn show(&self, status: &FileStatus, codec: Codec, attributes: &mut Attributes) {
        let known = self
            .0
            .lock()
            .get(&version(status, codec))
            .map(|&(length, _)| length);
        attributes.length = known.unwrap_or(UNKNOWN_LENGTH);
        attributes.stored = known.unwrap_or(0);
        attributes.mode &= 0o444;
    }
}

/// The name and entry of the view that a stored file has, if any.
pub fn of(name: &str, found: &Found) -> Option<(Arc<str>, Found)> {
    let (stem, codec) = Codec::split(name).filter(|_| found.kind == FileKind::File)?;
    let view = Found {
        view: Some(codec),
        ..found.clone()
    };
    names::is_visible(stem).then(|| (stem.into(), view))
}

impl Filesystem {
    /// The view at `address`, where no stored file is.
    pub(super) async fn find_view(&self, client: &Client, address: &str) -> Result<Option<Found>> {
        if !self.options.decompress {
            return Ok(None);
        }
        // In a listing the first suffix takes the name, and so it must here.
        let mut sources = Codec::ALL.map(|codec| format!("{address}{}", codec.suffix()));
        sources.sort();
        let answers = join_all(sources.iter().map(|source| client.stat(source))).await;
        for (source, answer) in sources.iter().zip(answers) {
            let name = source.rsplit('/').next().unwrap_or_default();
            match answer.map_err(Error::from) {
                Ok(status) => {
                    if let Some((_, view)) = of(name, &self.owners.resolve(status).await) {
                        return Ok(Some(view));
                    }
                }
                Err(error) if error.is_missing() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Learns the view's length, by one pass over the file unless it is remembered.
    pub(super) async fn open_view(
        &self,
        source: Arc<FileReader>,
        codec: Codec,
    ) -> Result<DecodedReader> {
        let (version, fingerprint) = (version(&source.status(), codec), source.fingerprint());
        let known = self.view_lengths.0.lock().get(&version).copied();
        if known.is_none_or(|(_, counted_from)| counted_from != fingerprint) {
            let length = codec::decoded_length(&source, codec).await?;
            self.view_lengths
                .0
                .lock()
                .put(version, (length, fingerprint));
        }
        Ok(DecodedReader::new(source, codec))
    }
}
