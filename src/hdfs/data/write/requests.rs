//! The NameNode messages of a writer, from Hadoop's `ClientNamenodeProtocol.proto`.

use prost::Message;

use crate::hdfs::proto::{
    DatanodeId, DatanodeInfo, ExtendedBlock, HdfsFileStatus, LocatedBlock, Permission,
};

pub const CREATE: u32 = 0x01;
pub const APPEND: u32 = 0x04;
pub const NEW_BLOCK: u32 = 0x20;
pub const SHOULD_REPLICATE: u32 = 0x80;

#[derive(Message)]
pub struct Create {
    #[prost(string, required, tag = "1")]
    pub path: String,
    #[prost(message, required, tag = "2")]
    pub masked: Permission,
    #[prost(string, required, tag = "3")]
    pub client_name: String,
    #[prost(uint32, required, tag = "4")]
    pub flags: u32,
    #[prost(bool, required, tag = "5")]
    pub create_parent: bool,
    #[prost(uint32, required, tag = "6")]
    pub replication: u32,
    #[prost(uint64, required, tag = "7")]
    pub block_size: u64,
    #[prost(int32, repeated, packed = "false", tag = "8")]
    pub crypto_protocol_versions: Vec<i32>,
    /// Used instead of `masked` under a default ACL.
    #[prost(message, required, tag = "9")]
    pub unmasked: Permission,
    #[prost(string, optional, tag = "10")]
    pub ec_policy: Option<String>,
}

#[derive(Message)]
pub struct Append {
    #[prost(string, required, tag = "1")]
    pub path: String,
    #[prost(string, required, tag = "2")]
    pub client_name: String,
    #[prost(uint32, required, tag = "3")]
    pub flags: u32,
}

#[derive(Message)]
pub struct Appended {
    /// The last block, unless it is full or the file is empty.
    #[prost(message, optional, tag = "1")]
    pub block: Option<LocatedBlock>,
    #[prost(message, optional, tag = "2")]
    pub status: Option<HdfsFileStatus>,
}

#[derive(Clone, Message)]
pub struct AddBlock {
    #[prost(string, required, tag = "1")]
    pub path: String,
    #[prost(string, required, tag = "2")]
    pub client_name: String,
    #[prost(message, optional, tag = "3")]
    pub previous: Option<ExtendedBlock>,
    #[prost(message, repeated, tag = "4")]
    pub excluded: Vec<DatanodeInfo>,
    #[prost(uint64, required, tag = "5")]
    pub file_id: u64,
}

/// The reply to `addBlock`, `getAdditionalDatanode` and `updateBlockForPipeline`.
#[derive(Message)]
pub struct BlockReply {
    #[prost(message, required, tag = "1")]
    pub block: LocatedBlock,
}

#[derive(Message)]
pub struct AbandonBlock {
    #[prost(message, required, tag = "1")]
    pub block: ExtendedBlock,
    #[prost(string, required, tag = "2")]
    pub path: String,
    #[prost(string, required, tag = "3")]
    pub client_name: String,
    #[prost(uint64, required, tag = "4")]
    pub file_id: u64,
}

#[derive(Message)]
pub struct GetAdditionalDatanode {
    #[prost(string, required, tag = "1")]
    pub path: String,
    #[prost(message, required, tag = "2")]
    pub block: ExtendedBlock,
    #[prost(message, repeated, tag = "3")]
    pub existing: Vec<DatanodeInfo>,
    #[prost(message, repeated, tag = "4")]
    pub excluded: Vec<DatanodeInfo>,
    #[prost(uint32, required, tag = "5")]
    pub count: u32,
    #[prost(string, required, tag = "6")]
    pub client_name: String,
    #[prost(string, repeated, tag = "7")]
    pub existing_storage_ids: Vec<String>,
    #[prost(uint64, required, tag = "8")]
    pub file_id: u64,
}

#[derive(Message)]
pub struct UpdateBlockForPipeline {
    #[prost(message, required, tag = "1")]
    pub block: ExtendedBlock,
    #[prost(string, required, tag = "2")]
    pub client_name: String,
}

#[derive(Message)]
pub struct UpdatePipeline {
    #[prost(string, required, tag = "1")]
    pub client_name: String,
    #[prost(message, required, tag = "2")]
    pub old_block: ExtendedBlock,
    #[prost(message, required, tag = "3")]
    pub new_block: ExtendedBlock,
    #[prost(message, repeated, tag = "4")]
    pub nodes: Vec<DatanodeId>,
    #[prost(string, repeated, tag = "5")]
    pub storage_ids: Vec<String>,
}

#[derive(Message)]
pub struct Fsync {
    #[prost(string, required, tag = "1")]
    pub path: String,
    #[prost(string, required, tag = "2")]
    pub client_name: String,
    #[prost(sint64, optional, tag = "3")]
    pub last_block_length: Option<i64>,
    #[prost(uint64, required, tag = "4")]
    pub file_id: u64,
}

#[derive(Message)]
pub struct Complete {
    #[prost(string, required, tag = "1")]
    pub path: String,
    #[prost(string, required, tag = "2")]
    pub client_name: String,
    #[prost(message, optional, tag = "3")]
    pub last: Option<ExtendedBlock>,
    #[prost(uint64, required, tag = "4")]
    pub file_id: u64,
}

#[derive(Message)]
pub struct RecoverLease {
    #[prost(string, required, tag = "1")]
    pub path: String,
    #[prost(string, required, tag = "2")]
    pub client_name: String,
}
