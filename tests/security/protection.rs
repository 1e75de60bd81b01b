//! RPC and data transfer at each level of protection, and with each cipher.

use crate::clusters::*;
use crate::support::*;

fn exchange_at(level: &str) {
    let mount = Mount::on(&KERBEROS).set("hadoop.rpc.protection", level);
    let mount = mount.set("dfs.data.transfer.protection", level).mount();
    exchange(&mount, BLOCK + 70_001);
    // A reply that is longer than the buffer that SASL agrees on.
    mount.java().mkdir_many(&mount.hdfs("many"), 1000, 8);
    assert_eq!(mount.sh("ls many | wc -l"), "1000");
}

#[test]
fn authentication() {
    exchange_at("authentication");
}

#[test]
fn integrity() {
    exchange_at("integrity");
}

#[test]
fn privacy() {
    exchange_at("privacy");
}

#[test]
fn data_is_encrypted_with_aes_under_the_namenodes_key() {
    exchange(&Mount::on(&STRICT).mount(), BLOCK + 70_001);
}

#[test]
fn data_is_encrypted_without_aes_or_kerberos() {
    let cluster = Cluster::builder().datanodes(1);
    let cluster = cluster.set("dfs.block.access.token.enable", true);
    let cluster = cluster.set("dfs.encrypt.data.transfer", true);
    let cluster = cluster.set("dfs.encrypt.data.transfer.algorithm", "rc4");
    exchange(&Mount::on(&cluster.start()).mount(), 140_001);
}

#[test]
fn a_level_that_the_cluster_does_not_offer_is_refused() {
    let message = refusal(Mount::on(&STRICT).set("hadoop.rpc.protection", "integrity"));
    assert_contains(
        &message,
        r#""privacy", which hadoop.rpc.protection does not allow"#,
    );
}
