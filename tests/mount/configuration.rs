//! Hadoop's own configuration files decide where and how the mount writes.

use crate::support::*;
use std::fs;

fn site(body: &str) -> String {
    format!("<configuration xmlns:xi=\"http://www.w3.org/2001/XInclude\">{body}</configuration>")
}

fn property(name: &str, value: &str, more: &str) -> String {
    format!("<property><name>{name}</name><value>{value}</value>{more}</property>")
}

#[test]
fn variables_includes_final_values_and_suffixes_are_honoured() {
    let conf = temp_dir();
    let core =
        property("dfs.replication", "2", "<final>true</final>") + &property("mebibytes", "3", "");
    let hdfs = property("dfs.replication", "1", "") + "<xi:include href=\"more.xml\"/>";
    let more = property("dfs.blocksize", "${mebibytes}m", "");
    for (name, body) in [("core-site", core), ("hdfs-site", hdfs), ("more", more)] {
        fs::write(conf.path().join(name).with_extension("xml"), site(&body)).unwrap();
    }
    let mount = Mount::shared().env("HADOOP_CONF_DIR", conf.path()).mount();
    mount.sh("echo x >f");
    let stored = mount.java().stat(&mount.hdfs("f"));
    assert_eq!((stored.replication, stored.block_size), (2, 3 << 20));
}

#[test]
fn without_a_uri_the_default_filesystem_is_mounted() {
    let place = Mount::shared().prepare();
    place.java().write(&place.hdfs("f"), "found");
    let mut command = place.cluster().hdfs_fuse();
    command.arg("mount").arg(place.root()).ok();
    let from_the_root = place.path(&place.hdfs("f")[1..]);
    assert_eq!(fs::read(from_the_root).unwrap(), b"found");
}

#[test]
fn a_full_uri_needs_no_configuration_files() {
    let empty = temp_dir();
    let mount = Mount::shared().env("HADOOP_CONF_DIR", empty.path()).mount();
    mount.sh("echo x >f");
    let stored = mount.java().stat(&mount.hdfs("f"));
    assert_eq!((stored.replication, stored.block_size), (3, 128 << 20));
}
