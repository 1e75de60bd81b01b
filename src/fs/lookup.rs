//! Finds names, and decides who may use cached ones.

use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::time::Duration;

use futures_util::future::OptionFuture;
use lru::LruCache;
use parking_lot::Mutex;

use super::tree::{Found, Life, Origin};
use super::{Caller, Entry, Error, Filesystem, Moment, NodeId, ROOT, Result, Spot, Tree, names};
use crate::hdfs::{Client, ErrorKind};
use crate::metrics::Counter;

/// Group membership changes with no word in the edit log, so grants never last longer.
const GRANT_TIME: Duration = Duration::from_secs(1);
/// A directory with this many drops those that have run out.
const MOST_GRANTS: usize = 64;
/// An answer is asked for again this often when our own changes keep overtaking it.
const ATTEMPTS: usize = 3;

/// Threads that were lately told ESTALE because a path no longer leads to its node.
///
/// The kernel then looks the whole path up again, once. If it comes back with the same node,
/// the program reached it through a working directory or descriptor, and means that node.
pub struct Doubts(Mutex<LruCache<(u32, NodeId), Moment>>);

impl Default for Doubts {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(
            const { NonZeroUsize::new(4096).unwrap() },
        )))
    }
}

/// What HDFS has allowed a user in a directory.
#[derive(Clone, Copy)]
pub enum Right {
    Search,
    List,
}

impl Filesystem {
    pub async fn lookup(&self, caller: &Caller, parent: NodeId, name: &OsStr) -> Result<Entry> {
        let name = names::to_stored(name).map_err(|error| match error {
            Error::NameTooLong => error,
            _ => Error::NotFound,
        })?;
        if parent == ROOT && name == ".reserved" && self.options.root == "/" {
            return Err(Error::NotFound);
        }
        if let Some(entry) = self.cached_entry(caller, parent, &name) {
            Counter::CacheHits.add(1);
            return entry;
        }
        Counter::CacheMisses.add(1);
        let client = self.client(caller).await?;
        let spot = Spot::new(parent, name);
        let id = self.discover_by_path(caller, &client, &spot).await?;

        if self.tree.lock().get(id)?.growing {
            // The NameNode's length leaves out what has been flushed lately, but it will do.
            let _ = self.fetch(&client, id).await;
        }
        let mut tree = self.tree.lock();
        self.grant(&mut tree, caller, parent, Right::Search);
        self.entry(&mut tree, id)
    }

    /// Like `discover`, but calls a name missing only if the directory is still in its place.
    async fn discover_by_path(
        &self,
        caller: &Caller,
        client: &Client,
        spot: &Spot,
    ) -> Result<NodeId> {
        let parent = spot.directory;
        // Misses come in runs, as when files are created. Then the two questions go out together.
        let in_a_run = self
            .tree
            .lock()
            .get(parent)?
            .directory()
            .is_some_and(|it| it.last_lookup_missed);
        let early_check = OptionFuture::from(in_a_run.then(|| self.path_leads_to(client, parent)));
        let (found, early_check) = tokio::join!(self.discover(client, spot), early_check);
        let missed = matches!(found, Err(Error::NotFound));
        self.tree.lock().edit(parent, |node| {
            node.directory_mut().last_lookup_missed = missed
        });
        let in_place = match early_check {
            Some(in_place) => in_place,
            None => !missed || self.path_leads_to(client, parent).await,
        };
        if missed && !in_place {
            self.doubt(caller, parent)?;
        }
        found
    }

    fn cached_entry(&self, caller: &Caller, parent: NodeId, name: &str) -> Option<Result<Entry>> {
        let mut tree = self.tree.lock();
        let id = tree.child(parent, name)?;
        let node = tree.get(id).ok()?;
        let usable = !self.name_time(&tree, node).is_zero()
            && (node.is_written_here() || !self.attribute_time(&tree, node).is_zero())
            && self.is_granted(&tree, caller, parent, Right::Search);
        usable.then(|| {
            tree.hold(id);
            self.entry(&mut tree, id)
        })
    }

    /// Asks HDFS what is at `spot`. The caller owns a reference to the node returned.
    pub async fn discover(&self, client: &Client, spot: &Spot) -> Result<NodeId> {
        for _ in 0..ATTEMPTS {
            let asked = Moment::now();
            let Some(found) = self.find(client, spot).await? else {
                self.tree.lock().vacate(spot, asked);
                return Err(Error::NotFound);
            };
            if let Some(id) = self.tree.lock().admit(spot, found, asked) {
                return Ok(id);
            }
        }
        self.tree.lock().distrust_path(spot.directory);
        Err(Error::Stale)
    }

    async fn find(&self, client: &Client, spot: &Spot) -> Result<Option<Found>> {
        let address = self.address_of(spot)?;
        match client.stat(&address).await.map_err(Error::from) {
            Ok(status) if &*spot.name == names::SNAPSHOT_DIRECTORY && status.file_id == 0 => {
                // HDFS sends an empty status for this one.
                let mut status = self.status(spot.directory)?;
                (status.file_id, status.mode, status.has_acl) = (0, status.mode & 0o555, false);
                Ok(Some(self.owners.resolve(status).await))
            }
            Ok(status) => Ok(Some(self.owners.resolve(status).await)),
            Err(error) if error.is_missing() => self.find_view(client, &address).await,
            Err(error) => Err(error),
        }
    }

