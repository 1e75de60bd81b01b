//! The cluster that most of these tests share, and ways to look at its block groups.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use parking_lot::{RwLock, RwLockReadGuard};

use crate::support::*;

pub const RS_3_2: &str = "RS-3-2-1024k";
pub const RS_6_3: &str = "RS-6-3-1024k";
pub const XOR: &str = "XOR-2-1-1024k";
pub const BLOCK: usize = 2 * MIB;
pub const DATANODES: usize = 9;

/// Has a KMS with simple authentication. Whoever stops a daemon takes the lock for writing.
pub static WIDE: LazyLock<RwLock<Cluster>> = LazyLock::new(|| {
    let cluster = Cluster::builder().datanodes(DATANODES).kms();
    let cluster = cluster.set("dfs.blocksize", BLOCK);
    // A wide group needs every DataNode, however busy.
    let cluster = cluster.set("dfs.namenode.redundancy.considerLoad", false);
    let cluster = cluster.start();
    refuse_keys_to_bob(&cluster);
    RwLock::new(cluster)
});

/// Does not queue behind a test that waits to have the cluster to itself.
pub fn wide() -> RwLockReadGuard<'static, Cluster> {
    WIDE.read_recursive()
}

/// The KMS notices within a second or two; see [`await_refusal`].
pub fn refuse_keys_to_bob(cluster: &Cluster) {
    let path = cluster.conf_dir().join("kms-acls.xml");
    let rule = "<property><name>hadoop.kms.blacklist.DECRYPT_EEK</name><value>bob</value></property></configuration>";
    let acls = fs::read_to_string(&path).unwrap();
    fs::write(&path, acls.replace("</configuration>", rule)).unwrap();
}

/// Asks with one of bob's commands. A JVM would remember bob's session for all its users.
pub fn await_refusal(command: impl Fn() -> Command) {
    eventually("the KMS refuses bob", || command().run().stdout.is_empty());
}

/// A mount whose root has this policy.
pub fn striped(builder: MountBuilder, policy: &str) -> Mount {
    let mount = builder.mount();
    mount.java().set_ec_policy(&mount.hdfs(""), policy);
    mount
}

/// Makes a directory that anyone may write, and an encryption zone of it with a key of its own.
pub fn make_zone(mount: &Mount, name: &str) {
    let (java, dir) = (mount.java(), mount.hdfs(name));
    java.mkdirs(&dir);
    java.chmod(&dir, 0o777);
    java.create_zone(&dir, &format!("key{}", fastrand::u64(..)));
}

pub fn append(mount: &Mount, name: &str, data: &[u8]) -> std::io::Result<()> {
    let mut file = File::options().append(true).open(mount.path(name))?;
    file.write_all(data)?;
    close(file)
}

pub fn await_close(mount: &Mount, name: &str) {
    let java = mount.java();
    eventually("the file is closed", || java.is_closed(&mount.hdfs(name)));
}

pub fn group_lengths(mount: &Mount, name: &str) -> Vec<usize> {
    let groups = mount.java().blocks(&mount.hdfs(name));
    groups.iter().map(|group| group.length as usize).collect()
}

/// The files in which DataNodes keep the blocks of a group, by index. An empty block has none.
pub fn block_files(cluster: &Cluster, group: &Block) -> Vec<Option<PathBuf>> {
    let data = cluster.dir().join("data");
    let script = format!("find {data:?} -path '*/finalized/*' -name 'blk_-*'");
    let found = bash(&script).run().stdout;
    let file_of = |index| {
        let name = format!("/blk_{}", group.id + index);
        let path = found.lines().find(|path| path.ends_with(&name));
        path.map(PathBuf::from)
    };
    (0..16).map(file_of).collect()
}

/// Both clients read the seed's bytes, and no more or fewer.
#[track_caller]
pub fn assert_holds(mount: &Mount, name: &str, seed: u64, len: usize) {
    assert_eq!(mount.java().verify_seeded(&mount.hdfs(name), seed), len);
    assert_same(&fs::read(mount.path(name)).unwrap(), &seeded(seed, len));
}

/// A script that `user` runs from `/`. `$M` is the mount's root.
pub fn script_of(user: User, mount: &Mount, script: &str) -> Command {
    let mut command = bash(script);
    user.apply(command.env("M", mount.root()).current_dir("/"));
    command
}

#[track_caller]
pub fn assert_denied(command: &mut Command) {
    let Outcome { stdout, stderr, .. } = command.run();
    let denied = stdout.is_empty() && stderr.contains("Permission denied");
    assert!(denied, "{command:?} gave {stdout:?} and {stderr:?}");
}
