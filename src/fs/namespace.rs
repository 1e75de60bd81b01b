//! Makes, removes and renames entries.

use std::ffi::OsStr;
use std::sync::Arc;

use super::tree::{Life, Node};
use super::{Caller, EditKind, Entry, Error, Filesystem, Moment, NodeId, Result, Spot, names};
use crate::hdfs::{Client, ErrorKind, FileKind, FileStatus};

impl Filesystem {
    /// The spot for a name that is about to change.
    pub(super) fn writable_spot(&self, parent: NodeId, name: &OsStr) -> Result<Spot> {
        self.ensure_writable(parent)?;
        self.usage.outdate();
        Ok(Spot::new(parent, names::to_stored(name)?))
    }

    /// The spot for a name that is about to lose its file.
    fn removable_spot(&self, parent: NodeId, name: &OsStr) -> Result<(Spot, Option<NodeId>)> {
        let spot = self.writable_spot(parent, name)?;
        if !self.options.protected.is_empty() {
            let path = self.path_of(&spot).ok_or(Error::Stale)?;
            let is_listed =
                |listed: &String| names::below(listed, &names::to_local(&path)) == Some("");
            if self.options.protected.iter().any(is_listed) {
                return Err(Error::Protected);
            }
        }
        let node = self.tree.lock().at(&spot);
        Ok((spot, node))
    }

    /// Takes in a file that we have just made. The caller owns a reference to its node.
    pub(super) async fn admit_own(&self, spot: &Spot, status: FileStatus) -> Result<NodeId> {
        let found = self.owners.resolve(status).await;
        let mut tree = self.tree.lock();
        tree.edit(spot.directory, Node::expire);
        tree.admit(spot, found, Moment::now()).ok_or(Error::Stale)
    }

    pub async fn mkdir(
        &self,
        caller: &Caller,
        parent: NodeId,
        name: &OsStr,
        mode: u16,
        umask: u16,
    ) -> Result<Entry> {
        let spot = self.writable_spot(parent, name)?;
        let client = self.client(caller).await?;
        let address = self.address_of(&spot)?;
        let call = self.own_call(&spot, &[EditKind::Create]);
        self.stale_if_missing(
            parent,
            client
                .mkdir(&address, mode, umask)
                .await
                .map_err(Error::from),
        )?;
        self.tree.lock().edit(parent, Node::expire);
        let id = self.discover(&client, &spot).await?;
        call.confirm();
        self.entry(&mut self.tree.lock(), id)
    }

    pub async fn unlink(
        self: &Arc<Self>,
        caller: &Caller,
        parent: NodeId,
        name: &OsStr,
    ) -> Result<()> {
        let (spot, node) = self.removable_spot(parent, name)?;
        let client = self.client(caller).await?;
        let mut contents = None;
        if let Some(node) = node {
            self.ensure_writable(node)?;
            contents = self.hold_contents(node).await;
            self.tree.lock().note_departure(node);
        }
        if self.options.use_trash
            && self
                .move_to_trash(&client, &spot, contents.as_mut())
                .await?
        {
            return Ok(());
        }
        let mut life = Life::Gone;
        if let Some(contents) = contents.as_mut().filter(|it| it.is_in_use()) {
            if !self.keep_small_copy(contents).await {
                return self.hide(caller, &client, &spot, contents).await;
            }
            life = Life::LocalOnly;
        }
        self.delete(&client, &spot, life).await
    }

    async fn delete(&self, client: &Client, spot: &Spot, life: Life) -> Result<()> {
        let node = self.tree.lock().at(spot);
        let call = self.own_call(spot, &[EditKind::Unlink]);
        let asked = Moment::now();
        let outcome = client.delete(&self.address_of(spot)?, false).await;
        let mut tree = self.tree.lock();
        match &outcome {
            Ok(()) => node.into_iter().for_each(|node| tree.bury(node, life)),
            Err(error) if error.kind() == ErrorKind::NotFound => tree.vacate(spot, asked),
            Err(_) => {}
        }
        tree.edit(spot.directory, Node::expire);
        drop(tree);
        outcome?;
        call.confirm();
        Ok(())
    }

