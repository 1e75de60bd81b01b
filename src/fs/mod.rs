//! POSIX on top of HDFS: nodes, caches, handles and staging. Runs without a kernel.

mod acl;
mod address;
mod attributes;
mod background;
mod clock;
mod directory;
mod error;
mod file;
mod handles;
mod loan;
mod lookup;
pub mod names;
mod namespace;
mod own_changes;
mod owners;
mod setattr;
mod staging;
mod statfs;
mod symlink;
mod temporary;
mod trash;
pub mod tree;
mod view;
mod xattr;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

pub use address::inode_path;
pub use attributes::{Attributes, Entry, flushed_status};
pub use clock::{Freshness, Moment};
pub use error::{Error, Result};
pub use file::{Access, Opened};
pub use handles::HandleId;
pub use own_changes::{EditKind, OwnChanges};
pub use setattr::Update;
pub use staging::Staging;
pub use statfs::Usage;
pub use tree::{NodeId, ROOT, Spot, Tree};

use crate::hdfs::{self, Client, Cluster};
use crate::memory::{Budget, Reservation};
use crate::metrics::Gauge;

/// The process that made a request.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub uid: u32,
    pub gid: u32,
    pub pid: u32,
}

impl Caller {
    /// The daemon itself, which acts as the mounting user.
    pub fn daemon() -> Self {
        Self {
            uid: rustix::process::getuid().as_raw(),
            gid: rustix::process::getgid().as_raw(),
            pid: std::process::id(),
        }
    }
}

pub struct Options {
    /// The HDFS directory that is mounted.
    pub root: String,
    pub read_only: bool,
    /// Other users' requests arrive, and each runs as its caller.
    pub shared: bool,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub user_map: Vec<(String, String)>,
    pub use_trash: bool,
    /// Settles a clash in the trash as fuse-dfs does.
    pub numbered_trash: bool,
    pub protected: Vec<String>,
    pub decompress: bool,
    pub name_time: Duration,
    pub attribute_time: Duration,
}

/// The kernel's own copies of what the filesystem has told it. Neither call waits.
pub trait KernelCaches: Send + Sync {
    fn expire_attributes(&self, node: NodeId);
    fn drop_pages(&self, node: NodeId);
}

/// Locks are taken in this order: a file's contents, `tree`, then any other.
pub struct Filesystem {
    pub options: Options,
    pub tree: Mutex<Tree>,
    pub freshness: Freshness,
    pub own_changes: OwnChanges,
    cluster: Cluster,
    client: Client,
    mounting_uid: u32,
    owners: owners::Owners,
    files: handles::Handles<file::Handle>,
    directories: handles::Handles<directory::Handle>,
    /// Absent on a read-only mount.
    staging: Option<Arc<Staging>>,
    doubts: lookup::Doubts,
    prefetcher: file::Prefetcher,
    usage: statfs::UsageCache,
    view_lengths: view::Lengths,
    kernel: OnceLock<Box<dyn KernelCaches>>,
    cache_memory: Mutex<Vec<Reservation>>,
    runtime: tokio::runtime::Handle,
}

impl Filesystem {
    pub async fn new(
        options: Options,
        cluster: Cluster,
        client: Client,
        staging: Option<Staging>,
    ) -> Result<Arc<Self>> {
        let mounting_uid = Caller::daemon().uid;
        let owners = owners::Owners::new(&options, client.user());
        let status = client.stat(&options.root).await?;
        if status.kind != hdfs::FileKind::Directory {
            return Err(Error::NotADirectory);
        }
        let root = owners.resolve(status).await;
        Ok(Arc::new(Self {
            tree: Mutex::new(Tree::new(root, client.has_inode_paths())),
            freshness: Freshness::default(),
            own_changes: OwnChanges::default(),
            options,
            cluster,
            client,
            mounting_uid,
            owners,
            files: handles::Handles::default(),
            directories: handles::Handles::default(),
            staging: staging.map(Arc::new),
            doubts: lookup::Doubts::default(),
            prefetcher: file::Prefetcher::default(),
            usage: statfs::UsageCache::default(),
            view_lengths: view::Lengths::default(),
            kernel: OnceLock::new(),
            cache_memory: Mutex::default(),
            runtime: tokio::runtime::Handle::current(),
        }))
    }

    pub fn attach_kernel(&self, kernel: Box<dyn KernelCaches>) {
        self.kernel.get_or_init(|| kernel);
    }

    /// The client that acts for `caller`.
    pub async fn client(&self, caller: &Caller) -> Result<Client> {
        if self.acts_as_mount(caller) {
            return Ok(self.client.clone());
        }
        let caller = hdfs::Caller {
            uid: caller.uid,
            gid: caller.gid,
            pid: caller.pid,
            hdfs_name: self.owners.caller_name(caller.uid).await?,
        };
        Ok(self.cluster.client_for(&caller).await?)
    }

    fn acts_as_mount(&self, caller: &Caller) -> bool {
        !self.options.shared || caller.uid == self.mounting_uid
    }

    /// The client of the mounting user.
    pub fn own_client(&self) -> &Client {
        &self.client
    }

    /// Makes the kernel ask again before it next shows the node's attributes.
    pub fn expire_in_kernel(&self, node: NodeId) {
        if let Some(kernel) = self.kernel.get() {
            kernel.expire_attributes(node);
        }
    }

    /// Makes the kernel read the node's contents again.
    pub fn drop_kernel_pages(&self, node: NodeId) {
        if let Some(kernel) = self.kernel.get() {
            kernel.drop_pages(node);
        }
    }

    /// Drops what was fetched ahead in vain, and charges the nodes to the budget, up to half of
    /// it. Returns whether memory was given back.
    pub fn account_memory(&self, budget: &Arc<Budget>) -> bool {
        const STEP: usize = 1 << 20;
        self.prefetcher.drop_idle_runs();
        let (nodes, bytes) = self.tree.lock().compact();
        Gauge::CachedNodes.set(nodes as i64);
        let wanted = bytes.min(budget.limit() as usize / 2) / STEP;
        let mut held = self.cache_memory.lock();
        let shrank = wanted < held.len();
        held.truncate(wanted);
        let missing = wanted - held.len();
        held.extend((0..missing).map_while(|_| budget.try_reserve(STEP)));
        shrank
    }

    fn ensure_writable(&self, node: NodeId) -> Result<()> {
        if self.options.read_only {
            return Err(Error::ReadOnly);
        }
        match self.tree.lock().get(node)?.origin {
            tree::Origin::Live => Ok(()),
            tree::Origin::Snapshot => Err(Error::ReadOnly),
            tree::Origin::View(_) => Err(Error::NotPermitted("a decompressed view cannot change")),
        }
    }
}

#[cfg(test)]
fn sample_status(file_id: u64, kind: hdfs::FileKind) -> hdfs::FileStatus {
    hdfs::FileStatus {
        file_id,
        kind,
        ..(&hdfs::proto::HdfsFileStatus::default()).into()
    }
}
