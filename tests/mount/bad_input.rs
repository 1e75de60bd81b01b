//! Whatever is wrong, the user gets one clear line and a failing status within 10 s.

use crate::support::*;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;

#[track_caller]
fn assert_refused(mount: &Mount, command: &mut Command, clue: &str) {
    let outcome = command.run_within(Duration::from_secs(10));
    assert!(matches!(outcome.code, Some(1 | 32)), "{outcome:?}");
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome:?}");
    assert!(outcome.stderr.contains(clue), "no {clue:?} in {outcome:?}");
    assert!(!is_mounted(mount.root()));
}

#[track_caller]
fn assert_not_mounted(builder: MountBuilder, clue: &str) {
    let mount = builder.prepare();
    assert_refused(&mount, &mut mount.command(), clue);
}

fn assert_server_refused(port: u16) {
    let builder = Mount::shared().via(&format!("hdfs://127.0.0.1:{port}"));
    assert_not_mounted(builder, &port.to_string());
}

/// A server that gives every client the same bytes, and then hangs up or falls silent.
fn server(reply: &'static [u8], hang_up: bool) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let mut kept_open = Vec::new();
        for mut client in listener.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]);
            let _ = client.write_all(reply);
            kept_open.extend((!hang_up).then_some(client));
        }
    });
    port
}

#[test]
fn a_wrong_uri() {
    let port = Cluster::shared().port();
    let http = format!("http://localhost:{port}");
    for (uri, clue) in [(&*http, "hdfs://"), ("hdfs://localhost:99999", "99999")] {
        assert_not_mounted(Mount::shared().via(uri), clue);
    }
}

#[test]
fn a_uri_that_names_nothing_or_a_file() {
    let dir = Cluster::shared().scratch();
    Cluster::shared().java().write(&dir.join("file"), "");
    for path in [dir.join("missing"), dir.join("file")] {
        assert_not_mounted(Mount::shared().dir(&path), &path);
    }
}

#[test]
fn a_wrong_option() {
    for option in ["alow_other", "memory=lots", "memory=1", "uid=-1"] {
        let name = option.split('=').next().unwrap();
        assert_not_mounted(Mount::shared().option(option), name);
    }
}

#[test]
fn a_closed_port() {
    // Bound, so that nothing else takes it, but not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    assert_server_refused(socket.local_addr().unwrap().port());
}

#[test]
fn the_namenodes_http_port() {
    let uri = format!("hdfs://localhost:{}", Cluster::shared().port() + 1);
    assert_not_mounted(Mount::shared().via(&uri), "HTTP");
}

#[test]
fn a_server_that_never_answers() {
    assert_server_refused(server(b"", false));
}

#[test]
fn a_truncated_frame() {
    assert_server_refused(server(b"\0\0\0\x40\x1a\x08", true));
}

#[test]
fn an_oversized_frame() {
    assert_server_refused(server(b"\x7f\xff\xff\xff\x1a\x08", false));
}

#[test]
fn a_missing_mount_point() {
    let mount = Mount::shared().prepare();
    fs::remove_dir(mount.root()).unwrap();
    assert_refused(&mount, &mut mount.command(), mount.root().to_str().unwrap());
}

#[test]
fn no_fuse_device() {
    let mount = Mount::shared().prepare();
    let script = r#"mount -t tmpfs none /dev; mknod -m 666 /dev/null c 1 3; exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-ec", script, "sh"]);
    command.args(mount.command().get_args());
    assert_refused(&mount, mount.cluster().apply(&mut command), "/dev/fuse");
}

#[test]
fn broken_xml() {
    let conf = temp_dir();
    fs::write(
        conf.path().join("core-site.xml"),
        "<configuration><property>",
    )
    .unwrap();
    let builder = Mount::shared().env("HADOOP_CONF_DIR", conf.path());
    assert_not_mounted(builder, "core-site.xml");
}
