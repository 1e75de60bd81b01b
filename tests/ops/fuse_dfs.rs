//! The binary under the names of fuse-dfs: the same defaults, and none of the faults.

use crate::host::{Host, make_home};
use crate::support::*;

const MOUNT: &str = "hadoop-fuse-dfs dfs://localhost:$PORT /mnt/hdfs";

#[test]
fn it_is_shared_and_checks_permissions_unless_told_not_to() {
    let host = Host::with_links();
    for (options, expected) in [("", true), ("-oprivate -o nopermissions", false)] {
        host.sh(&format!("{MOUNT} {options}"));
        let given = host.findmnt("FS-OPTIONS");
        assert_eq!(given.contains("allow_other"), expected, "{given}");
        assert_eq!(given.contains("default_permissions"), expected, "{given}");
        let entered = host.bash("as alice ls /mnt/hdfs$DIR").run();
        assert_eq!(entered.code == Some(0), expected, "{entered:?}");
        host.unmount();
    }
}

#[test]
fn each_way_to_name_the_cluster_mounts_its_root() {
    let host = Host::with_links();
    let root = format!("{}/", Cluster::shared().uri());
    for words in [
        "/mnt/hdfs -s dfs://localhost:$PORT$DIR rw",
        "hdfs://localhost:$PORT /mnt/hdfs -obig_writes,direct_io,max_background=32 -n",
        "/mnt/hdfs -o server=default,entry_timeout=5,attribute_timeout=5",
        "'' /mnt/hdfs -oserver=hdfs://localhost -oport=$PORT",
    ] {
        host.sh(&format!("fuse_dfs {words}; test -d /mnt/hdfs$DIR"));
        assert_eq!(host.findmnt("SOURCE"), root);
        host.unmount();
    }
}

#[test]
fn the_defaults_file_is_run_as_a_script() {
    let host = Host::with_links();
    host.sh(r#"mv /etc/hadoop/{conf,other}
        printf '\xef\xbb\xbfbase=/etc/hadoop\r\n\r\n# Mixed line ends.\r' >/etc/default/hadoop-fuse
        printf 'export HADOOP_CONF_DIR="$base/other"\r\nHADOOP_USER_NAME=carol' >>/etc/default/hadoop-fuse
        hadoop-fuse-dfs /mnt/hdfs -o server=default
        touch /mnt/hdfs$DIR/f"#);
    let status = Cluster::shared().java().stat(&host.hdfs.join("f"));
    assert_eq!(status.owner, "carol");
    host.unmount();

    let script = format!("echo 'HADOOP_USER_NAME=\"carol' >/etc/default/hadoop-fuse; {MOUNT}");
    let broken = host.bash(&script).run();
    assert_eq!(broken.code, Some(32), "{broken:?}");
    assert!(
        broken.stderr.contains("/etc/default/hadoop-fuse"),
        "{broken:?}"
    );
}

#[test]
fn ro_and_protected_keep_files_safe() {
    let host = Host::with_links();
    let java = Cluster::shared().java();
    java.write(&host.hdfs.join("f"), "kept");
    for (words, refusal) in [
        ("ro", "Read-only file system"),
        ("-o protected=/other:$DIR/f", "Permission denied"),
    ] {
        host.sh(&format!("{MOUNT} {words}"));
        for change in ["rm -f f", "mv f g"] {
            let tried = host.bash(&format!("cd /mnt/hdfs$DIR; {change}")).run();
            assert!(tried.stderr.contains(refusal), "{tried:?}");
        }
        host.unmount();
    }
    assert_eq!(java.text(&host.hdfs.join("f")), "kept");
}

#[test]
fn the_trash_numbers_clashes_and_a_failed_move_deletes_nothing() {
    make_home("root");
    let host = Host::with_links();
    let java = Cluster::shared().java();
    host.sh(&format!(
        "{MOUNT} -o usetrash; for text in a b; do
             echo $text >/mnt/hdfs$DIR/f; rm /mnt/hdfs$DIR/f
         done"
    ));
    let trashed = format!("/user/root/.Trash/Current{}", host.hdfs.join("f"));
    assert_eq!(java.text(&trashed), "a\n");
    assert_eq!(java.text(&format!("{trashed}.1")), "b\n");

    // A user with no home in HDFS has nowhere to put a trash.
    let homeless = "echo homeless:x:61077:61001::/:/bin/sh >>/etc/passwd
        setpriv --reuid homeless --regid alice --clear-groups sh -c 'cd /mnt/hdfs$DIR; echo c >g; rm g'";
    let refused = host.bash(homeless).run();
    assert!(refused.stderr.contains("cannot remove"), "{refused:?}");
    assert_eq!(java.text(&host.hdfs.join("g")), "c\n");
    host.unmount();
}

#[test]
fn writes_that_fuse_dfs_dropped_or_misplaced_are_done() {
    let host = Host::with_links();
    let (java, path) = (Cluster::shared().java(), host.hdfs.join("f"));
    java.write(&path, "0123456789");
    host.sh(MOUNT);
    for (change, expected) in [
        ("truncate -s 6 f", "012345"),
        ("printf ab 1<>f", "ab2345"),
        ("printf X | dd of=f conv=notrunc,fsync", "Xb2345"),
    ] {
        host.sh(&format!("cd /mnt/hdfs$DIR; {change}"));
        assert_eq!(java.text(&path), expected, "{change}");
    }
    host.unmount();
}

#[test]
fn debug_stays_in_the_foreground_and_traces() {
    let host = Host::with_links();
    let trace = host.sh(&format!(
        "{MOUNT} -d 2>/run/trace &
         until findmnt /mnt/hdfs >/dev/null; do kill -0 $!; sleep 0.1; done
         test ! -e /mnt/hdfs/traced-name
         kill -0 $!; umount /mnt/hdfs; wait $!; cat /run/trace"
    ));
    assert!(trace.contains("traced-name"), "{trace}");
}
