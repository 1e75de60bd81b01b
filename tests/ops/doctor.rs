//! `doctor` on sound and on broken hosts and clusters.

use crate::host::Host;
use crate::support::*;

/// Checks the exit status, and that a line starts with `finding` and it or the next has `detail`.
#[track_caller]
fn assert_finds(report: &Outcome, code: i32, finding: &str, detail: &str) {
    let from_there = report
        .stdout
        .lines()
        .skip_while(|line| !line.starts_with(finding));
    let found = from_there.take(2).any(|line| line.contains(detail));
    assert!(
        found,
        "no {finding:?} with {detail:?} in\n{}",
        report.stdout
    );
    assert_eq!(report.code, Some(code), "{}", report.stdout);
}

#[test]
fn a_sound_set_up_passes() {
    let host = Host::with_links();
    let root = host.bash("hdfs-fuse doctor").run();
    assert_finds(&root, 0, "ok    NameNode", "active");
    assert_finds(&root, 0, "ok    DataNodes", "3 of 3");
    assert_finds(&root, 0, "ok    edit log", "may be read");
    assert_finds(&root, 0, "warn  service RPC", "servicerpc-address");
    let alice = host.bash("as alice hdfs-fuse doctor $URI").run();
    assert_finds(&alice, 0, "ok    credentials", "alice");
    assert_finds(&alice, 0, "warn  edit log", "superusergroup");
}

#[test]
fn each_fault_of_the_host_comes_with_its_cure() {
    let host = Host::with_links();
    let java = Cluster::shared().java();
    java.mkdirs(&host.hdfs.join("closed"));
    java.chmod(&host.hdfs.join("closed"), 0o700);
    for (script, finding, cure) in [
        ("doctor -o events=log", "FAIL  edit log", "superusergroup"),
        ("doctor $URI/missing", "FAIL  directory", "exists"),
        ("doctor $URI/closed", "FAIL  directory", "r-x"),
        ("doctor -o conf=/nowhere", "FAIL  configuration", "conf="),
    ] {
        let report = host.bash(&format!("as alice hdfs-fuse {script}")).run();
        assert_finds(&report, 1, finding, cure);
    }
    for (damage, finding, cure) in [
        (": >/etc/fuse.conf", "FAIL  fuse.conf", "user_allow_other"),
        (
            "chmod u-s /usr/bin/fusermount3",
            "FAIL  fusermount3",
            "fuse3",
        ),
        ("chmod 600 /dev/fuse", "FAIL  /dev/fuse", "chmod 666"),
        ("rm /dev/fuse", "FAIL  /dev/fuse", "modprobe fuse"),
        (
            "echo '<' >/etc/hadoop/conf/core-site.xml",
            "FAIL  conf",
            "core-site.xml",
        ),
    ] {
        let script = format!("{damage}; as alice hdfs-fuse doctor -o allow_other");
        assert_finds(&host.bash(&script).run(), 1, finding, cure);
    }
}

#[test]
fn updatedb_must_be_told_to_keep_out() {
    let host = Host::with_links();
    let with = |conf: &str| {
        let script = format!("echo '{conf}' >/etc/updatedb.conf; hdfs-fuse doctor");
        host.bash(&script).run()
    };
    assert_finds(
        &with(r#"PRUNEFS="nfs fuse.sshfs""#),
        0,
        "warn  updatedb",
        "PRUNEFS",
    );
    assert_finds(
        &with(r#"PRUNEFS="nfs fuse.hdfs""#),
        0,
        "ok    updatedb",
        "alone",
    );
    host.sh("hdfs-fuse mount $URI /mnt/hdfs");
    assert_finds(
        &with(r#"PRUNEPATHS="/tmp /mnt""#),
        0,
        "ok    updatedb",
        "alone",
    );
    host.unmount();
}

#[test]
fn each_namenode_and_datanode_is_judged() {
    let cluster = Cluster::builder().ha().service_rpc().datanodes(2).start();
    let doctor = || cluster.hdfs_fuse().arg("doctor").run();
    let sound = doctor();
    assert_finds(&sound, 0, "ok    NameNode", "active");
    assert_finds(&sound, 0, "ok    NameNode", "standby");
    assert_finds(&sound, 0, "ok    service RPC", "own");

    cluster.kill("nn1");
    cluster.kill("dn0");
    let limping = doctor();
    assert_finds(&limping, 0, "warn  NameNode", "firewall");
    let dead = format!(":{}", cluster.datanode_port(0));
    assert_finds(&limping, 0, "warn  DataNodes: 1 of 2", &dead);

    cluster.kill("dn1");
    assert_finds(&doctor(), 1, "FAIL  DataNodes", "datanode.hostname");
    cluster.transition("nn0", "Standby");
    assert_finds(&doctor(), 1, "FAIL  NameNode", "no other is active");
}

#[test]
fn kerberos_credentials_are_tried() {
    let cluster = Cluster::builder().kerberos("authentication").start();
    let doctor = |options: &str| {
        let mut command = cluster.hdfs_fuse();
        command.env("KRB5CCNAME", cluster.dir().join("no-ticket"));
        command.args(["doctor", "-o", options]).run()
    };
    assert_finds(&doctor(""), 1, "FAIL  credentials", "kinit");
    let keytab = format!("keytab={}/alice.keytab", cluster.dir().display());
    let report = doctor(&format!("{keytab},principal=alice"));
    assert_finds(&report, 0, "ok    credentials", "alice@");
}
