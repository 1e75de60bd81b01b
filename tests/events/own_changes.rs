//! The kernel raises the mount's own changes, so their echo from HDFS must raise nothing.

use crate::scene::{LOG, POLL, Scene};
use crate::support::{Mount, eventually};

const WORK: &str = "mkdir d; echo 1 >f; echo 2 >>f; chmod 600 f; mv f g; truncate -s 0 g; touch -d @9 d; rm g; mv d e";
const RAISED: [&str; 14] = [
    "CREATE d/",
    "CREATE f",
    "MODIFY f",
    "CLOSE_WRITE f",
    "MODIFY f",
    "CLOSE_WRITE f",
    "ATTRIB f",
    "MOVE f g",
    "MODIFY g",
    "CLOSE_WRITE g",
    "ATTRIB d/",
    "DELETE g",
    "MOVE d/ e/",
    "CREATE kept",
];

fn raised_once(source: &str) {
    let mut s = Scene::new(source, &[]);
    s.watch(&[]);
    s.mount.sh(WORK);
    s.mount.sh("echo 3 >kept");
    s.expect(&[&RAISED[..], &["MODIFY kept", "CLOSE_WRITE kept"]].concat());
    eventually("the file is complete", || s.java.is_closed(&s.hdfs("kept")));
    s.expect(&[]);
}

#[test]
fn the_log_does_not_raise_them_again() {
    raised_once(LOG);
}

#[test]
fn polling_does_not_raise_them_again() {
    raised_once(POLL);
}

#[test]
fn publishing_shows_no_temporary_name_and_keeps_the_watch_on_the_file() {
    for source in [LOG, POLL] {
        let mut s = Scene::new(source, &["d/f", "f"]);
        s.watch(&["d/f"]);
        s.mount.sh("printf N 1<>f; printf N 1<>d/f");
        s.expect(&[
            "MODIFY f",
            "CLOSE_WRITE f",
            "MODIFY [d/f]",
            "CLOSE_WRITE [d/f]",
        ]);
        s.java.chmod(&s.hdfs("d/f"), 0o600);
        s.expect_next(&["ATTRIB [d/f]"]);
    }
}

#[test]
fn the_same_change_by_another_client_is_not_taken_for_an_echo() {
    let mut s = Scene::new(LOG, &[]);
    s.watch(&[]);
    let (local, remote) = (s.mount.path("d"), s.hdfs("d"));
    for _ in 0..10 {
        std::fs::create_dir(&local).unwrap();
        s.java.delete(&remote);
        s.java.mkdirs(&remote);
        s.expect(&["CREATE d/", "DELETE d/", "CREATE d/"]);
        s.mount.sh("chmod 700 d");
        s.expect_next(&["ATTRIB d/"]);
        s.java.chmod(&remote, 0o700);
        s.java.chmod(&remote, 0o750);
        s.expect_next(&["ATTRIB d/"]);
        s.events();
        std::fs::remove_dir(&local).unwrap();
        s.java.mkdirs(&remote);
        s.java.delete(&remote);
        s.expect(&["DELETE d/", "CREATE d/", "DELETE d/"]);
    }
}

#[test]
fn a_change_that_failed_here_hides_no_remote_one() {
    let mut s = Scene::new(LOG, &["d/f"]);
    s.watch(&[]);
    s.mount.sh("! rmdir d");
    s.java.delete(&s.hdfs("d"));
    s.expect(&["DELETE d/"]);
}

#[test]
fn a_remote_append_right_after_our_own_is_raised() {
    let mut s = Scene::new(LOG, &["f"]);
    s.watch(&[]);
    s.mount.sh("printf ' ours' >>f");
    eventually("the file is complete", || s.java.is_closed(&s.hdfs("f")));
    s.java.append(&s.hdfs("f"), " theirs");
    s.expect(&["MODIFY f", "CLOSE_WRITE f", "MODIFY f", "CLOSE_WRITE f"]);
}

#[test]
fn what_another_mount_publishes_is_moved_in() {
    let mut s = Scene::new(LOG, &["f"]);
    s.watch(&[]);
    assert_eq!(s.mount.sh("cat f"), "old");
    let other = Mount::shared().dir(&s.hdfs("")).mount();
    other.sh("printf O 1<>f");
    s.expect(&["MOVED_TO f"]);
    assert_eq!(s.mount.sh("cat f"), "Old");
}
