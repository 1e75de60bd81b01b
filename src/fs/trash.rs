//! Moves deleted files to where `hdfs dfs -rm` would.

use super::clock::now_ms;
use super::file::Contents;
use super::tree::{Life, Node};
use super::{EditKind, Error, Filesystem, Result, Spot, names};
use crate::hdfs::{Client, ErrorKind, FileKind};

/// Attempts at a name with the time in it.
const STAMPS: usize = 4;
/// Attempts at a numbered name, each of which costs a call, before the time is used.
const NUMBERS: usize = 100;

impl Filesystem {
    /// Returns false for a file that is in the trash already, and is to be deleted for good.
    pub(super) async fn move_to_trash(
        &self,
        client: &Client,
        spot: &Spot,
        mut contents: Option<&mut Contents>,
    ) -> Result<bool> {
        let path = self.path_of(spot).ok_or(Error::Stale)?;
        let trash = client.trash_root(&path).await?;
        if names::below(&trash, &path).is_some() {
            return Ok(false);
        }
        let (parent, name) = path.rsplit_once('/').unwrap_or_default();
        let folder = make_folder(client, &names::join(&trash, "Current"), parent).await?;
        if let Some(contents) = contents.as_deref_mut()
            && let Err(error) = self.publish(contents).await
        {
            tracing::warn!("{path:?} goes to the trash without its latest changes: {error}");
        }
        let source = self.address_of(spot)?;
        let call = self.own_call(spot, &[EditKind::Rename]);
        let numbers = if self.options.numbered_trash {
            NUMBERS
        } else {
            0
        };
        let mut target = names::join(&folder, name);
        for attempt in 1.. {
            let next = match client.rename(&source, &target, false).await {
                Ok(()) => break,
                Err(error) if !is_clash(error.kind()) || attempt > numbers + STAMPS => {
                    return Err(error.into());
                }
                Err(_) if attempt <= numbers => format!("{}.{attempt}", shortened(name)),
                Err(_) => stamped(name, attempt),
            };
            target = names::join(&folder, &next);
        }
        let mut tree = self.tree.lock();
        match tree.at(spot) {
            Some(node) if contents.is_some_and(|it| it.is_in_use()) => {
                tree.bury(node, Life::Hidden)
            }
            Some(node) => tree.detach(node),
            None => {}
        }
        tree.edit(spot.directory, Node::expire);
        drop(tree);
        call.confirm();
        Ok(true)
    }
}

fn is_clash(kind: ErrorKind) -> bool {
    matches!(
        kind,
        ErrorKind::AlreadyExists | ErrorKind::NotADirectory | ErrorKind::IsADirectory
    )
}

/// The name with the time after it, as Hadoop settles a clash.
fn stamped(name: &str, attempt: usize) -> String {
    format!("{}{}", shortened(name), now_ms() + attempt as i64)
}

/// Leaves room for a suffix.
fn shortened(name: &str) -> &str {
    let end = (0..=name.len().min(240)).rfind(|&end| name.is_char_boundary(end));
    &name[..end.unwrap_or(0)]
}

/// Makes `parent` again below `current`, going round files that were trashed earlier.
async fn make_folder(client: &Client, current: &str, parent: &str) -> Result<String> {
    let mut folder = format!("{current}{parent}");
    match client.mkdirs(&folder, 0o700).await {
        Err(error) if is_clash(error.kind()) => {}
        outcome => return Ok(outcome.map(|()| folder)?),
    }
    folder = current.to_owned();
    for name in parent.split('/').filter(|name| !name.is_empty()) {
        let status = client.stat(&names::join(&folder, name)).await;
        folder = match status {
            Ok(status) if status.kind != FileKind::Directory => {
                names::join(&folder, &stamped(name, 0))
            }
            _ => names::join(&folder, name),
        };
    }
    client.mkdirs(&folder, 0o700).await?;
    Ok(folder)
}
