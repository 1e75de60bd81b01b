//! An inotify instance that gives its events as lines of text.
//!
//! `CREATE d/f` is about a file in the watched directory `d`, `CREATE d/e/` about a directory, and
//! `ATTRIB [d]` about the watched thing itself. Two halves with one cookie are `MOVE a b`.

use crate::support::PATIENCE;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags as Mask, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use std::collections::{HashMap, VecDeque};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

const KINDS: [(Mask, &str); 9] = [
    (Mask::IN_CREATE, "CREATE"),
    (Mask::IN_MODIFY, "MODIFY"),
    (Mask::IN_CLOSE_WRITE, "CLOSE_WRITE"),
    (Mask::IN_ATTRIB, "ATTRIB"),
    (Mask::IN_DELETE, "DELETE"),
    (Mask::IN_MOVED_FROM, "MOVED_FROM"),
    (Mask::IN_MOVED_TO, "MOVED_TO"),
    (Mask::IN_DELETE_SELF, "DELETE_SELF"),
    (Mask::IN_MOVE_SELF, "MOVE_SELF"),
];
/// The kernel queues the halves of a move one after the other, and a reader can come between.
const SECOND_HALF: Duration = Duration::from_millis(500);

pub struct Watcher {
    root: PathBuf,
    inotify: Inotify,
    labels: HashMap<WatchDescriptor, String>,
    unread: VecDeque<InotifyEvent>,
}

impl Watcher {
    pub fn new(root: &Path) -> Watcher {
        Watcher {
            root: root.to_owned(),
            inotify: Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).unwrap(),
            labels: HashMap::new(),
            unread: VecDeque::new(),
        }
    }

    /// Watches a name under the root, or with "" the root. A watch keeps its first name.
    #[track_caller]
    pub fn add(&mut self, name: &str) {
        let mask = KINDS.iter().map(|(mask, _)| *mask).collect();
        let watch = self.inotify.add_watch(&self.root.join(name), mask).unwrap();
        self.labels.entry(watch).or_insert(name.to_owned());
    }

    pub fn next_within(&mut self, limit: Duration) -> Option<String> {
        self.fill(limit);
        let event = self.unread.pop_front()?;
        if event.mask.contains(Mask::IN_MOVED_FROM) {
            self.fill(SECOND_HALF);
            if self.unread.front().map(|next| next.cookie) == Some(event.cookie) {
                let to = self.unread.pop_front().unwrap();
                return Some(format!("MOVE {} {}", self.name(&event), self.name(&to)));
            }
        }
        match KINDS.iter().find(|(mask, _)| event.mask.contains(*mask)) {
            Some((_, kind)) => Some(format!("{kind} {}", self.name(&event))),
            None => Some(format!("{:?}", event.mask)),
        }
    }

    /// The events that come before `last`, with runs of one MODIFY merged.
    #[track_caller]
    pub fn until(&mut self, last: &str) -> Vec<String> {
        let mut lines = Vec::new();
        loop {
            match self.next_within(PATIENCE) {
                Some(line) if line == last => return merge_modifies(lines),
                Some(line) => lines.push(line),
                None => panic!(
                    "{last:?} never came; the last of {} events: {:?}",
                    lines.len(),
                    &lines[lines.len().saturating_sub(20)..]
                ),
            }
        }
    }

    fn fill(&mut self, limit: Duration) {
        while self.unread.is_empty() {
            let mut wanted = [PollFd::new(self.inotify.as_fd(), PollFlags::POLLIN)];
            if poll(&mut wanted, PollTimeout::try_from(limit).unwrap()) == Ok(0) {
                return;
            }
            let events = self.inotify.read_events().unwrap_or_default();
            let is_news = |event: &InotifyEvent| !event.mask.contains(Mask::IN_IGNORED);
            self.unread.extend(events.into_iter().filter(is_news));
        }
    }

    fn name(&self, event: &InotifyEvent) -> String {
        let label = &self.labels[&event.wd];
        let Some(name) = &event.name else {
            return format!("[{label}]");
        };
        let is_dir = event.mask.contains(Mask::IN_ISDIR);
        let path = Path::new(label).join(name);
        format!("{}{}", path.display(), if is_dir { "/" } else { "" })
    }
}

/// How many MODIFY events a write raises is not defined, on any filesystem.
pub fn merge_modifies(mut lines: Vec<String>) -> Vec<String> {
    lines.dedup_by(|next, last| next == last && next.starts_with("MODIFY"));
    lines
}
