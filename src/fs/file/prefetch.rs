//! Fetches the next small files of a directory while a program reads them in listing order.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;

use super::Author;
use crate::fs::background::Background;
use crate::fs::tree::{Node, Origin};
use crate::fs::{Filesystem, Moment, NodeId, Result, Spot, Tree};
use crate::hdfs::{Client, ErrorKind, FileKind, FileReader, Preloaded};

const LARGEST_FILE: u64 = 256 << 10;
/// As many files are fetched ahead as were read in this time, which also bounds what is wasted.
const HORIZON: Duration = Duration::from_millis(500);
const FEWEST_AHEAD: usize = 3;
const MOST_AHEAD: usize = 32;
/// Threads that share a listing read this far out of order.
const DISORDER: usize = 16;
const MOST_RUNS: NonZeroUsize = NonZeroUsize::new(32).unwrap();

/// The runs in progress, by uid and directory.
pub struct Prefetcher(Mutex<LruCache<(u32, NodeId), Run>>);

/// One user's way through one directory.
struct Run {
    last: Arc<str>,
    /// When the latest files were read, as far back as they were in order.
    reads: VecDeque<Moment>,
    ahead: LruCache<NodeId, Background<Option<Preloaded>>>,
}

impl Default for Prefetcher {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MOST_RUNS)))
    }
}

impl Prefetcher {
    pub fn drop_idle_runs(&self) {
        let is_idle = |run: &Run| !run.reads.back().is_some_and(|at| at.is_within(HORIZON));
        let mut runs = self.0.lock();
        while runs.peek_lru().is_some_and(|(_, run)| is_idle(run)) {
            runs.pop_lru();
        }
    }
}

impl Run {
    fn new(name: Arc<str>) -> Self {
        Self {
            last: name,
            reads: VecDeque::new(),
            ahead: LruCache::new(const { NonZeroUsize::new(2 * MOST_AHEAD).unwrap() }),
        }
    }

    /// Notes a read of the file at `spot`, and returns how many files to keep ahead of it.
    fn step(&mut self, tree: &Tree, spot: &Spot) -> usize {
        let last = std::mem::replace(&mut self.last, spot.name.clone());
        let (low, high) = ((&last).min(&spot.name), (&last).max(&spot.name));
        let mut near = tree.children_after(spot.directory, low).take(DISORDER);
        let in_order = near.any(|(name, _)| name == high);
        self.reads.retain(|at| in_order && at.is_within(HORIZON));
        if self.reads.len() == MOST_AHEAD {
            self.reads.pop_front();
        }
        self.reads.push_back(Moment::now());
        match self.reads.len() {
            ..FEWEST_AHEAD => 0,
            count => count,
        }
    }
}

fn is_small_and_plain(node: &Node) -> bool {
    let status = &node.status;
    (node.kind, node.origin) == (FileKind::File, Origin::Live)
        && (1..=LARGEST_FILE).contains(&status.length)
        && !(status.has_acl || status.encrypted || status.ec_policy.is_some())
}

/// Whether whoever may read one may read the other. So nobody's files are fetched as another user.
fn has_same_readers(one: &Node, other: &Node) -> bool {
    let [one, other] = [one, other].map(|it| (&it.status.owner, &it.status.group, it.status.mode));
    one == other
}

impl Filesystem {
    /// The author has begun to read the node.
    pub(super) fn prefetch_after(self: &Arc<Self>, author: &Author, id: NodeId) {
        let tree = self.tree.lock();
        let Some(node) = tree.get(id).ok().filter(|node| is_small_and_plain(node)) else {
            return;
        };
        let (spot, mut runs) = (&node.spot, self.prefetcher.0.lock());
        let key = (author.caller.uid, spot.directory);
        let run = runs.get_or_insert_mut(key, || Run::new(spot.name.clone()));
        let count = run.step(&tree, spot);
        for (name, next) in tree.children_after(spot.directory, &spot.name).take(count) {
            let is_wanted = |next: &Node| {
                let is_unread = next.paged.is_none() && next.open.is_none();
                is_unread && is_small_and_plain(next) && has_same_readers(node, next)
            };
            if !run.ahead.contains(&next) && tree.get(next).is_ok_and(is_wanted) {
                let (fs, client) = (self.clone(), author.client.clone());
                let spot = Spot::new(spot.directory, name.clone());
                let fetch = Background::spawn(async move { fs.preload(&client, &spot).await });
                run.ahead.put(next, fetch);
            }
        }
    }

    /// A failure here costs nothing: the file is then opened as any other.
    async fn preload(&self, client: &Client, spot: &Spot) -> Option<Preloaded> {
        let (asked, address) = (Moment::now(), self.address_of(spot).ok()?);
        let preloaded = client.preload(&address, LARGEST_FILE).await.ok()??;
        // The answer also spares the lookup that comes before the open.
        let found = self.owners.resolve(preloaded.status()).await;
        let mut tree = self.tree.lock();
        let id = tree.admit(spot, found, asked)?;
        tree.forget(id, 1);
        Some(preloaded)
    }

    /// A reader for a file that was fetched ahead, once the NameNode has said that the author
    /// may read it and that its path still leads to the same contents.
    pub(super) async fn open_prefetched(
        &self,
        author: &Author,
        id: NodeId,
    ) -> Result<Option<Arc<FileReader>>> {
        let key = (author.caller.uid, self.tree.lock().get(id)?.spot.directory);
        let take = || self.prefetcher.0.lock().peek_mut(&key)?.ahead.pop(&id);
        let Some((fetch, path)) = take().and_then(|fetch| Some((fetch, self.path(id)?))) else {
            return Ok(None);
        };
        let (preloaded, permit) =
            tokio::join!(fetch.outcome(), author.client.permit_reading(&path));
        let reader = match (preloaded.flatten(), permit) {
            // Trying again would double the wait.
            (_, Err(error)) if error.kind() == ErrorKind::Unreachable => return Err(error.into()),
            (Some(preloaded), Ok(permit)) => preloaded.open(permit),
            _ => None,
        };
        let tree = self.tree.lock();
        let node = tree.get(id)?;
        let reader = reader.filter(|reader| {
            let status = reader.status();
            !node.growing
                && (status.file_id, status.length) == (node.status.file_id, node.status.length)
        });
        Ok(reader.map(Arc::new))
    }
}
