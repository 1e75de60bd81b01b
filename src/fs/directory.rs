//! Reads directories, a page at a time.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use tokio::sync::Mutex;

use super::background::Background;
use super::lookup::Right;
use super::tree::{Found, Life, Origin};
use super::{
    Caller, Entry, Error, Filesystem, HandleId, Moment, NodeId, ROOT, Result, Spot, names, view,
};
use crate::hdfs::Client;
use crate::metrics::Counter;

/// `.` and `..` come first.
const DOTS: u64 = 2;

pub struct Handle {
    node: NodeId,
    opener: Caller,
    cursor: Mutex<Cursor>,
}

struct Item {
    name: Arc<str>,
    found: Found,
    asked: Moment,
}

struct Page {
    entries: Vec<(String, Found)>,
    asked: Moment,
    more: bool,
}

/// The part of a listing that the kernel may still ask for.
#[derive(Default)]
struct Cursor {
    items: VecDeque<Item>,
    /// The position of the first of `items`, not counting the dots.
    first: u64,
    /// The page after `items`, already on its way.
    next_page: Option<Background<Result<Page>>>,
    /// When a listing from HDFS began, so long as the tree has seen all of it up to `admitted`.
    started: Option<Moment>,
    admitted: u64,
    /// Whether anything has been read, so that position zero means a rewind.
    used: bool,
    /// Names that a decompressed view must not take.
    taken: HashSet<Arc<str>>,
}

impl Filesystem {
    pub async fn opendir(self: &Arc<Self>, caller: &Caller, node: NodeId) -> Result<HandleId> {
        let cursor = Mutex::new(self.start_listing(caller, node).await?);
        Ok(self.directories.insert(Handle {
            node,
            opener: *caller,
            cursor,
        }))
    }

    pub fn releasedir(&self, handle: HandleId) {
        self.directories.remove(handle);
    }

    /// Offers `add` the entries from `position` on, each with the position after it, until it
    /// refuses one. It owns a reference to each node that it takes, the dots aside.
    pub async fn readdir(
        self: &Arc<Self>,
        handle: HandleId,
        position: u64,
        mut add: impl FnMut(&str, &Entry, u64) -> bool,
    ) -> Result<()> {
        let handle = self.directories.get(handle)?;
        let mut cursor = handle.cursor.lock().await;
        let wanted = position.saturating_sub(DOTS);
        if cursor.used && (position == 0 || wanted < cursor.first) {
            *cursor = self.start_listing(&handle.opener, handle.node).await?;
        }
        cursor.used = true;
        let mut next = wanted;
        let mut added = false;
        for (dots, after) in [(".", 1), ("..", DOTS)]
            .into_iter()
            .filter(|&(_, after)| position < after)
        {
            added = add(dots, &self.dot_entry(handle.node, dots)?, after);
        }
        loop {
            cursor.skip_to(next);
            if cursor.first == next {
                let mut tree = self.tree.lock();
                for item in &cursor.items {
                    let spot = Spot::new(handle.node, item.name.clone());
                    if let Some(id) = tree.admit(&spot, item.found.clone(), item.asked) {
                        if !add(
                            &names::to_local(&item.name),
                            &self.entry(&mut tree, id)?,
                            DOTS + next + 1,
                        ) {
                            tree.forget(id, 1);
                            cursor.admitted = cursor.admitted.max(next);
                            return Ok(());
                        }
                        added = true;
                    }
                    next += 1;
                }
                cursor.admitted = cursor.admitted.max(next);
                if cursor.next_page.is_none() {
                    if let Some(started) = cursor.started.take() {
                        tree.finish_listing(handle.node, started);
                    }
                    return Ok(());
                }
            }
            // An empty reply would end the listing; any other goes out now.
            if added || !self.turn_page(&handle, &mut cursor).await? {
                return Ok(());
            }
        }
    }

    fn dot_entry(&self, directory: NodeId, dots: &str) -> Result<Entry> {
        let tree = self.tree.lock();
        let parent = tree.get(directory)?.spot.directory;
        let id = if dots == "." || directory == ROOT {
            directory
        } else {
            parent
        };
        Ok(Entry {
            attributes: self.attributes(id, tree.get(id)?),
            valid_for: std::time::Duration::ZERO,
        })
    }

