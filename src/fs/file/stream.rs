//! Sequential writes, which go straight to the DataNodes.

use super::{Author, Backing, Contents};
use crate::fs::staging::{Leftover, Record};
use crate::fs::{EditKind, Error, Filesystem, Result};
use crate::hdfs::{Durability, FileStatus, FileWriter};

pub struct Stream {
    pub writer: FileWriter,
    /// The length up to which other clients can read.
    pub visible: u64,
    /// The length up to which `fsync` has nothing to do.
    synced: Option<u64>,
    record: Option<Record>,
}

impl Filesystem {
    pub(super) fn adopt_stream(
        &self,
        contents: &mut Contents,
        author: &Author,
        writer: FileWriter,
        status: &FileStatus,
    ) {
        let leftover = Leftover::Open {
            path: self.address(contents.file.node).unwrap_or_default(),
            file_id: status.file_id,
            holder: author.client.lease_holder().to_owned(),
        };
        contents.author = Some(author.clone());
        contents.backing = Backing::Streaming(Box::new(Stream {
            visible: writer.position(),
            synced: None,
            writer,
            record: self.record(&author.caller, &author.client, leftover),
        }));
    }

    /// Opens a `Stored` file for appending.
    pub(super) async fn start_stream(
        &self,
        contents: &mut Contents,
        author: &Author,
    ) -> Result<()> {
        let (writer, status) = self.append(author, contents).await?;
        contents.file.touch(writer.position());
        self.adopt_stream(contents, author, writer, &status);
        Ok(())
    }

    pub(super) async fn append(
        &self,
        author: &Author,
        contents: &Contents,
    ) -> Result<(FileWriter, FileStatus)> {
        let id = contents.file.node;
        let call = self.own_call_on(id, &[EditKind::Append]);
        let attempt = || async { Ok(author.client.append(&self.address(id)?).await?) };
        let (writer, status) =
            self.stale_if_missing(id, self.as_owner(&author.client, id, attempt).await)?;
        if status.file_id != self.status(id)?.file_id {
            writer.abort().await;
            return Err(Error::Stale);
        }
        call.confirm();
        Ok((writer, status))
    }

    pub(super) async fn write_stream(&self, contents: &mut Contents, data: &[u8]) -> Result<()> {
        let Some(stream) = self.stream(contents) else {
            return Err(Error::BadHandle);
        };
        let outcome = stream.writer.write(data).await;
        let position = stream.writer.position();
        self.fail_on(contents, outcome)?;
        contents.file.touch(position);
        Ok(())
    }

    pub(super) async fn flush_stream(
        &self,
        contents: &mut Contents,
        durability: Durability,
    ) -> Result<()> {
        let Some(stream) = self.stream(contents) else {
            return Ok(());
        };
        let position = stream.writer.position();
        let to_disk = matches!(durability, Durability::Disk);
        if position == stream.visible && (!to_disk || stream.synced == Some(position)) {
            return Ok(());
        }
        let outcome = stream.writer.flush(durability).await;
        stream.visible = position;
        if to_disk {
            stream.synced = Some(position);
        }
        contents.file.outdate_readers();
        self.fail_on(contents, outcome)
    }

    /// Completes the file in HDFS, which makes it `Stored`.
    pub(super) async fn stop_stream(&self, contents: &mut Contents) -> Result<()> {
        if self.stream(contents).is_none() {
            return Ok(());
        }
        let Backing::Streaming(stream) = std::mem::take(&mut contents.backing) else {
            return Ok(());
        };
        let Stream { writer, record, .. } = *stream;
        let outcome = self.complete(contents, writer).await;
        if let Err(error) = &outcome {
            record.into_iter().for_each(Record::leave);
            contents.backing = Backing::Failed(error.clone(), None);
        }
        outcome
    }

    pub(super) async fn complete(&self, contents: &Contents, writer: FileWriter) -> Result<()> {
        let (id, length) = (contents.file.node, writer.position());
        let call = self.own_call_on(id, &[EditKind::Close]);
        let outcome = writer.close().await;
        contents.file.outdate_readers();
        contents.file.note_saved_mtime(false);
        self.tree.lock().edit(id, |node| {
            (node.status.length, node.growing) = (length, false);
            node.expire();
        });
        outcome?;
        call.confirm();
        Ok(())
    }

    /// Frees a file whose stream has failed.
    pub(super) async fn abandon(&self, contents: &Contents, stream: Stream) {
        let call = self.own_call_on(contents.file.node, &[EditKind::Close]);
        stream.writer.abort().await;
        // Whether HDFS heard is not known. A later mount asks before it recovers anything.
        stream.record.into_iter().for_each(Record::leave);
        call.confirm();
    }

    fn stream<'a>(&self, contents: &'a mut Contents) -> Option<&'a mut Stream> {
        let id = contents.file.node;
        let Backing::Streaming(stream) = &mut contents.backing else {
            return None;
        };
        if !self.client.has_inode_paths()
            && let Some(path) = self.path(id)
        {
            stream.writer.set_path(path);
        }
        Some(stream)
    }

    /// Makes a stream's error stick.
    pub(super) fn fail_on<T>(
        &self,
        contents: &mut Contents,
        outcome: crate::hdfs::Result<T>,
    ) -> Result<T> {
        outcome.map_err(|error| {
            let error = Error::from(error);
            if let Backing::Streaming(stream) = std::mem::take(&mut contents.backing) {
                contents.backing = Backing::Failed(error.clone(), Some(stream));
            }
            *contents.file.local.lock() = None;
            contents.file.outdate_readers();
            self.tree
                .lock()
                .edit(contents.file.node, crate::fs::tree::Node::expire);
            error
        })
    }
}