    pub async fn rmdir(&self, caller: &Caller, parent: NodeId, name: &OsStr) -> Result<()> {
        let (spot, node) = self.removable_spot(parent, name)?;
        let client = self.client(caller).await?;
        // HDFS has one call for both, and would delete a file that has taken the name.
        if client.stat(&self.address_of(&spot)?).await?.kind != FileKind::Directory {
            return Err(Error::NotADirectory);
        }
        if let Some(node) = node {
            self.tree.lock().note_departure(node);
        }
        match self.delete(&client, &spot, Life::Gone).await {
            Err(error)
                if error.is(ErrorKind::NotEmpty) && self.evict_hidden(&client, &spot).await =>
            {
                self.delete(&client, &spot, Life::Gone).await
            }
            outcome => outcome,
        }
    }

    /// If the directory only seems empty, moves its hidden files up and returns true.
    async fn evict_hidden(&self, client: &Client, spot: &Spot) -> bool {
        let eviction = async {
            let address = self.address_of(spot)?;
            let entries = client.list(&address, "").await?.entries;
            if !entries.iter().all(|(name, _)| names::is_hidden(name)) {
                return Ok(false);
            }
            for (name, status) in entries {
                let above = Spot::new(spot.directory, name.as_str());
                client
                    .rename(
                        &names::join(&address, &name),
                        &self.address_of(&above)?,
                        false,
                    )
                    .await?;
                let mut tree = self.tree.lock();
                if let Some(node) = tree.by_file_id(status.file_id) {
                    tree.attach(node, &above);
                }
            }
            Result::Ok(true)
        };
        eviction.await.unwrap_or(false)
    }

    pub async fn rename(
        self: &Arc<Self>,
        caller: &Caller,
        (parent, name): (NodeId, &OsStr),
        (new_parent, new_name): (NodeId, &OsStr),
        replace: bool,
    ) -> Result<()> {
        let (from, node) = self.removable_spot(parent, name)?;
        let (to, victim) = self.removable_spot(new_parent, new_name)?;
        if from == to {
            return if replace { Ok(()) } else { Err(Error::Exists) };
        }
        let client = self.client(caller).await?;
        // A publication in progress ends first, under the old names.
        let mut _contents = None;
        if let Some(node) = node {
            self.ensure_writable(node)?;
            _contents = self.hold_contents(node).await;
        }
        let mut victim_contents = None;
        let mut victim_life = Life::Gone;
        if let Some(victim) = victim.filter(|_| replace) {
            victim_contents = self.hold_contents(victim).await;
        }
        if let Some(contents) = victim_contents.as_mut().filter(|it| it.is_in_use())
            && self.keep_copy(contents).await
        {
            victim_life = Life::LocalOnly;
        }
        [node, victim]
            .into_iter()
            .flatten()
            .for_each(|id| self.tree.lock().note_departure(id));

        let (source, target) = (self.address_of(&from)?, self.address_of(&to)?);
        let call = self.own_call(&from, &[EditKind::Rename]).also_at(&to);
        match client.rename(&source, &target, replace).await {
            Err(error)
                if error.kind() == ErrorKind::NotEmpty && self.evict_hidden(&client, &to).await =>
            {
                client.rename(&source, &target, replace).await?
            }
            outcome => outcome?,
        }
        {
            let mut tree = self.tree.lock();
            victim
                .into_iter()
                .for_each(|victim| tree.bury(victim, victim_life));
            tree.edit(parent, Node::expire);
            tree.edit(new_parent, Node::expire);
            match node.filter(|&node| tree.attach(node, &to)) {
                Some(node) => tree.edit(node, |node| node.named = Moment::now()),
                None => tree.expire_listing(new_parent),
            }
        }
        call.confirm();
        Ok(())
    }
}