    /// Whether the directory is still where the tree has it. If another client has put a new
    /// one there, a name that is missing in the old one proves nothing.
    async fn path_leads_to(&self, client: &Client, directory: NodeId) -> bool {
        let file_id = match self.tree.lock().get(directory) {
            Ok(node) if node.origin == Origin::Live && node.life == Life::Linked => {
                node.status.file_id
            }
            _ => return true,
        };
        if directory == ROOT || !client.has_inode_paths() {
            return true;
        }
        let Some(path) = self.path(directory) else {
            return false;
        };
        client
            .stat(&path)
            .await
            .map_or(true, |status| status.file_id == file_id)
    }

    /// Fails with `Stale` unless the caller has just been told so about this node.
    pub(super) fn doubt(&self, caller: &Caller, id: NodeId) -> Result<()> {
        let key = (caller.pid, id);
        let told = self.doubts.0.lock().pop(&key);
        if told.is_some_and(|at| at.is_within(Duration::from_secs(60))) {
            return Ok(());
        }
        self.doubts.0.lock().put(key, Moment::now());
        self.tree.lock().distrust_path(id);
        Err(Error::Stale)
    }

    pub(super) fn grant(&self, tree: &mut Tree, caller: &Caller, directory: NodeId, right: Right) {
        if !self.options.shared {
            return;
        }
        tree.edit(directory, |node| {
            let grants = &mut node.directory_mut().grants;
            if grants.len() >= MOST_GRANTS {
                grants.retain(|_, grant| grant.search.is_within(GRANT_TIME));
            }
            let grant = grants.entry(caller.uid).or_default();
            grant.search = Moment::now();
            if let Right::List = right {
                grant.list = grant.search;
            }
        });
    }

    fn is_granted(&self, tree: &Tree, caller: &Caller, directory: NodeId, right: Right) -> bool {
        if !self.options.shared {
            return true;
        }
        let directory = tree.get(directory).ok().and_then(|node| node.directory());
        directory
            .and_then(|it| it.grants.get(&caller.uid))
            .is_some_and(|grant| {
                match right {
                    Right::Search => grant.search,
                    Right::List => grant.list,
                }
                .is_within(GRANT_TIME)
            })
    }

    /// Fails unless HDFS lets the caller see the names in the directory.
    pub async fn ensure_may_list(&self, caller: &Caller, directory: NodeId) -> Result<()> {
        if !self.is_granted(&self.tree.lock(), caller, directory, Right::List) {
            let client = self.client(caller).await?;
            let outcome = client.check_access(&self.address(directory)?, 0o5).await;
            if outcome
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::AccessDenied)
            {
                self.tree.lock().edit(directory, |node| {
                    node.directory_mut().grants.remove(&caller.uid);
                });
            }
            outcome?;
            self.grant(&mut self.tree.lock(), caller, directory, Right::List);
        }
        Ok(())
    }

    /// The last word of HDFS, for a directory that it no longer has.
    pub fn was_allowed_to_list(&self, caller: &Caller, directory: NodeId) -> bool {
        let tree = self.tree.lock();
        let grant = tree
            .get(directory)
            .ok()
            .and_then(|node| node.directory()?.grants.get(&caller.uid));
        grant.is_some_and(|grant| grant.list != Moment::NEVER)
    }

    /// access(2) and chdir(2): HDFS decides.
    pub async fn access(&self, caller: &Caller, id: NodeId, rwx: u8) -> Result<()> {
        if rwx & 0o2 != 0 {
            self.ensure_writable(id)?;
        }
        let _contents = self.hold_contents(id).await;
        let status = self.status(id)?;
        let is_file = status.kind == crate::hdfs::FileKind::File;
        if is_file && rwx & 0o1 != 0 && status.mode & 0o111 == 0 {
            // HDFS would say yes to its superuser, where execve(2) says no even to root.
            return Err(crate::hdfs::Error::new(ErrorKind::AccessDenied, "not executable").into());
        }
        let needs_no_call = {
            let tree = self.tree.lock();
            let node = tree.get(id)?;
            // HDFS refuses nothing to a user who may read its edit log.
            let is_superuser =
                self.acts_as_mount(caller) && self.log_covers(&tree, node, node.fetched);
            rwx == 0 || node.is_snapshot_list() || is_superuser
        };
        if needs_no_call {
            return Ok(());
        }
        let client = self.client(caller).await?;
        let outcome = client.check_access(&self.address(id)?, rwx).await;
        self.stale_if_missing(id, outcome.map_err(Error::from))
    }

    /// A node that HDFS no longer has makes the kernel look its name up again.
    pub(super) fn stale_if_missing<T>(&self, id: NodeId, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| {
            if !error.is_missing() {
                return error;
            }
            self.tree.lock().distrust_path(id);
            Error::Stale
        })
    }

    pub fn forget(&self, id: NodeId, references: u64) {
        self.tree.lock().forget(id, references);
    }
}
