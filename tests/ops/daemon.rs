//! What the daemon keeps of the command that started it, and where it logs.

use crate::host::Host;
use crate::support::*;

#[test]
fn the_daemon_holds_nothing_of_its_caller() {
    let host = Host::with_links();
    // `$(...)` returns only once every process has let go of its pipe.
    let facts = host.sh(
        r#"mkdir /mnt/start; mount -t tmpfs tmpfs /mnt/start; cd /mnt/start
        ulimit -Sn 100
        said=$(flock lock hdfs-fuse mount $URI ../hdfs -o conf=../../etc/hadoop/conf 2>&1 7>held)
        flock --nonblock lock true
        cd /; umount /mnt/start
        pid=$(hdfs-fuse stats /mnt/hdfs --json | jq .pid)
        echo "said: $said"
        echo "session: $(($(cut -d' ' -f6 /proc/$pid/stat) - pid))"
        echo "files: $(($(prlimit -p $pid -n -o SOFT --noheadings) - $(ulimit -Hn)))""#,
    );
    assert_eq!(facts, "said: \nsession: 0\nfiles: 0");
    host.sh("touch /mnt/hdfs/f");
    host.unmount();
}

#[test]
fn the_log_goes_to_syslog_without_chatter() {
    let host = Host::with_links();
    host.sh(
        "hdfs-fuse mount $URI /mnt/hdfs; cd /mnt/hdfs; seq 9 >f; cp f g; ls -l; ln f h || true",
    );
    host.unmount();
    let log = host.syslog();
    // 29 is the facility daemon, at the level notice.
    assert!(log.contains("<29>") && log.contains(" hdfs-fuse["), "{log}");
    assert!(log.contains(&host.hdfs.uri()), "{log}");
    assert!(!log.contains("Not Implemented"), "{log}");
}

#[test]
fn a_failure_at_boot_is_in_syslog_too() {
    let host = Host::with_links();
    let failed = host.bash("hdfs-fuse mount $URI /mnt/nowhere").run();
    assert_eq!(failed.code, Some(32), "{failed:?}");
    eventually("it is logged", || host.syslog().contains("/mnt/nowhere"));
}
