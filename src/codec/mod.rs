//! Reads compressed HDFS files as the bytes that they hold.

mod blocks;
mod formats;
mod reader;
mod stream;

use std::sync::Arc;

use crate::hdfs::{self, FileReader};
pub use reader::DecodedReader;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Codec {
    Gzip,
    Bzip2,
    Deflate,
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub const ALL: [Self; 6] = [
        Self::Gzip,
        Self::Bzip2,
        Self::Deflate,
        Self::Snappy,
        Self::Lz4,
        Self::Zstd,
    ];

    /// The end of a file name by which Hadoop chooses this codec, with the dot.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Gzip => ".gz",
            Self::Bzip2 => ".bz2",
            Self::Deflate => ".deflate",
            Self::Snappy => ".snappy",
            Self::Lz4 => ".lz4",
            Self::Zstd => ".zst",
        }
    }

    /// Splits a compressed file's name into the name of its view and its codec.
    pub fn split(name: &str) -> Option<(&str, Self)> {
        Self::ALL.into_iter().find_map(|codec| {
            let stem = name.strip_suffix(codec.suffix())?;
            (!matches!(stem, "" | "." | "..")).then_some((stem, codec))
        })
    }
}

/// Decodes the whole file to learn its length, which also proves it undamaged.
pub async fn decoded_length(file: &Arc<FileReader>, codec: Codec) -> hdfs::Result<u64> {
    let mut stream = stream::Stream::start(file, codec);
    let mut length = 0;
    while let Some(piece) = stream.next().await? {
        length += piece.len() as u64;
    }
    Ok(length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_splits_at_its_last_suffix_if_that_leaves_a_name() {
        assert_eq!(Codec::split("a.tar.gz"), Some(("a.tar", Codec::Gzip)));
        assert_eq!(Codec::split("a.gz.zst"), Some(("a.gz", Codec::Zstd)));
        for name in ["a", "a.tgz", ".gz", "..gz", "...gz", "a.snappy.parquet"] {
            assert_eq!(Codec::split(name), None, "{name}");
        }
    }
}
