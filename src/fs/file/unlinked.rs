//! Files that lose their name while they are open. HDFS would delete their blocks within seconds.

use std::sync::Arc;

use super::{Backing, Contents};
use crate::fs::names::Hidden;
use crate::fs::tree::{Life, Node};
use crate::fs::{Caller, EditKind, Error, Filesystem, Result, Spot};
use crate::hdfs::Client;

/// Up to this size a local copy is made, which leaves nothing in HDFS to clean up.
const SMALL: u64 = 4 << 20;

impl Filesystem {
    pub(in crate::fs) async fn keep_small_copy(&self, contents: &mut Contents) -> bool {
        let whole = matches!(&contents.backing, Backing::Staged(staged) if staged.copy.from() == 0);
        let small = self.length(contents).is_ok_and(|length| length <= SMALL);
        (whole || small) && self.copy_whole(contents).await.is_ok()
    }

    /// For a file that a rename replaces. Hiding it first would leave the name empty for a moment.
    pub(in crate::fs) async fn keep_copy(&self, contents: &mut Contents) -> bool {
        let outcome = self.copy_whole(contents).await;
        if let Err(error) = &outcome {
            let path = self.describe(contents.file.node);
            tracing::warn!(
                "programs that have the replaced {path:?} open will get ESTALE: {error}"
            );
        }
        outcome.is_ok()
    }

    async fn copy_whole(&self, contents: &mut Contents) -> Result<()> {
        let (id, author) = (
            contents.file.node,
            contents.author.clone().ok_or(Error::BadHandle)?,
        );
        let staged = self.begin_staging(contents, &author).await?;
        self.download(id, staged, &author, u64::MAX).await
    }

    /// Gives the file a hidden name until its last descriptor is closed.
    pub(in crate::fs) async fn hide(
        self: &Arc<Self>,
        caller: &Caller,
        client: &Client,
        spot: &Spot,
        contents: &mut Contents,
    ) -> Result<()> {
        let id = contents.file.node;
        // Should the last descriptor close meanwhile, dropping this removes the file.
        let claim = self.claim_file(&contents.file, false);
        let hidden = Spot::new(spot.directory, Hidden::Unlinked.new_name());
        let temporary = self.reserve_temporary(caller, client, &hidden)?;
        let call = self.own_call(spot, &[EditKind::Unlink]);
        client
            .rename(&self.address_of(spot)?, &temporary.address, false)
            .await?;
        {
            let mut tree = self.tree.lock();
            tree.attach(id, &hidden);
            tree.edit(id, |node| node.life = Life::Hidden);
            tree.edit(spot.directory, Node::expire);
        }
        contents.hidden = Some(temporary);
        call.confirm();
        drop(claim);
        Ok(())
    }

    pub(super) async fn remove_hidden(&self, contents: &mut Contents) {
        let Some(mut temporary) = contents.hidden.take() else {
            return;
        };
        let id = contents.file.node;
        // It moves up when its directory is removed.
        let spot = self.tree.lock().get(id).map(|node| node.spot.clone());
        if let Ok(address) = spot.and_then(|spot| self.address_of(&spot)) {
            temporary.address = address;
        }
        temporary.remove().await;
        self.tree.lock().bury(id, Life::Gone);
    }
}