    async fn start_listing(self: &Arc<Self>, caller: &Caller, node: NodeId) -> Result<Cursor> {
        if let Some(items) = self.cached_listing(node)? {
            Counter::CacheHits.add(1);
            if !items.is_empty() || self.tree.lock().get(node)?.life == Life::Linked {
                self.ensure_may_list(caller, node).await?;
            }
            return Ok(Cursor {
                items,
                ..Cursor::default()
            });
        }
        Counter::CacheMisses.add(1);
        let client = self.client(caller).await?;
        let page = self.stale_if_missing(node, self.page(&client, node, "").await)?;
        self.grant(&mut self.tree.lock(), caller, node, Right::List);
        let mut cursor = Cursor {
            started: Some(page.asked),
            ..Cursor::default()
        };
        self.take_page(client, node, page, &mut cursor);
        Ok(cursor)
    }

    /// The whole directory, if the edit log vouches for what the tree holds of it.
    fn cached_listing(&self, id: NodeId) -> Result<Option<VecDeque<Item>>> {
        let tree = self.tree.lock();
        let node = tree.get(id)?;
        if node.life != Life::Linked {
            return Ok(Some(VecDeque::new()));
        }
        let listed = node.directory().map_or(Moment::NEVER, |it| it.listed);
        if self.options.decompress || listed < node.placed || !self.log_covers(&tree, node, listed)
        {
            return Ok(None);
        }
        let children = tree
            .children(id)
            .filter_map(|(_, child)| tree.get(child).ok());
        let shown =
            children.filter(|child| child.life == Life::Linked && child.origin == Origin::Live);
        // Each is offered as the answer that it once was, so it renews nothing.
        let items = shown.map(|child| Item {
            name: child.spot.name.clone(),
            found: child.found(),
            asked: child.fetched,
        });
        Ok(Some(items.collect()))
    }

    async fn page(&self, client: &Client, node: NodeId, after: &str) -> Result<Page> {
        let asked = Moment::now();
        let listing = client.list(&self.address(node)?, after).await?;
        // Without inode paths, the path may by now name a file, which lists as one empty name.
        if listing
            .entries
            .first()
            .is_some_and(|(name, _)| name.is_empty())
        {
            return Err(Error::NotADirectory);
        }
        let mut entries: Vec<(String, Found)> = Vec::with_capacity(listing.entries.len());
        for (name, status) in listing.entries {
            let found = match entries.last() {
                Some((_, last))
                    if last.status.owner == status.owner && last.status.group == status.group =>
                {
                    Found::new(status, last.uid, last.gid)
                }
                _ => self.owners.resolve(status).await,
            };
            entries.push((name, found));
        }
        Ok(Page {
            entries,
            asked,
            more: listing.more,
        })
    }

    /// Waits for the next page. Returns false if there is none.
    async fn turn_page(self: &Arc<Self>, handle: &Handle, cursor: &mut Cursor) -> Result<bool> {
        let Some(next) = cursor.next_page.take() else {
            return Ok(false);
        };
        let page = next.outcome().await.unwrap_or(Err(Error::ShuttingDown));
        match (page, self.client(&handle.opener).await) {
            (Ok(page), Ok(client)) => self.take_page(client, handle.node, page, cursor),
            (Err(error), _) | (_, Err(error)) => {
                // The next read starts again, instead of taking this for the end.
                *cursor = Cursor {
                    first: u64::MAX,
                    used: true,
                    ..Cursor::default()
                };
                return Err(error);
            }
        }
        Ok(true)
    }

    fn take_page(self: &Arc<Self>, client: Client, node: NodeId, page: Page, cursor: &mut Cursor) {
        if let Some((last, _)) = page.entries.last().filter(|_| page.more) {
            let (fs, last) = (self.clone(), last.clone());
            let fetch = async move { fs.page(&client, node, &last).await };
            cursor.next_page = Some(Background::spawn(fetch));
        }
        for (name, found) in page.entries {
            if !names::is_visible(&name) {
                continue;
            }
            let name: Arc<str> = name.into();
            if self.options.decompress {
                // A stem sorts before its suffixed name, so a real file has taken it by now.
                cursor.taken.insert(name.clone());
                if let Some((stem, view)) = view::of(&name, &found)
                    && cursor.taken.insert(stem.clone())
                {
                    cursor.items.push_back(Item {
                        name: stem,
                        found: view,
                        asked: page.asked,
                    });
                }
            }
            cursor.items.push_back(Item {
                name,
                found,
                asked: page.asked,
            });
        }
    }
}

impl Cursor {
    fn skip_to(&mut self, position: u64) {
        while self.first < position && self.items.pop_front().is_some() {
            self.first += 1;
        }
        if self.first > self.admitted {
            self.started = None;
        }
    }
}
