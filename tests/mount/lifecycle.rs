//! Starting and ending a mount, as root and as an ordinary user.

use crate::support::*;
use nix::sys::signal::Signal;
use std::fs::{self, File};
use std::io::Write;

/// The processes that have this mount point on their command line.
fn daemons_of(mount: &Mount) -> usize {
    let point = mount.root().to_str().unwrap();
    let command_line = |entry: fs::DirEntry| fs::read_to_string(entry.path().join("cmdline")).ok();
    let lines = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(command_line);
    lines
        .filter(|line| line.split('\0').any(|word| word == point))
        .count()
}

#[test]
fn the_command_returns_once_the_mount_is_live_and_unmounting_ends_the_daemon() {
    let root = Mount::shared();
    let alice = root.clone().local_user(ALICE);
    let ways = [
        (root.clone(), "root", "umount"),
        (root, "root", "fusermount3 -u"),
        (alice, "alice", "fusermount3 -u"),
    ];
    for (builder, owner, unmount) in ways {
        let mount = builder.prepare();
        let started = mount.command().run();
        assert_eq!(
            (started.code, &*started.stdout),
            (Some(0), ""),
            "{started:?}"
        );
        assert!(is_mounted(mount.root()));
        assert!(daemons_of(&mount) > 0);
        mount.sh(&format!("seq 100000 >f; cd /; {unmount} \"$M\""));
        eventually("the daemon has ended", || daemons_of(&mount) == 0);
        assert!(!is_mounted(mount.root()));
        let (java, path) = (mount.java(), mount.hdfs("f"));
        assert!(java.is_closed(&path));
        assert_eq!(java.text(&path).trim_end(), sh("seq 100000"));
        assert_eq!(java.stat(&path).owner, owner);
    }
}

#[test]
fn a_signal_finishes_open_writes_and_unmounts() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let mut mount = Mount::new();
        let mut file = File::create(mount.path("f")).unwrap();
        file.write_all(&seeded(1, MIB + 7)).unwrap();
        mount.signal(signal);
        assert!(mount.wait().success());
        assert!(!is_mounted(mount.root()));
        assert!(mount.java().is_closed(&mount.hdfs("f")));
        assert_eq!(mount.java().verify_seeded(&mount.hdfs("f"), 1), MIB + 7);
    }
}

#[test]
fn an_ordinary_users_mount_ends_on_sigterm() {
    let mut mount = Mount::shared().local_user(ALICE).mount();
    assert_eq!(
        mount.sh("echo hello >f; cat f; stat -c %U f"),
        "hello\nalice"
    );
    mount.signal(Signal::SIGTERM);
    assert!(mount.wait().success());
    assert!(!is_mounted(mount.root()));
}

#[test]
fn other_users_get_in_only_with_allow_other() {
    let private = Mount::new();
    private.java().write(&private.hdfs("f"), "hello");
    let refused = BOB.apply(&mut private.bash("cat f")).run();
    assert!(refused.stderr.contains("Permission denied"), "{refused:?}");
    let shared = Mount::shared().dir(&private.hdfs("")).option("allow_other");
    assert_eq!(BOB.apply(&mut shared.mount().bash("cat f")).ok(), "hello");
}

#[test]
fn generic_options_reach_the_kernel() {
    let mount = Mount::shared()
        .option("noexec,nosuid,nodev,noatime")
        .mount();
    let shown = mount.sh(r#"findmnt -no OPTIONS "$M""#);
    for option in ["noexec", "nosuid", "nodev", "noatime"] {
        assert!(shown.split(',').any(|found| found == option), "{shown}");
    }
    let run = mount.bash("cp /bin/true .; ./true").run();
    assert_eq!(run.code, Some(126), "{run:?}");
}

#[test]
fn the_smallest_memory_budget_moves_a_larger_file() {
    let mount = Mount::shared()
        .option("memory=16M")
        .set("dfs.replication", 1)
        .mount();
    let data = seeded(2, 40 * MIB);
    write_file(&mount.path("f"), &data).unwrap();
    assert_eq!(mount.java().verify_seeded(&mount.hdfs("f"), 2), data.len());
    mount.java().write_seeded(&mount.hdfs("g"), 2, data.len());
    assert_same(&fs::read(mount.path("g")).unwrap(), &data);
}
