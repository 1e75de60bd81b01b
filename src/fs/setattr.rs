//! chmod, chown, utimens and truncate.

use std::sync::Arc;

use super::file::Contents;
use super::tree::{Life, Node};
use super::{Attributes, Caller, EditKind, Error, Filesystem, HandleId, NodeId, Result};
use crate::hdfs::{self, Client};

#[derive(Default)]
pub struct Update {
    pub mode: Option<u16>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub length: Option<u64>,
    pub mtime_ms: Option<i64>,
    pub atime_ms: Option<i64>,
    /// The descriptor through which the file is truncated.
    pub handle: Option<HandleId>,
}

impl Filesystem {
    pub async fn setattr(
        self: &Arc<Self>,
        caller: &Caller,
        id: NodeId,
        update: Update,
    ) -> Result<Attributes> {
        self.ensure_writable(id)?;
        let client = self.client(caller).await?;
        let outcome = async {
            if let Some(length) = update.length {
                self.truncate(caller, &client, id, update.handle, length)
                    .await?;
            }
            let mut contents = self.hold_contents(id).await;
            if update.uid.is_some() || update.gid.is_some() {
                self.chown(&client, id, update.uid, update.gid).await?;
            }
            // The kernel adds "now" to a truncation, which has set that time already.
            if update.length.is_none() && (update.mtime_ms.is_some() || update.atime_ms.is_some()) {
                self.utimens(
                    &client,
                    id,
                    contents.as_mut(),
                    update.mtime_ms,
                    update.atime_ms,
                )
                .await?;
            }
            if let Some(mode) = update.mode {
                self.chmod(&client, id, mode & 0o1777).await?;
            }
            Ok(())
        };
        self.stale_if_missing(id, outcome.await)?;
        self.getattr(caller, id, true).await
    }

    /// Makes one call that changes the node's metadata, and the same change in the cache.
    pub(super) async fn change_metadata<F: Future<Output = hdfs::Result<()>>>(
        &self,
        id: NodeId,
        call: impl FnOnce(String) -> F,
        change: impl FnOnce(&mut Node),
    ) -> Result<()> {
        let own = self.own_call_on(id, &[EditKind::Metadata]);
        if self.tree.lock().get(id)?.life != Life::LocalOnly {
            call(self.address(id).map_err(|_| Error::Stale)?).await?;
        }
        self.tree.lock().edit(id, |node| {
            node.changed = super::Moment::now();
            change(node);
        });
        own.confirm();
        Ok(())
    }

    pub(super) async fn chmod(&self, client: &Client, id: NodeId, mode: u16) -> Result<()> {
        let loans = self.loans(id)?;
        let _turn = loans.turn.lock().await;
        let call = |address: String| async move { client.set_mode(&address, mode).await };
        self.change_metadata(id, call, |node| node.status.mode = mode)
            .await
    }

    async fn chown(
        &self,
        client: &Client,
        id: NodeId,
        uid: Option<u32>,
        gid: Option<u32>,
    ) -> Result<()> {
        // A number that is shown already may stand for any unknown name, and changes nothing.
        let (uid, gid) = {
            let tree = self.tree.lock();
            let node = tree.get(id)?;
            (
                uid.filter(|&uid| uid != node.uid),
                gid.filter(|&gid| gid != node.gid),
            )
        };
        let nameless = || Error::Invalid("HDFS knows owners by name, and this number has none");
        let mut status = self.status(id)?;
        let (mut owner, mut group) = (None, None);
        if let Some(uid) = uid {
            status.owner = owner
                .insert(self.owners.user_name(uid).await.ok_or_else(nameless)?)
                .as_str()
                .into();
        }
        if let Some(gid) = gid {
            status.group = group
                .insert(self.owners.group_name(gid).await.ok_or_else(nameless)?)
                .as_str()
                .into();
        }
        if owner.is_none() && group.is_none() {
            return Ok(());
        }
        let found = self.owners.resolve(status).await;
        let call = |address: String| async move {
            client
                .set_owner(&address, owner.as_deref(), group.as_deref())
                .await
        };
        self.change_metadata(id, call, |node| {
            (node.status.owner, node.status.group) = (found.status.owner, found.status.group);
            (node.uid, node.gid) = (found.uid, found.gid);
        })
        .await
    }

    async fn utimens(
        &self,
        client: &Client,
        id: NodeId,
        contents: Option<&mut Contents>,
        mtime_ms: Option<i64>,
        atime_ms: Option<i64>,
    ) -> Result<()> {
        // To HDFS a negative time means "unchanged", so the earliest that it stores is 1970.
        let (mtime_ms, atime_ms) = (mtime_ms.map(|ms| ms.max(0)), atime_ms.map(|ms| ms.max(0)));
        // Unpublished changes take their time with them; HDFS's must stay, to show a conflict.
        let unpublished = contents.as_ref().is_some_and(|it| it.is_unpublished());
        let stored_mtime = mtime_ms.filter(|_| !unpublished);
        if stored_mtime.is_some() || atime_ms.is_some() {
            self.set_times(client, id, stored_mtime, atime_ms).await?;
        }
        if let (Some(contents), Some(mtime_ms)) = (contents, mtime_ms) {
            contents.keep_mtime(mtime_ms);
        }
        Ok(())
    }

    pub(super) async fn set_times(
        &self,
        client: &Client,
        id: NodeId,
        mtime_ms: Option<i64>,
        atime_ms: Option<i64>,
    ) -> Result<()> {
        let attempt = || {
            let call = move |address: String| async move {
                client.set_times(&address, mtime_ms, atime_ms).await
            };
            self.change_metadata(id, call, move |node| {
                node.status.mtime_ms = mtime_ms.unwrap_or(node.status.mtime_ms);
                node.status.atime_ms = atime_ms.unwrap_or(node.status.atime_ms);
            })
        };
        self.as_owner(client, id, attempt).await
    }
}
