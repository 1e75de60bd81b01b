//! Puts staged changes into HDFS in one step, so that other clients see all of them or none.

use super::stage::{Staged, TRANSFER, same_contents};
use super::{Author, Backing, Contents};
use crate::fs::names::{self, Hidden};
use crate::fs::staging::LocalCopy;
use crate::fs::tree::Life;
use crate::fs::{EditKind, Error, Filesystem, NodeId, Result, Spot};
use crate::hdfs::{Client, CreateOptions, Durability, ErrorKind, FileStatus, FileWriter};

/// One attempt to publish a file.
struct Publication<'a> {
    fs: &'a Filesystem,
    id: NodeId,
    spot: Spot,
    author: &'a Author,
    /// The file in HDFS as it is now.
    current: FileStatus,
}

impl Filesystem {
    /// On failure the changes stay staged, for the next attempt.
    pub(in crate::fs) async fn publish(&self, contents: &mut Contents) -> Result<()> {
        let id = contents.file.node;
        let (life, spot) = self
            .tree
            .lock()
            .get(id)
            .map(|node| (node.life, node.spot.clone()))?;
        if !contents.is_unpublished() || matches!(life, Life::Hidden | Life::LocalOnly) {
            return Ok(());
        }
        let author = contents.author.clone().ok_or(Error::BadHandle)?;
        let Backing::Staged(mut staged) = std::mem::take(&mut contents.backing) else {
            return Ok(());
        };
        let outcome = async {
            let current = self
                .ensure_unchanged(&author.client, &spot, &staged.base)
                .await?;
            Publication {
                fs: self,
                id,
                spot,
                author: &author,
                current,
            }
            .run(contents, &mut staged)
            .await
        };
        let outcome = outcome.await;
        contents.file.outdate_readers();
        let mut still_needed = true;
        if let Ok(base) = &outcome {
            // A file that was overwritten probably will be again. One that only grew goes back to
            // streaming, as each further tail would add a block to it.
            still_needed = base.file_id != staged.base.file_id;
            (staged.base, staged.changes) = (base.clone(), None);
        }
        if still_needed {
            contents.backing = Backing::Staged(staged);
        }
        outcome.map(drop)
    }

    /// Returns the status at `spot`, if that is still the closed file that was staged.
    async fn ensure_unchanged(
        &self,
        client: &Client,
        spot: &Spot,
        base: &FileStatus,
    ) -> Result<FileStatus> {
        let address = self.address_of(spot).map_err(|_| Error::Conflict)?;
        match tokio::try_join!(client.stat(&address), client.is_file_closed(&address))
            .map_err(Error::from)
        {
            Ok((status, true)) if same_contents(&status, base) => Ok(status),
            Err(error) if !error.is_missing() => Err(error),
            _ => Err(Error::Conflict),
        }
    }
}

