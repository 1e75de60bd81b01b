//! Extended attributes: `user.*` from HDFS, ACLs, and read-only facts under `hdfs.*`.

use std::ffi::OsStr;

use super::tree::Life;
use super::{Caller, Error, Filesystem, NodeId, Result, acl};
use crate::hdfs::{FileKind, XattrMode};

const NOT_STORED: Error = Error::Unsupported("HDFS stores user.* attributes and ACLs only");

enum Name<'a> {
    User(&'a str),
    Acl { default: bool },
    Fact(&'a str),
}

fn classify(name: &OsStr) -> Result<Name<'_>> {
    match name.to_str().ok_or(Error::NotUtf8)? {
        acl::ACCESS => Ok(Name::Acl { default: false }),
        acl::DEFAULT => Ok(Name::Acl { default: true }),
        name if name.starts_with("user.") => Ok(Name::User(name)),
        // "Not supported" for security.* also stops `ls` from asking about the next file.
        name => name.strip_prefix("hdfs.").map(Name::Fact).ok_or(NOT_STORED),
    }
}

impl Filesystem {
    pub async fn getxattr(&self, caller: &Caller, id: NodeId, name: &OsStr) -> Result<Vec<u8>> {
        let outcome = match classify(name)? {
            Name::Fact(fact) => self.fact(caller, id, fact).await,
            Name::Acl { .. } if !self.tree.lock().get(id)?.status.has_acl => {
                Err(Error::NoAttribute)
            }
            _ if !self.has_stored_xattrs(id)? => Err(Error::NoAttribute),
            Name::Acl { default } => {
                let _contents = self.hold_contents(id).await;
                self.get_acl(&self.client(caller).await?, id, default).await
            }
            Name::User(name) => {
                let _contents = self.hold_contents(id).await;
                let client = self.client(caller).await?;
                client
                    .get_xattr(&self.address(id)?, name)
                    .await
                    .map_err(Error::from)
            }
        };
        self.stale_if_missing(id, outcome)
    }

    /// The facts are left out, so that `cp -a` and `rsync -X` do not try to copy them.
    pub async fn listxattr(&self, caller: &Caller, id: NodeId) -> Result<Vec<String>> {
        if !self.has_stored_xattrs(id)? {
            return Ok(Vec::new());
        }
        let client = self.client(caller).await?;
        let _contents = self.hold_contents(id).await;
        let listed = client
            .list_xattrs(&self.address(id)?)
            .await
            .map_err(Error::from);
        let mut names = match self.stale_if_missing(id, listed) {
            // Linux lets anyone list; HDFS only those who may read.
            Err(error) if error.is(crate::hdfs::ErrorKind::AccessDenied) => Vec::new(),
            listed => listed?,
        };
        names.retain(|name| name.starts_with("user.") && !name.contains('\0'));
        let entries = self.acl(&client, id).await?;
        for (name, default) in [(acl::ACCESS, false), (acl::DEFAULT, true)] {
            if entries.iter().any(|entry| entry.default == default) {
                names.push(name.to_owned());
            }
        }
        Ok(names)
    }

    /// Sets the attribute, or removes it if there is no value.
    pub async fn setxattr(
        &self,
        caller: &Caller,
        id: NodeId,
        name: &OsStr,
        value: Option<(&[u8], XattrMode)>,
    ) -> Result<()> {
        self.ensure_writable(id)?;
        let name = classify(name)?;
        if !self.has_stored_xattrs(id)? {
            return Err(Error::Unsupported(
                "links and unlinked files take no attributes",
            ));
        }
        let client = &self.client(caller).await?;
        let _contents = self.hold_contents(id).await;
        let outcome = match (name, value) {
            (Name::Fact(_), _) => Err(Error::NotPermitted("hdfs.* attributes are read-only")),
            (Name::Acl { default }, Some((value, _))) => {
                self.set_acl(client, id, default, value).await
            }
            (Name::Acl { default }, None) => self.remove_acl(client, id, default).await,
            (Name::User(name), value) => {
                let call = |address: String| async move {
                    match value {
                        Some((value, mode)) => client.set_xattr(&address, name, value, mode).await,
                        None => client.remove_xattr(&address, name).await,
                    }
                };
                self.change_metadata(id, call, |_| {}).await
            }
        };
        self.stale_if_missing(id, outcome)
    }

    fn has_stored_xattrs(&self, id: NodeId) -> Result<bool> {
        let tree = self.tree.lock();
        let node = tree.get(id)?;
        Ok(matches!(node.life, Life::Linked | Life::Hidden)
            && node.kind != FileKind::Symlink
            && !node.is_snapshot_list())
    }

    async fn fact(&self, caller: &Caller, id: NodeId, fact: &str) -> Result<Vec<u8>> {
        self.getattr(caller, id, true).await?;
        let status = self.status(id)?;
        let is_file = status.kind == FileKind::File;
        let value = match fact {
            "replication" if is_file => Some(status.replication.to_string()),
            "block_size" if is_file => Some(status.block_size.to_string()),
            "ec_policy" => status.ec_policy.map(|policy| policy.to_string()),
            _ => None,
        };
        value.map(String::into_bytes).ok_or(Error::NoAttribute)
    }
}
