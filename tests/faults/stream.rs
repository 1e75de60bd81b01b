//! A file that a test writes in steps, with the bytes of one seed.

use crate::support::*;
use std::fs::File;
use std::io::{self, Write};

pub const SEED: u64 = 11;

pub struct Stream {
    file: File,
    java: Witness,
    pub path: String,
    pub length: usize,
}

impl Stream {
    /// Creates the file, or continues it.
    pub fn try_open(mount: &Mount, name: &str) -> io::Result<Stream> {
        let (java, path) = (mount.java(), mount.hdfs(name));
        let file = File::options()
            .create(true)
            .append(true)
            .open(mount.path(name))?;
        let length = file.metadata()?.len() as usize;
        Ok(Stream {
            file,
            java,
            path,
            length,
        })
    }

    /// Leaves this many bytes acknowledged, and the pipeline open.
    #[track_caller]
    pub fn begin(mount: &Mount, name: &str, size: usize) -> Stream {
        let mut stream = Stream::try_open(mount, name).unwrap();
        stream.write_and_sync(size).unwrap();
        stream
    }

    pub fn write(&mut self, size: usize) -> io::Result<()> {
        self.file
            .write_all(&seeded_at(SEED, self.length as u64, size))?;
        self.length += size;
        Ok(())
    }

    pub fn write_and_sync(&mut self, size: usize) -> io::Result<()> {
        self.write(size)?;
        self.file.sync_all()
    }

    /// The first error of writing more and closing.
    pub fn try_finish(mut self, size: usize) -> io::Result<()> {
        self.write(size).and(close(self.file))
    }

    /// Writes more, closes, and has Java read it all.
    #[track_caller]
    pub fn finish(self, size: usize) {
        let (java, path, length) = (self.java.clone(), self.path.clone(), self.length + size);
        self.try_finish(size).unwrap();
        assert_eq!(java.verify_seeded(&path, SEED), length);
    }
}