impl Publication<'_> {
    /// Returns the status of the published file.
    async fn run(&self, contents: &Contents, staged: &mut Staged) -> Result<FileStatus> {
        if staged
            .changes
            .as_ref()
            .is_some_and(|changes| changes.from >= self.current.length)
        {
            match self.add_tail(contents, &staged.copy).await {
                Err(error) if error.is(ErrorKind::Unsupported) => {}
                outcome => return outcome,
            }
        }
        self.fs
            .download(self.id, staged, self.author, u64::MAX)
            .await?;
        let mtime_ms = contents
            .file
            .local()
            .map_or(self.current.mtime_ms, |local| local.mtime_ms);
        let status = self.replace(&staged.copy, mtime_ms).await?;
        contents.file.note_saved_mtime(true);
        Ok(status)
    }

    async fn add_tail(&self, contents: &Contents, copy: &LocalCopy) -> Result<FileStatus> {
        if copy.length() == self.current.length {
            return Ok(self.current.clone());
        }
        if !self.concatenate(copy).await? {
            // Where HDFS refuses that, others see the file grow, as with any append.
            let (mut writer, _) = self.fs.append(self.author, contents).await?;
            let sent = if writer.position() == self.current.length {
                upload(copy, self.current.length, &mut writer).await
            } else {
                Err(Error::Conflict)
            };
            if let Err(error) = sent {
                writer.abort().await;
                return Err(error);
            }
            self.fs.complete(contents, writer).await?;
        }
        contents.file.note_saved_mtime(false);
        self.fs.fetch(&self.author.client, self.id).await
    }

    /// Writes the tail to a hidden file and joins that on. Returns false where HDFS will not.
    async fn concatenate(&self, copy: &LocalCopy) -> Result<bool> {
        let (fs, client) = (self.fs, &self.author.client);
        // Concatenation takes no inode paths.
        let Some(path) = fs
            .path(self.id)
            .filter(|_| !self.current.encrypted && self.current.ec_policy.is_none())
        else {
            return Ok(false);
        };
        let hidden = Spot::new(self.spot.directory, Hidden::Replacement.new_name());
        let (temporary, mut writer) = match fs
            .create_temporary(&self.author.caller, client, &hidden, &self.layout())
            .await
        {
            Err(error) if error.is(ErrorKind::AccessDenied) => return Ok(false),
            outcome => outcome?,
        };
        let mut refused = false;
        let joining = async {
            self.match_storage_policy(&temporary.address).await?;
            upload(copy, self.current.length, &mut writer).await?;
            writer.close().await?;
            fs.ensure_unchanged(client, &self.spot, &self.current)
                .await?;
            // If the directory has moved, the hidden file is not at this path, and nothing happens.
            let source = names::join(path.rsplit_once('/').unwrap_or_default().0, &hidden.name);
            let call = fs.own_call(&self.spot, &[EditKind::Append, EditKind::Close]);
            let joined = client.concat(&path, &[&source]).await;
            refused = joined
                .as_ref()
                .is_err_and(|error| error.kind() != ErrorKind::Unreachable);
            joined?;
            fs.tree.lock().edit(self.id, |node| {
                node.status.length = copy.length();
                node.expire();
            });
            call.confirm();
            Ok(true)
        };
        let joined = joining.await;
        match temporary.conclude(joined).await {
            Err(_) if refused => Ok(false),
            outcome => outcome,
        }
    }

    /// Writes the whole file under a hidden name, and renames it over the old one.
    async fn replace(&self, copy: &LocalCopy, mtime_ms: i64) -> Result<FileStatus> {
        let (fs, client) = (self.fs, &self.author.client);
        let hidden = Spot::new(self.spot.directory, Hidden::Replacement.new_name());
        let (temporary, mut writer) = fs
            .create_temporary(&self.author.caller, client, &hidden, &self.layout())
            .await?;
        let replacing = async {
            let fresh = self.match_storage_policy(&temporary.address).await?;
            upload(copy, 0, &mut writer).await?;
            writer.close().await?;
            let atime_ms = Some(self.current.atime_ms).filter(|&ms| ms > 0);
            client
                .set_times(&temporary.address, Some(mtime_ms), atime_ms)
                .await?;
            let inherited = fs
                .inherit(client, self.id, &self.current, &temporary.address, &fresh)
                .await?;
            let latest = fs
                .ensure_unchanged(client, &self.spot, &self.current)
                .await?;
            if (FileStatus {
                atime_ms: self.current.atime_ms,
                ..latest
            }) != self.current
            {
                return Err(Error::Conflict);
            }
            let target = fs.address_of(&self.spot)?;
            let call = fs.own_call(&self.spot, &[EditKind::Rename]);
            fs.tree.lock().expect_replacement(self.id, fresh.file_id);
            let renamed = client.rename(&temporary.address, &target, true).await;
            renamed.inspect_err(|_| fs.tree.lock().cancel_replacement(fresh.file_id))?;
            let status = FileStatus {
                file_id: fresh.file_id,
                length: copy.length(),
                mtime_ms,
                ..inherited
            };
            let mut tree = fs.tree.lock();
            tree.complete_replacement(self.id, fresh.file_id);
            tree.edit(self.id, |node| node.status = status.clone());
            drop(tree);
            call.confirm();
            Ok(status)
        };
        let replaced = replacing.await;
        temporary.conclude(replaced).await
    }

    /// Private until it has the old file's permissions, and on disk before that is destroyed.
    fn layout(&self) -> CreateOptions {
        let striped = self.current.ec_policy.as_ref();
        CreateOptions {
            mode: 0o600,
            replication: striped.is_none().then_some(self.current.replication),
            block_size: Some(self.current.block_size),
            ec_policy: striped.map(|policy| policy.to_string()),
            replicated: striped.is_none(),
            sync_blocks: true,
            ..CreateOptions::default()
        }
    }

    /// Must come before any block is placed. Returns the new file's status.
    async fn match_storage_policy(&self, address: &str) -> Result<FileStatus> {
        let client = &self.author.client;
        let fresh = client.stat(address).await?;
        if fresh.storage_policy != self.current.storage_policy {
            let name = client
                .storage_policy_name(self.current.storage_policy)
                .await?;
            client.set_storage_policy(address, &name).await?;
        }
        Ok(fresh)
    }
}

async fn upload(copy: &LocalCopy, from: u64, writer: &mut FileWriter) -> Result<()> {
    for offset in (from..copy.length()).step_by(TRANSFER) {
        writer.write(&copy.read(offset, TRANSFER).await?).await?;
    }
    Ok(writer.flush(Durability::Disk).await?)
}
