//! A local inotify watcher that hears which names appear in a directory.

use super::PATIENCE;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

pub struct Creations {
    inotify: Inotify,
    heard: VecDeque<String>,
}

impl Creations {
    pub fn watch(dir: &Path) -> Creations {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC).unwrap();
        inotify.add_watch(dir, AddWatchFlags::IN_CREATE).unwrap();
        Creations {
            inotify,
            heard: VecDeque::new(),
        }
    }

    #[track_caller]
    pub fn next_name(&mut self) -> String {
        self.next_within(PATIENCE).expect("an event should come")
    }

    pub fn next_within(&mut self, limit: Duration) -> Option<String> {
        let mut readable = [PollFd::new(self.inotify.as_fd(), PollFlags::POLLIN)];
        let timeout = PollTimeout::try_from(limit).unwrap();
        if self.heard.is_empty() && poll(&mut readable, timeout).unwrap() > 0 {
            for event in self.inotify.read_events().unwrap() {
                let name = event.name.expect("neither an overflow nor a lost watch");
                self.heard.push_back(name.into_string().unwrap());
            }
        }
        self.heard.pop_front()
    }
}
