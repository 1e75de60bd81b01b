//! A mount, a watcher on it, and the Java client that makes the changes.

use crate::support::{Mount, MountBuilder, PATIENCE, Witness, eventually};
use crate::watcher::{Watcher, merge_modifies};
use std::collections::BTreeMap;
use std::time::Duration;

/// Directories of this name mark places in the stream of events.
pub const SENTINEL: &str = "sentinel-";
pub const LOG: &str = "events=log";
pub const POLL: &str = "events=poll";

pub struct Scene {
    pub watcher: Watcher,
    pub java: Witness,
    pub mount: Mount,
    sentinels: u32,
}

impl Scene {
    /// On the shared cluster, with `LOG` or `POLL` as the source. See `Scene::on` for `tree`.
    pub fn new(source: &str, tree: &[&str]) -> Scene {
        Scene::on(Mount::shared().relayed().option(source), tree)
    }

    /// Mounts a tree of directories (`d/`) and files (`d/f`, holding "old"). Nothing is watched yet.
    pub fn on(recipe: MountBuilder, tree: &[&str]) -> Scene {
        let mut mount = recipe.prepare();
        let java = mount.java();
        // Other tests' transactions would make each call for news dearer, and so rarer.
        java.roll_edits();
        for name in tree {
            match name.strip_suffix('/') {
                Some(dir) => java.mkdirs(&mount.hdfs(dir)),
                None => java.write(&mount.hdfs(name), "old"),
            }
        }
        mount.start();
        Scene {
            watcher: Watcher::new(mount.root()),
            java,
            mount,
            sentinels: 0,
        }
    }

    pub fn hdfs(&self, name: &str) -> String {
        self.mount.hdfs(name)
    }

    pub fn rename(&self, from: &str, to: &str) {
        self.java.rename(&self.hdfs(from), &self.hdfs(to));
    }

    /// Watches these names and the root, and returns once events flow.
    #[track_caller]
    pub fn watch(&mut self, names: &[&str]) {
        for name in names.iter().chain(&[""]) {
            self.watcher.add(name);
        }
        // Polling notices a watch a moment after it is added.
        eventually("a first event arrives", || {
            self.make_sentinel();
            self.watcher
                .next_within(Duration::from_millis(300))
                .is_some()
        });
        self.expect(&[]);
    }

    /// All events that the changes so far have raised in the root, or with the log anywhere.
    #[track_caller]
    pub fn events(&mut self) -> Vec<String> {
        let sentinel = self.make_sentinel();
        let mut lines = self.watcher.until(&sentinel);
        lines.retain(|line| !line.contains(SENTINEL));
        lines
    }

    #[track_caller]
    pub fn expect(&mut self, expected: &[&str]) {
        assert_eq!(self.events(), expected);
    }

    /// The next events, for polling, which cannot order a sentinel among other changes.
    #[track_caller]
    pub fn expect_next(&mut self, expected: &[&str]) {
        let mut lines = Vec::new();
        while lines.len() < expected.len() && lines.iter().eq(&expected[..lines.len()]) {
            let line = self.watcher.next_within(PATIENCE);
            lines.push(line.unwrap_or("nothing more".to_owned()));
            lines = merge_modifies(lines);
        }
        assert_eq!(lines, expected);
    }

    /// The mount's NameNode calls during `work`, but for those that it makes in the background.
    pub fn calls_during(&self, work: impl FnOnce()) -> BTreeMap<String, u64> {
        self.mount.relay().take_calls();
        work();
        let mut calls = self.mount.relay().take_calls();
        calls.retain(|name, _| !name.contains("Edit") && name != "renewLease");
        calls
    }

    /// Returns once the daemon has read the changes so far from the log, without raising an event.
    pub fn let_the_feed_catch_up(&self) {
        let relay = self.mount.relay();
        let asked = || relay.calls().get("getEditsFromTxid").copied().unwrap_or(0);
        let before = asked();
        eventually("the log is read again", || asked() >= before + 4);
    }

    fn make_sentinel(&mut self) -> String {
        self.sentinels += 1;
        let name = format!("{SENTINEL}{}", self.sentinels);
        self.java.mkdirs(&self.hdfs(&name));
        format!("CREATE {name}/")
    }
}
