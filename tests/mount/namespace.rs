//! Calls on names and attributes reach HDFS, and its refusals come back as the right errno.

use crate::support::*;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use std::fs::{self, File, FileTimes, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::time::{Duration, UNIX_EPOCH};

/// Root is rarely HDFS's superuser.
fn as_superuser_and_ordinary_user(test: impl Fn(&Mount, &Witness)) {
    for user in ["root", "carol"] {
        let mount = Mount::shared().hdfs_user(user).mount();
        test(&mount, &mount.java().user(user));
    }
}

#[test]
fn directories_are_made_and_removed() {
    as_superuser_and_ordinary_user(|mount, java| {
        mount.sh("mkdir -m 750 d; mkdir d/e; echo x >f");
        let made = java.stat(&mount.hdfs("d"));
        assert_eq!((made.is_dir, made.mode), (true, 0o750));
        let at = |name| mount.path(name);
        assert_eq!(errno(fs::create_dir(at("d"))), libc::EEXIST);
        assert_eq!(errno(fs::create_dir(at("no/d"))), libc::ENOENT);
        assert_eq!(errno(fs::create_dir(at("f/d"))), libc::ENOTDIR);
        assert_eq!(errno(fs::remove_dir(at("d"))), libc::ENOTEMPTY);
        assert_eq!(errno(fs::remove_dir(at("f"))), libc::ENOTDIR);
        assert_eq!(errno(fs::remove_file(at("d"))), libc::EISDIR);
        let long = mount.path("n".repeat(256));
        assert_eq!(errno(fs::create_dir(long)), libc::ENAMETOOLONG);
        mount.sh("rmdir d/e d; rm f");
        eventually("all is gone", || java.list(&mount.hdfs("")).is_empty());
    });
}

#[test]
fn rename_replaces_unless_told_not_to() {
    as_superuser_and_ordinary_user(|mount, java| {
        java.write(&mount.hdfs("a"), "new");
        java.write(&mount.hdfs("d/b"), "old");
        let (from, to) = (mount.path("a"), mount.path("d/b"));
        let refused = renameat_with(CWD, &from, CWD, &to, RenameFlags::NOREPLACE);
        assert_eq!(refused, Err(rustix::io::Errno::EXIST));
        fs::rename(&from, &to).unwrap();
        assert_eq!(java.text(&mount.hdfs("d/b")), "new");
        renameat_with(CWD, &to, CWD, &from, RenameFlags::NOREPLACE).unwrap();
        assert_eq!(java.names(&mount.hdfs("")), ["a", "d"]);
    });
}

#[test]
fn of_two_mounts_only_one_creates_a_file_exclusively() {
    let first = Mount::new();
    let second = Mount::shared().dir(&first.hdfs("")).mount();
    for name in (0..10).map(|n| n.to_string()) {
        let create = |mount: &Mount| File::create_new(mount.path(&name));
        let (ours, theirs) = std::thread::scope(|threads| {
            let theirs = threads.spawn(|| create(&second));
            (create(&first), theirs.join().unwrap())
        });
        let loser = if ours.is_ok() { theirs } else { ours };
        assert_eq!(errno(loser), libc::EEXIST);
    }
}

#[test]
fn truncation_keeps_the_file_and_its_attributes() {
    as_superuser_and_ordinary_user(|mount, java| {
        let path = mount.hdfs("f");
        java.write_seeded(&path, 1, 5000);
        java.chmod(&path, 0o640);
        java.set_xattr(&path, "user.k", "v");
        let id = java.stat(&path).id;
        mount.sh("truncate -s 1234 f");
        assert_eq!(java.verify_seeded(&path, 1), 1234);
        mount.sh("echo again >f");
        assert_eq!(java.text(&path), "again\n");
        assert_eq!((java.stat(&path).id, java.stat(&path).mode), (id, 0o640));
        assert_eq!(java.xattrs(&path)["user.k"], b"v");
    });
}

#[test]
fn modes_and_times_go_both_ways() {
    as_superuser_and_ordinary_user(|mount, java| {
        java.write(&mount.hdfs("f"), "x");
        java.set_times(&mount.hdfs("f"), 1_500_000_000_250, -1);
        let shown = fs::metadata(mount.path("f")).unwrap();
        assert_eq!(
            (shown.mtime(), shown.mtime_nsec()),
            (1_500_000_000, 250_000_000)
        );
        assert_eq!(shown.mode(), libc::S_IFREG | 0o644);

        let at = |ms| UNIX_EPOCH + Duration::from_millis(ms);
        let times = FileTimes::new()
            .set_modified(at(1_001))
            .set_accessed(at(2_002));
        File::open(mount.path("f"))
            .unwrap()
            .set_times(times)
            .unwrap();
        fs::set_permissions(mount.path("f"), Permissions::from_mode(0o751)).unwrap();
        let stored = java.stat(&mount.hdfs("f"));
        assert_eq!(
            (stored.mtime_ms, stored.atime_ms, stored.mode),
            (1_001, 2_002, 0o751)
        );
    });
}

#[test]
fn owners_map_by_name() {
    let mount = Mount::new();
    let java = mount.java();
    java.write(&mount.hdfs("known"), "");
    java.chown(&mount.hdfs("known"), "alice", SHARED_GROUP.0);
    java.user("stranger").write(&mount.hdfs("unknown"), "");
    let owners = "stat -c %u:%g known unknown";
    assert_eq!(mount.sh(owners), "61001:61010\n65534:65534");
    let fixed = Mount::shared().dir(&mount.hdfs("")).option("uid=7,gid=8");
    assert_eq!(fixed.mount().sh(owners), "7:8\n7:8");

    chown(mount.path("unknown"), Some(BOB.uid), Some(BOB.uid)).unwrap();
    let stored = java.stat(&mount.hdfs("unknown"));
    assert_eq!((&*stored.owner, &*stored.group), ("bob", "bob"));
}

#[test]
fn root_has_only_the_rights_of_its_hdfs_user() {
    let mount = Mount::shared().hdfs_user("carol").mount();
    let java = mount.java();
    java.write(&mount.hdfs("closed/f"), "x");
    java.chmod(&mount.hdfs("closed"), 0o700);
    java.write(&mount.hdfs("open/secret"), "x");
    java.chmod(&mount.hdfs("open"), 0o755);
    java.chmod(&mount.hdfs("open/secret"), 0o600);
    let secret = mount.path("open/secret");
    assert_eq!(errno(fs::metadata(mount.path("closed/f"))), libc::EACCES);
    assert_eq!(errno(fs::read(&secret)), libc::EACCES);
    assert_eq!(errno(fs::write(&secret, "y")), libc::EACCES);
    assert_eq!(errno(fs::remove_file(&secret)), libc::EACCES);
    assert_eq!(errno(File::create(mount.path("open/new"))), libc::EACCES);
    let mode = Permissions::from_mode(0o777);
    assert_eq!(errno(fs::set_permissions(&secret, mode)), libc::EPERM);

    mount.sh("echo mine >mine");
    assert_eq!(java.stat(&mount.hdfs("mine")).owner, "carol");
    assert_eq!(
        errno(chown(mount.path("mine"), Some(BOB.uid), None)),
        libc::EPERM
    );
}

#[test]
fn a_listing_of_several_pages_is_whole_and_needs_no_call_per_entry() {
    let dir = Cluster::shared().scratch();
    Cluster::shared().java().mkdir_many(&dir, 2100, 8);
    let mount = Mount::shared()
        .dir(&dir)
        .relayed()
        .option("events=off")
        .mount();
    let mut names: Vec<usize> = Vec::new();
    for entry in fs::read_dir(mount.root()).unwrap().map(Result::unwrap) {
        assert!(entry.metadata().unwrap().is_dir());
        names.push(entry.file_name().to_str().unwrap().parse().unwrap());
    }
    names.sort_unstable();
    assert_eq!(names, (0..2100).collect::<Vec<_>>());
    let calls = mount.relay().calls();
    // Attributes last a second, so a slow machine asks again for some.
    assert!(calls.values().sum::<u64>() < 1000, "{calls:?}");
}

#[test]
fn statfs_gives_the_clusters_capacity() {
    let mount = Mount::new();
    let reported = mount.java().tool("dfs", &["-df", "/"]);
    let capacity = reported.lines().last().unwrap().split_whitespace().nth(1);
    let capacity: u64 = capacity.unwrap().parse().unwrap();
    let shown = rustix::fs::statvfs(mount.root()).unwrap();
    assert_eq!(shown.f_blocks, capacity / shown.f_frsize);
    assert!(0 < shown.f_bavail && shown.f_bavail < shown.f_blocks);
}

#[test]
fn a_read_only_mount_changes_nothing() {
    let mount = Mount::shared().option("ro").mount();
    mount.java().write(&mount.hdfs("f"), "kept");
    let (old, new) = (mount.path("f"), mount.path("new"));
    assert_eq!(errno(fs::write(&old, "x")), libc::EROFS);
    assert_eq!(errno(fs::write(&new, "x")), libc::EROFS);
    assert_eq!(errno(fs::create_dir(&new)), libc::EROFS);
    assert_eq!(errno(fs::rename(&old, &new)), libc::EROFS);
    assert_eq!(errno(fs::remove_file(&old)), libc::EROFS);
    assert_eq!(fs::read(&old).unwrap(), b"kept");
    assert_eq!(mount.java().names(&mount.hdfs("")), ["f"]);
}
