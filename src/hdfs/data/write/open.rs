//! Creating a file, or opening one to append, and starting its writer.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::file::{self, OpenFile};
use super::intake::Intake;
use super::streamer::Streamer;
use super::task::Task;
use super::{FileWriter, requests};
use crate::hdfs::data::nodes::DataNodes;
use crate::hdfs::data::read::source::length_of;
use crate::hdfs::proto::{HdfsFileStatus, LocatedBlock, Permission, StatusReply};
use crate::hdfs::{Client, Error, ErrorKind, FileStatus, Result};

/// What is left out comes from the configuration, or from the directory.
#[derive(Clone, Debug, Default)]
pub struct CreateOptions {
    pub mode: u16,
    pub umask: u16,
    pub replication: Option<u16>,
    pub block_size: Option<u64>,
    pub ec_policy: Option<String>,
    /// Replicate the file even in an erasure-coded directory.
    pub replicated: bool,
    /// Sync each block to the DataNodes' disks as it ends. A writer also starts to with its first `Durability::Disk`.
    pub sync_blocks: bool,
}

impl Client {
    /// Creates a file that must not exist yet, in a directory that must.
    pub async fn create(
        &self,
        path: &str,
        options: &CreateOptions,
    ) -> Result<(FileWriter, FileStatus)> {
        let (client, path) = self.route(path)?;
        let nodes = DataNodes::of(&client)?;
        let request = create_request(&client, &nodes, &path, options)?;
        let lease = client.hold_lease();
        let reply = client.call::<_, StatusReply>("create", &request).await;
        let reply = reply.map_err(|error| match error.kind() {
            // Another writer has the file open, so it exists.
            ErrorKind::Busy => error.with_kind(ErrorKind::AlreadyExists),
            _ => error,
        })?;
        let status = file::required(reply.status)?;
        let file = OpenFile::new(client, nodes, path, &status, lease);
        FileWriter::start(file, status, None, options.sync_blocks).await
    }

    /// Opens a file to write at its end. Fails as busy if another writer has it open.
    pub async fn append(&self, path: &str) -> Result<(FileWriter, FileStatus)> {
        let (client, path) = self.route(path)?;
        let nodes = DataNodes::of(&client)?;
        let lease = client.hold_lease();
        let (status, last_block) = file::append(&client, &path, requests::APPEND).await?;
        let file = OpenFile::new(client, nodes, path, &status, lease);
        FileWriter::start(file, status, last_block, false).await
    }
}

impl FileWriter {
    async fn start(
        file: OpenFile,
        status: HdfsFileStatus,
        last_block: Option<LocatedBlock>,
        sync_blocks: bool,
    ) -> Result<(FileWriter, FileStatus)> {
        let file = Arc::new(file);
        let (commands, received) = mpsc::unbounded_channel();
        let intake = Intake::new(
            file.client.budget().clone(),
            commands,
            last_block.as_ref().map_or(0, length_of),
            file.nodes.settings.checksum.chunk(),
        );
        let intake = Arc::new(Mutex::new(intake));
        let end = (status.length, last_block);
        let streamer = Streamer::new(file.clone(), intake.clone(), received, end, sync_blocks);
        let writer = FileWriter {
            task: Task::spawn(file.clone(), streamer),
            position: status.length,
            file,
            intake,
        };
        if status.ec_policy.is_some() || status.file_encryption_info.is_some() {
            writer.abort().await;
            let message = "erasure-coded and encrypted files cannot be written";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let status = writer.file.client.status_of(&status);
        Ok((writer, status))
    }
}

fn create_request(
    client: &Client,
    nodes: &DataNodes,
    path: &str,
    options: &CreateOptions,
) -> Result<requests::Create> {
    let settings = &nodes.settings;
    let block_size = options.block_size.unwrap_or(settings.block_size);
    let chunk = settings.checksum.chunk() as u64;
    if !block_size.is_multiple_of(chunk) {
        let message = format!(
            "the block size {block_size} is no multiple of {chunk}; correct dfs.blocksize or dfs.bytes-per-checksum"
        );
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    }
    let permission = |mode: u16| Permission {
        perm: u32::from(mode & 0o1777),
    };
    let replication = options.replication.map_or(settings.replication, u64::from);
    Ok(requests::Create {
        path: path.to_owned(),
        masked: permission(options.mode & !options.umask),
        unmasked: permission(options.mode),
        client_name: client.lease_holder().to_owned(),
        flags: match options.replicated {
            true => requests::CREATE | requests::SHOULD_REPLICATE,
            false => requests::CREATE,
        },
        create_parent: false,
        replication: replication.min(i16::MAX as u64) as u32,
        block_size,
        crypto_protocol_versions: Vec::new(),
        ec_policy: options.ec_policy.clone(),
    })
}
