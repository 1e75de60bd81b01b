//! With the edit log, each remote call raises what the same call would raise on a local disk.

use crate::scene::{LOG, Scene};
use crate::support::{Cluster, Mount, errno, eventually};
use std::fs;
use std::os::unix::fs::MetadataExt;

#[test]
fn auto_takes_the_log_where_it_may_and_says_so() {
    let superuser = Mount::new();
    let ordinary = Mount::shared().hdfs_user("alice").mount();
    for (mount, choice) in [
        (&superuser, "events: edit log"),
        (&ordinary, "events: polling"),
    ] {
        eventually(choice, || mount.log().contains(choice));
    }
    assert!(!superuser.log().contains("events: polling"));
}

#[test]
fn the_life_of_a_file_and_a_directory_with_and_without_newer_kernel_features() {
    for disabled in ["", "all"] {
        let recipe = Mount::shared().env("HDFS_FUSE_DISABLE", disabled);
        let mut s = Scene::on(recipe.option(LOG), &[]);
        s.watch(&[]);
        s.java.write(&s.hdfs("f"), "one");
        s.expect(&["CREATE f", "MODIFY f", "CLOSE_WRITE f"]);
        s.java.append(&s.hdfs("f"), "two");
        s.expect(&["MODIFY f", "CLOSE_WRITE f"]);
        s.java.truncate(&s.hdfs("f"), 0);
        s.expect(&["MODIFY f"]);
        s.java.write(&s.hdfs("empty"), "");
        s.expect(&["CREATE empty", "CLOSE_WRITE empty"]);
        s.java.mkdirs(&s.hdfs("d"));
        s.java.chmod(&s.hdfs("d"), 0o700);
        s.rename("f", "g");
        s.rename("d", "e");
        s.java.delete(&s.hdfs("g"));
        s.java.delete(&s.hdfs("e"));
        s.expect(&[
            "CREATE d/",
            "ATTRIB d/",
            "MOVE f g",
            "MOVE d/ e/",
            "DELETE g",
            "DELETE e/",
        ]);
    }
}

#[test]
fn each_change_of_metadata_is_one_attrib_and_a_new_access_time_is_none() {
    let mut s = Scene::new(LOG, &["f"]);
    s.watch(&[]);
    let (java, f) = (s.java.clone(), s.hdfs("f"));
    let changes: [&dyn Fn(); 7] = [
        &|| java.chmod(&f, 0o600),
        &|| java.chown(&f, "alice", "analysts"),
        &|| java.set_times(&f, 1_000_000, -1),
        &|| java.set_replication(&f, 2),
        &|| java.set_xattr(&f, "user.k", "v"),
        &|| java.remove_xattr(&f, "user.k"),
        &|| java.modify_acl(&f, "user:bob:r--"),
    ];
    for (index, change) in changes.iter().enumerate() {
        change();
        assert_eq!(s.events(), ["ATTRIB f"], "change {index}");
    }
    java.set_times(&f, -1, 2_000_000);
    s.expect(&[]);
}

#[test]
fn a_put_shows_its_temporary_name_which_is_gone_by_then() {
    let mut s = Scene::new(LOG, &[]);
    s.watch(&[]);
    s.java.tool("dfs", &["-put", "/etc/hosts", &s.hdfs("f")]);
    s.expect(&[
        "CREATE f._COPYING_",
        "MODIFY f._COPYING_",
        "CLOSE_WRITE f._COPYING_",
        "MOVE f._COPYING_ f",
    ]);
}

#[test]
fn overwriting_is_a_delete_and_a_create() {
    let mut s = Scene::new(LOG, &["f"]);
    s.watch(&[]);
    fs::metadata(s.mount.path("f")).unwrap();
    s.java.write(&s.hdfs("f"), "new");
    s.expect(&["DELETE f", "CREATE f", "MODIFY f", "CLOSE_WRITE f"]);
}

#[test]
fn concat_deletes_the_sources_and_writes_the_target() {
    let mut s = Scene::new(LOG, &["f", "part"]);
    s.watch(&[]);
    s.java.concat(&s.hdfs("f"), &[&s.hdfs("part")]);
    s.expect(&["DELETE part", "MODIFY f", "CLOSE_WRITE f"]);
    assert_eq!(fs::read(s.mount.path("f")).unwrap(), b"oldold");
}

#[test]
fn a_watch_on_a_file_follows_it_to_its_end() {
    let mut s = Scene::new(LOG, &["d/f", "d/target"]);
    s.watch(&["d/f", "d/target"]);
    s.java.append(&s.hdfs("d/f"), "more");
    s.expect(&["MODIFY [d/f]", "CLOSE_WRITE [d/f]"]);
    s.rename("d/f", "d/target");
    s.expect(&[
        "ATTRIB [d/target]",
        "MOVE_SELF [d/f]",
        "DELETE_SELF [d/target]",
    ]);
    s.java.delete(&s.hdfs("d/target"));
    s.expect(&["ATTRIB [d/f]", "DELETE_SELF [d/f]"]);
}

