//! POSIX ACLs, which the kernel passes as extended attributes, kept as HDFS ACLs.
//!
//! The attribute is a version, then entries of a tag, permissions and an id, little-endian.

use std::sync::Arc;

use super::owners::NOBODY;
use super::tree::Node;
use super::{Error, Filesystem, NodeId, Result};
use crate::hdfs::{AclEntry, AclKind, Client};

pub const ACCESS: &str = "system.posix_acl_access";
pub const DEFAULT: &str = "system.posix_acl_default";

const VERSION: u32 = 2;
const NO_ID: u32 = u32::MAX;
/// Each tag with its kind and whether it names someone, in the order that the kernel demands.
const TAGS: [(u16, AclKind, bool); 6] = [
    (0x01, AclKind::User, false),
    (0x02, AclKind::User, true),
    (0x04, AclKind::Group, false),
    (0x08, AclKind::Group, true),
    (0x10, AclKind::Mask, false),
    (0x20, AclKind::Other, false),
];
const MALFORMED: Error = Error::Invalid("the ACL is malformed, or names a number that has no name");
const AMBIGUOUS: Error =
    Error::Invalid("the ACL has several names unknown here; edit it with hdfs dfs -setfacl");

/// Adds the access entries that HDFS keeps in the mode, if there are any others.
pub fn complete(mut entries: Vec<AclEntry>, mode: u16) -> Vec<AclEntry> {
    if entries.iter().any(|entry| !entry.default) {
        entries.extend(from_mode(mode, AclKind::Mask));
    }
    entries
}

/// The three entries of a mode; its middle bits are the group's, or the mask if there is one.
pub fn from_mode(mode: u16, middle: AclKind) -> [AclEntry; 3] {
    [(AclKind::User, 6), (middle, 3), (AclKind::Other, 0)].map(|(kind, shift)| AclEntry {
        default: false,
        kind,
        name: None,
        rwx: (mode >> shift) as u8 & 0o7,
    })
}

impl Filesystem {
    /// The node's whole ACL. For a node without one, HDFS is not asked.
    pub(super) async fn acl(&self, client: &Client, id: NodeId) -> Result<Vec<AclEntry>> {
        let status = self.status(id)?;
        if !status.has_acl {
            return Ok(Vec::new());
        }
        Ok(complete(
            client.get_acl(&self.address(id)?).await?,
            status.mode,
        ))
    }

    pub(super) async fn get_acl(
        &self,
        client: &Client,
        id: NodeId,
        default: bool,
    ) -> Result<Vec<u8>> {
        let mut rows = Vec::new();
        for entry in self
            .acl(client, id)
            .await?
            .into_iter()
            .filter(|it| it.default == default)
        {
            let id = self.shown_id(&entry).await;
            let tag = TAGS
                .iter()
                .find(|&&(_, kind, named)| kind == entry.kind && named == entry.name.is_some());
            rows.push((tag.ok_or(MALFORMED)?.0, id, u16::from(entry.rwx)));
        }
        if rows.is_empty() {
            return Err(Error::NoAttribute);
        }
        rows.sort_unstable();
        let mut value = VERSION.to_le_bytes().to_vec();
        for (tag, id, rwx) in rows {
            value.extend(
                [
                    &tag.to_le_bytes()[..],
                    &rwx.to_le_bytes(),
                    &id.to_le_bytes(),
                ]
                .concat(),
            );
        }
        Ok(value)
    }

    pub(super) async fn set_acl(
        &self,
        client: &Client,
        id: NodeId,
        default: bool,
        value: &[u8],
    ) -> Result<()> {
        let mut entries = self.decode_acl(default, value).await?;
        if entries.is_empty() {
            return self.remove_acl(client, id, default).await;
        }
        let status = self.status(id)?;
        if let ([user, group, other], false, false) = (&entries[..], default, status.has_acl) {
            // `cp -a` sets modes this way, also on clusters that have ACLs switched off.
            let mode = u16::from(user.rwx) << 6 | u16::from(group.rwx) << 3 | u16::from(other.rwx);
            return self.chmod(client, id, status.mode & 0o1000 | mode).await;
        }
        self.keep_unknown_names(client, id, &mut entries).await?;
        self.replace_acl(client, id, &entries).await
    }

    /// A name with no account here was shown as nobody, and must not be stored as that.
    async fn keep_unknown_names(
        &self,
        client: &Client,
        id: NodeId,
        entries: &mut [AclEntry],
    ) -> Result<()> {
        for entry in entries {
            if self.shown_id(entry).await != NOBODY {
                continue;
            }
            let mut meant = Vec::new();
            for stored in self.acl(client, id).await? {
                if (stored.default, stored.kind) == (entry.default, entry.kind)
                    && self.shown_id(&stored).await == NOBODY
                {
                    meant.push(stored.name);
                }
            }
            match &meant[..] {
                [] => {}
                [name] => entry.name.clone_from(name),
                _ => return Err(AMBIGUOUS),
            }
        }
        Ok(())
    }

    async fn shown_id(&self, entry: &AclEntry) -> u32 {
        match (entry.name.as_deref().map(Arc::from), entry.kind) {
            (Some(name), AclKind::User) => self.owners.uid(&name).await,
            (Some(name), _) => self.owners.gid(&name).await,
            (None, _) => NO_ID,
        }
    }

    pub(super) async fn remove_acl(
        &self,
        client: &Client,
        id: NodeId,
        default: bool,
    ) -> Result<()> {
        if !self
            .acl(client, id)
            .await?
            .iter()
            .any(|entry| entry.default == default)
        {
            return Ok(());
        }
        if !default {
            return self
                .replace_acl(
                    client,
                    id,
                    &from_mode(self.status(id)?.mode, AclKind::Group),
                )
                .await;
        }
        let call = |address: String| async move { client.remove_default_acl(&address).await };
        self.change_metadata(id, call, Node::expire).await?;
        self.fetch(client, id).await.map(drop)
    }

    /// Replaces the access or the default entries; HDFS keeps those of the other sort.
    async fn replace_acl(&self, client: &Client, id: NodeId, entries: &[AclEntry]) -> Result<()> {
        let call = |address: String| async move { client.set_acl(&address, entries).await };
        self.change_metadata(id, call, Node::expire).await?;
        self.expire_in_kernel(id);
        self.fetch(client, id).await.map(drop)
    }

    async fn decode_acl(&self, default: bool, value: &[u8]) -> Result<Vec<AclEntry>> {
        let Some(rows) = value.strip_prefix(&VERSION.to_le_bytes()) else {
            return if value.is_empty() {
                Ok(Vec::new())
            } else {
                Err(MALFORMED)
            };
        };
        let (rows, []) = rows.as_chunks::<8>() else {
            return Err(MALFORMED);
        };
        let mut entries = Vec::new();
        for &[tag_low, tag_high, rwx, _, id @ ..] in rows {
            let tag = u16::from_le_bytes([tag_low, tag_high]);
            let &(_, kind, named) = TAGS.iter().find(|it| it.0 == tag).ok_or(MALFORMED)?;
            let id = u32::from_le_bytes(id);
            let name = match (named, kind) {
                (false, _) => None,
                (true, AclKind::User) => Some(self.owners.user_name(id).await.ok_or(MALFORMED)?),
                (true, _) => Some(self.owners.group_name(id).await.ok_or(MALFORMED)?),
            };
            entries.push(AclEntry {
                default,
                kind,
                name,
                rwx: rwx & 0o7,
            });
        }
        Ok(entries)
    }
}
