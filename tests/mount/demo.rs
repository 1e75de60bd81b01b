//! scripts/demo, which is the first thing that a reader of the README runs.

use crate::support::*;
use std::process::Command;
use std::time::Duration;

#[test]
fn the_demo_shows_a_file_and_an_event_and_stops_cleanly() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/demo");
    let parent = temp_dir();
    let dir = parent.path().join("demo");
    let stop = [script.as_ref(), dir.as_os_str()];
    let janitor = Janitor::new(Duration::from_secs(600), r#""$1" stop "$2""#, &stop);

    let mut demo = Command::new(script);
    let shown = demo
        .arg("start")
        .arg(&dir)
        .env("HDFS_FUSE_TEST_BINARY", binary())
        .ok();
    for line in [
        "Hello from the mount",
        "CREATE,ISDIR incoming",
        "Hello from Java",
    ] {
        assert!(shown.lines().any(|found| found == line), "{shown}");
    }
    assert!(is_mounted(&dir.join("mnt")));

    Command::new(script).arg("stop").arg(&dir).ok();
    assert!(!is_mounted(&dir.join("mnt")) && !dir.exists());
    drop(janitor);
}