#[test]
fn a_watch_on_a_directory_follows_it_and_its_parent() {
    let mut s = Scene::new(LOG, &["a/d/", "b/"]);
    s.watch(&["a", "a/d", "b"]);
    s.rename("a/d", "b/e");
    s.expect(&["MOVE a/d/ b/e/", "MOVE_SELF [a/d]"]);
    s.rename("b", "c");
    s.java.mkdirs(&s.hdfs("c/e/new"));
    s.expect(&["MOVE b/ c/", "MOVE_SELF [b]", "CREATE a/d/new/"]);
}

#[test]
fn a_recursive_delete_reaches_watchers_inside_from_the_bottom_up() {
    let mut s = Scene::new(LOG, &["top/middle/bottom/never-looked-up"]);
    s.mount.relay().take_calls();
    s.watch(&["top/middle/bottom"]);
    // The daemon must know the entries beforehand, as the log names only the top.
    let listings = || s.mount.relay().calls().get("getListing").copied();
    eventually("both watched directories are listed", || {
        listings() >= Some(2)
    });
    s.expect(&[]);
    s.java.delete(&s.hdfs("top"));
    s.expect(&[
        "DELETE top/middle/bottom/never-looked-up",
        "DELETE_SELF [top/middle/bottom]",
        "DELETE top/",
    ]);
}

#[test]
fn a_move_across_the_edge_of_the_mount_gives_one_half() {
    let outside = Cluster::shared().scratch();
    let mut s = Scene::new(LOG, &["f", "d/inner"]);
    s.watch(&[]);
    s.mount.sh("ls -l");
    for name in ["f", "d"] {
        s.java.rename(&s.hdfs(name), &outside.join(name));
    }
    s.expect(&["MOVED_FROM f", "MOVED_FROM d/"]);
    assert_eq!(errno(fs::metadata(s.mount.path("f"))), libc::ENOENT);
    for name in ["f", "d"] {
        s.java.rename(&outside.join(name), &s.hdfs(name));
    }
    s.expect(&["MOVED_TO f", "MOVED_TO d/"]);
    assert_eq!(s.mount.sh("cat f d/inner"), "oldold");
}

#[test]
fn a_move_from_or_to_a_place_never_looked_at_gives_one_half() {
    let mut s = Scene::new(LOG, &["far/away/f", "far/away/d/", "far/off/"]);
    s.watch(&[]);
    s.rename("far/away/f", "f");
    s.rename("far/away/d", "d");
    s.expect(&["MOVED_TO f", "MOVED_TO d/"]);
    s.rename("f", "far/off/f");
    s.rename("d", "far/off/d");
    s.expect(&["MOVED_FROM f", "MOVED_FROM d/"]);
}

#[test]
fn a_directory_whose_name_only_starts_like_the_mounted_one_is_outside() {
    let scratch = Cluster::shared().scratch();
    let recipe = Mount::shared().dir(&scratch.join("logs"));
    let mut s = Scene::on(recipe.option(LOG), &["d/"]);
    s.watch(&["d"]);
    s.java.mkdirs(&scratch.join("logs2/x"));
    s.java.mkdirs(&scratch.join("logsd/x"));
    s.java.mkdirs(&s.hdfs("d/x"));
    s.expect(&["CREATE d/x/"]);
}

#[test]
fn names_arrive_as_the_mount_shows_them() {
    let mut s = Scene::new(LOG, &[]);
    s.watch(&[]);
    for name in ["12\u{f03a}30", "line\nbreak", "数据"] {
        s.java.mkdirs(&s.hdfs(name));
    }
    s.expect(&["CREATE 12:30/", "CREATE line\nbreak/", "CREATE 数据/"]);
}

#[test]
fn when_an_event_arrives_stat_and_read_show_the_change() {
    let mut s = Scene::new(LOG, &[]);
    s.watch(&[]);
    let (f, g) = (s.mount.path("f"), s.mount.path("g"));
    for _ in 0..5 {
        s.java.write(&s.hdfs("f"), "one");
        s.watcher.until("CLOSE_WRITE f");
        assert_eq!(fs::metadata(&f).unwrap().len(), 3);
        let reader = fs::File::open(&f).unwrap();
        assert_eq!(std::io::read_to_string(&reader).unwrap(), "one");

        s.java.append(&s.hdfs("f"), "two");
        s.watcher.until("MODIFY f");
        assert_eq!(fs::metadata(&f).unwrap().len(), 6);
        assert_eq!(std::io::read_to_string(reader).unwrap(), "two");

        s.java.chmod(&s.hdfs("f"), 0o604);
        s.watcher.until("ATTRIB f");
        assert_eq!(fs::metadata(&f).unwrap().mode() & 0o777, 0o604);

        s.rename("f", "g");
        s.watcher.until("MOVE f g");
        assert_eq!(errno(fs::metadata(&f)), libc::ENOENT);
        assert_eq!(fs::read(&g).unwrap(), b"onetwo");

        s.java.delete(&s.hdfs("g"));
        s.watcher.until("DELETE g");
        assert_eq!(errno(fs::metadata(&g)), libc::ENOENT);
    }
}
