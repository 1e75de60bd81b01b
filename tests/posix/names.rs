//! Names that HDFS refuses, and calls that it has no way to serve.

use crate::checks::{TEMPORARY_PREFIX, failure};
use crate::support::{Mount, errno};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;

#[test]
fn a_colon_is_escaped_reversibly() {
    let mount = Mount::new();
    mount.sh("mkdir 12:00; echo 1 >12:00/a:b; echo 2 >12:00/a%3Ab; mv 12:00/a:b 12:00/::; printf 3 1<>12:00/::");
    let dir = mount.hdfs("12\u{f03a}00");
    assert_eq!(mount.java().names(&dir), ["\u{f03a}\u{f03a}", "a%3Ab"]);
    let other = Mount::shared().dir(&mount.hdfs("")).mount();
    assert_eq!(other.sh("grep -r . | sort"), "12:00/:::3\n12:00/a%3Ab:2");
}

#[test]
fn unusual_names_are_stored_as_they_are() {
    let mount = Mount::new();
    let longest = "é".repeat(127) + "x";
    let names = [
        " ",
        "%2F",
        "*?[a]{b}",
        "...",
        ".reserved",
        "a\\b",
        "line\nbreak",
        &longest,
        "😀",
    ];
    for name in names {
        fs::write(mount.path(name), "old").unwrap();
        // Publishing must not need a longer name than the file's own.
        std::io::Write::write_all(&mut crate::checks::open_rw(mount.path(name)), b"new").unwrap();
        assert_eq!(mount.java().text(&mount.hdfs(name)), "new");
    }
    let mut stored = mount.java().names(&mount.hdfs(""));
    stored.sort();
    assert_eq!(stored, names);
}

#[test]
fn names_that_cannot_be_stored_get_the_right_errno() {
    let mount = Mount::new();
    fs::write(mount.path("f"), "").unwrap();
    let cases = [
        (b"latin-\xe9".to_vec(), libc::EILSEQ),
        ("a\u{f03a}b".into(), libc::EINVAL),
        (format!("{TEMPORARY_PREFIX}x").into(), libc::EINVAL),
        (".snapshot".into(), libc::EINVAL),
        ("x".repeat(256).into(), libc::ENAMETOOLONG),
        (":".repeat(86).into(), libc::ENAMETOOLONG),
    ];
    for (name, expected) in cases {
        let path = mount.path(OsStr::from_bytes(&name));
        let found = [
            errno(File::create(&path)),
            errno(fs::create_dir(&path)),
            errno(std::os::unix::fs::symlink("f", &path)),
            errno(fs::rename(mount.path("f"), &path)),
        ];
        assert_eq!(found, [expected; 4], "{path:?}");
    }
    assert_eq!(mount.java().names(&mount.hdfs("")), ["f"]);
}

#[test]
fn hard_links_and_special_files_are_eperm() {
    let mount = Mount::new();
    mount.sh("echo x >f");
    for script in ["ln f link", "mkfifo fifo", "mknod device c 1 3"] {
        assert_eq!(
            failure(&mount, script),
            "Operation not permitted",
            "{script}"
        );
    }
    let socket = std::os::unix::net::UnixListener::bind(mount.path("socket"));
    assert_eq!(errno(socket), libc::EPERM);
    assert_eq!(mount.java().names(&mount.hdfs("")), ["f"]);
}

#[test]
fn exchanging_two_names_is_einval_and_changes_neither() {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    let mount = Mount::new();
    mount.sh("echo a >a; echo b >b");
    let result = renameat_with(
        CWD,
        mount.path("a"),
        CWD,
        mount.path("b"),
        RenameFlags::EXCHANGE,
    );
    assert_eq!(result, Err(rustix::io::Errno::INVAL));
    assert_eq!(mount.sh("cat a b"), "a\nb");
}
