//! What the topics share.

use crate::support::{Cluster, Mount, Run, Witness, bash, eventually};
use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

pub const TEMPORARY_PREFIX: &str = ".hdfs-fuse-";
pub const SYMLINK_HEADER: &str = "hdfs-fuse symlink 1\n";
pub const SYMLINK_BLOCK_SIZE: u64 = 1_101_824;

/// Runs a test on a thread whose descriptors no other test's child processes inherit. A child
/// closes what it inherits, and each close publishes a file or collects its error.
pub fn alone(test: impl FnOnce() + Send) {
    // Their pipes must stay in the table that outlives this thread.
    Cluster::shared().java();
    let isolated = || {
        // SAFETY: this thread is new, and uses no descriptor that was opened before this call.
        let status = unsafe { libc::close_range(3, u32::MAX, libc::CLOSE_RANGE_UNSHARE as i32) };
        assert_eq!(status, 0);
        test();
    };
    std::thread::scope(|scope| drop(scope.spawn(isolated)));
}

pub fn open_rw(path: impl AsRef<Path>) -> File {
    File::options().read(true).write(true).open(path).unwrap()
}

/// The message, such as "Permission denied", with which a script must fail.
#[track_caller]
pub fn failure(mount: &Mount, script: &str) -> String {
    let outcome = mount.bash(script).run();
    assert_ne!(outcome.code, Some(0), "{script} should have failed");
    let line = outcome.stderr.lines().last().unwrap_or_default();
    line.rsplit(": ").next().unwrap().to_owned()
}

#[track_caller]
pub fn python(mount: &Mount, program: &str) -> String {
    mount.bash("python3 -c \"$1\"").arg(program).ok()
}

/// A total of `hdfs-fuse stats`, such as `bytes_written`.
pub fn statistic(mount: &Mount, name: &str) -> usize {
    let mut command = mount.cluster().hdfs_fuse();
    let printed = command.arg("stats").arg(mount.root()).arg("--json").ok();
    let totals: serde_json::Value = serde_json::from_str(&printed).unwrap();
    totals[name].as_u64().unwrap() as usize
}

/// HDFS completes a file, and takes its last times and mode, just after `close` has returned.
pub fn wait_until_closed(mount: &Mount, name: &str) {
    eventually("the file is closed", || {
        mount.java().is_closed(&mount.hdfs(name))
    });
}

/// Each path with its mode and its MD5, or the target of a symlink.
pub type Tree = BTreeMap<String, String>;

/// Prints the working directory in the form that `parse_tree` reads.
pub const PRINT_TREE: &str = r#"
    find . -mindepth 1 -type l -printf '%P\t-> %l\n' -o -printf '%P\t%m\n'
    find . -type f -exec md5sum {} + | sed -E 's|(.{32})  \./(.*)|\2\t \1|'"#;

pub fn parse_tree(printed: &str) -> Tree {
    let mut tree = Tree::new();
    for (path, fact) in printed.lines().filter_map(|line| line.split_once('\t')) {
        *tree.entry(path.to_owned()).or_default() += fact;
    }
    tree
}

pub fn local_tree(dir: &Path) -> Tree {
    parse_tree(&bash(PRINT_TREE).current_dir(dir).ok())
}

fn hdfs_tree(java: &Witness, dir: &str, prefix: &str, tree: &mut Tree) {
    for entry in java.list(dir) {
        let path = format!("{dir}/{}", entry.name);
        let shown = format!("{prefix}{}", entry.name.replace('\u{f03a}', ":"));
        let facts = if entry.is_dir {
            hdfs_tree(java, &path, &format!("{shown}/"), tree);
            format!("{:o}", entry.mode)
        } else if entry.block_size == SYMLINK_BLOCK_SIZE {
            java.text(&path).replace(SYMLINK_HEADER, "-> ")
        } else {
            format!("{:o} {}", entry.mode, java.md5(&path))
        };
        tree.insert(shown, facts);
    }
}

/// Unmounts, and has the Java client confirm that HDFS holds this tree and nothing else.
#[track_caller]
pub fn assert_hdfs_holds(mut mount: Mount, expected: &Tree) {
    mount.unmount();
    let mut found = Tree::new();
    hdfs_tree(&mount.java(), &mount.hdfs(""), "", &mut found);
    assert_same_tree(&found, expected);
}

#[track_caller]
pub fn assert_same_tree(found: &Tree, expected: &Tree) {
    let only_in = |tree: &Tree, other: &Tree| {
        let mut rest = tree.clone();
        rest.retain(|path, facts| other.get(path) != Some(facts));
        rest
    };
    assert_eq!(only_in(found, expected), only_in(expected, found));
}
