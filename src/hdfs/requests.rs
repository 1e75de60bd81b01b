//! The messages of the namespace calls. Calls of the same shape share one.

use prost::Message;

use super::proto::{HdfsFileStatus, Permission};

#[derive(Message)]
pub struct LocatedFileInfo {
    #[prost(string, required, tag = "1")]
    pub src: String,
    #[prost(bool, tag = "2")]
    pub need_block_token: bool,
}

#[derive(Message)]
pub struct BlockLocations {
    #[prost(string, required, tag = "1")]
    pub src: String,
    #[prost(uint64, required, tag = "2")]
    pub offset: u64,
    #[prost(uint64, required, tag = "3")]
    pub length: u64,
}

/// Any reply that is a single message.
pub struct Wrapped<T>(pub Option<T>);

impl<T> Default for Wrapped<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Message + Default> Message for Wrapped<T> {
    fn encode_raw(&self, out: &mut impl bytes::BufMut) {
        if let Some(inner) = &self.0 {
            prost::encoding::message::encode(1, inner, out);
        }
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: prost::encoding::WireType,
        input: &mut impl bytes::Buf,
        context: prost::encoding::DecodeContext,
    ) -> Result<(), prost::DecodeError> {
        use prost::encoding::{message, skip_field};
        match tag {
            1 => message::merge(wire_type, self.0.get_or_insert_default(), input, context),
            _ => skip_field(wire_type, tag, input, context),
        }
    }

    fn encoded_len(&self) -> usize {
        let length = |inner| prost::encoding::message::encoded_len(1, inner);
        self.0.as_ref().map_or(0, length)
    }

    fn clear(&mut self) {
        self.0 = None;
    }
}

#[derive(Message)]
pub struct GetListing {
    #[prost(string, required, tag = "1")]
    pub src: String,
    #[prost(string, required, tag = "2")]
    pub start_after: String,
    #[prost(bool, required, tag = "3")]
    pub need_location: bool,
}

#[derive(Message)]
pub struct Page {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<HdfsFileStatus>,
    #[prost(uint32, required, tag = "2")]
    pub remaining: u32,
}

#[derive(Message)]
pub struct Mkdirs {
    #[prost(string, required, tag = "1")]
    pub src: String,
    #[prost(message, required, tag = "2")]
    pub masked: Permission,
    #[prost(bool, required, tag = "3")]
    pub create_parent: bool,
    #[prost(message, required, tag = "4")]
    pub unmasked: Permission,
}

/// `delete` and `checkAccess`.
#[derive(Message)]
pub struct PathAndNumber {
    #[prost(string, required, tag = "1")]
    pub src: String,
    #[prost(uint32, required, tag = "2")]
    pub number: u32,
}

/// `concat` and `setStoragePolicy`.
#[derive(Message)]
pub struct PathAndNames {
    #[prost(string, required, tag = "1")]
    pub src: String,
    #[prost(string, repeated, tag = "2")]
    pub names: Vec<String>,
}

#[derive(Message)]
pub struct Rename {
    #[prost(string, required, tag = "1")]
    pub src: String,
    #[prost(string, required, tag = "2")]
    pub dst: String,
    #[prost(bool, required, tag = "3")]
    pub overwrite: bool,
}

#[derive(Message)]
pub struct Truncate {
    #[prost(string, required, tag = "1")]
    pub src: String,
    #[prost(uint64, required, tag = "2")]
    pub length: u64,
    #[prost(string, required, tag = "3")]
    pub holder: String,
}

#[derive(Message)]
pub struct SetPermission {
    #[prost(string, required, tag = "1")]
    pub src: String,
    #[prost(message, required, tag = "2")]
    pub permission: Permission,
}

#[derive(Message)]
pub struct SetOwner {
    #[prost(string, required, tag = "1")]
    pub src: String,
    #[prost(string, optional, tag = "2")]
    pub owner: Option<String>,
    #[prost(string, optional, tag = "3")]
    pub group: Option<String>,
}

#[derive(Message)]
pub struct SetTimes {
    #[prost(string, required, tag = "1")]
    pub src: String,
    #[prost(int64, required, tag = "2")]
    pub mtime: i64,
    #[prost(int64, required, tag = "3")]
    pub atime: i64,
}

#[derive(Message)]
pub struct StoragePolicies {
    #[prost(message, repeated, tag = "1")]
    pub policies: Vec<Named>,
}

/// A storage policy and its name, or an encryption zone and its path.
#[derive(Message)]
pub struct Named {
    #[prost(uint64, required, tag = "1")]
    pub id: u64,
    #[prost(string, required, tag = "2")]
    pub name: String,
}

#[derive(Message)]
pub struct QuotaUsage {
    #[prost(uint64, required, tag = "1")]
    pub names: u64,
    #[prost(int64, required, tag = "2")]
    pub name_limit: i64,
    #[prost(uint64, required, tag = "3")]
    pub space: u64,
    #[prost(int64, required, tag = "4")]
    pub space_limit: i64,
}
