//! A staged file: a sparse local file that holds a file's bytes from some offset on.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use super::{Leftover, Record, Staging};
use crate::fs::{Caller, Result};

pub struct LocalCopy {
    staging: Arc<Staging>,
    path: PathBuf,
    file: Arc<File>,
    /// Bytes before this offset are in HDFS only.
    from: u64,
    length: u64,
    /// The share of the staging limit. Holes count, since publishing writes them out.
    charged: u64,
}

impl LocalCopy {
    /// An empty tail for a file of `length` bytes.
    pub fn new(staging: &Arc<Staging>, length: u64) -> Result<Self> {
        let path = staging.new_path("data");
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path)?;
        let copy = Self {
            staging: staging.clone(),
            path,
            file: Arc::new(file),
            from: length,
            length,
            charged: 0,
        };
        copy.file.set_len(length)?;
        Ok(copy)
    }

    pub fn from(&self) -> u64 {
        self.from
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Takes or gives back room, so that `bytes` are covered.
    pub fn charge(&mut self, bytes: u64) -> Result<()> {
        self.staging.recharge(self.charged, bytes)?;
        self.charged = bytes;
        Ok(())
    }

    /// Stores bytes that lie before `from`, without yet counting on them.
    pub async fn backfill(&self, offset: u64, data: Vec<Bytes>) -> Result<()> {
        self.blocking(move |file| {
            data.iter().try_fold(offset, |at, part| {
                file.write_all_at(part, at).map(|()| at + part.len() as u64)
            })
        })
        .await
        .map(drop)
    }

    /// Every byte before `from` that still matters has been filled in.
    pub fn mark_whole(&mut self) {
        self.from = 0;
    }

    /// `offset` is not before `from`.
    pub async fn write(&mut self, offset: u64, data: Vec<u8>) -> Result<()> {
        let length = self.length.max(offset.saturating_add(data.len() as u64));
        self.charge(length - self.from)?;
        let before = self.length;
        self.blocking(move |file| {
            // Bytes left past the end by a failed write would turn up in a later hole.
            file.write_all_at(&data, offset)
                .or_else(|error| file.set_len(before).and(Err(error)))
        })
        .await?;
        self.length = length;
        Ok(())
    }

    /// `length` is not before `from`.
    pub async fn resize(&mut self, length: u64) -> Result<()> {
        self.charge(length.saturating_sub(self.from))?;
        self.blocking(move |file| file.set_len(length)).await?;
        self.length = length;
        Ok(())
    }

    pub async fn read(&self, offset: u64, most: usize) -> Result<Bytes> {
        let count = self.length.saturating_sub(offset).min(most as u64) as usize;
        self.blocking(move |file| {
            let mut data = vec![0; count];
            file.read_exact_at(&mut data, offset).map(|()| data.into())
        })
        .await
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&File) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let file = self.file.clone();
        Ok(tokio::task::spawn_blocking(move || work(&file))
            .await
            .map_err(io::Error::other)??)
    }

    fn leftover(&self, path: String) -> Leftover {
        let data = self
            .path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        Leftover::Staged {
            path,
            data,
            from: self.from,
        }
    }

    /// Notes that the copy holds unpublished changes to `path`.
    pub fn record(&self, caller: &Caller, path: String) -> Result<Record> {
        Ok(self
            .staging
            .record(&self.staging.line(caller, self.leftover(path)))?)
    }

    /// Sets the copy aside for the user, and returns where it is.
    pub fn keep(&self, caller: &Caller, path: String) -> io::Result<PathBuf> {
        self.staging.keep(
            &self.staging.instance,
            self.staging.line(caller, self.leftover(path)),
        )
    }

    /// Lets the file outlive this value, where it is.
    pub fn leave(mut self) -> PathBuf {
        std::mem::take(&mut self.path)
    }
}

impl Drop for LocalCopy {
    fn drop(&mut self) {
        let _ = self.charge(0);
        let _ = fs::remove_file(&self.path);
    }
}
