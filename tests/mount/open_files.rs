//! Files that are still being written, by the mount or by another client.

use crate::support::*;
use std::fs::{self, File};
use std::io::Write;
use std::time::Duration;

#[test]
fn the_mount_reads_all_that_a_remote_writer_has_flushed() {
    let mount = Mount::new();
    let java = mount.java().set("dfs.blocksize", MIB);
    let writer = java.create_writer(&mount.hdfs("f"));
    assert_eq!(fs::read(mount.path("f")).unwrap(), b"");
    let mut length = 0;
    for size in [1, 700, MIB - 701, 1, 100 * KIB] {
        writer.hflush(seeded_at(1, length as u64, size));
        length += size;
        assert_same(&fs::read(mount.path("f")).unwrap(), &seeded(1, length));
    }
    writer.close();
    assert_same(&fs::read(mount.path("f")).unwrap(), &seeded(1, length));
}

#[test]
fn fsync_shows_data_and_length_while_the_file_stays_open() {
    let mount = Mount::new();
    let (java, path) = (mount.java(), mount.hdfs("f"));
    let mut file = File::create(mount.path("f")).unwrap();
    for length in [100, 200, 300] {
        file.write_all(&seeded_at(2, length - 100, 100)).unwrap();
        file.sync_all().unwrap();
        assert_eq!(java.verify_seeded(&path, 2) as u64, length);
        assert_eq!(java.stat(&path).length, length);
    }
    close(file).unwrap();
    eventually("the file is closed", || java.is_closed(&path));
}

#[test]
fn an_open_sees_what_another_client_closed_just_before() {
    for events in ["events=off", "events=auto"] {
        let mount = Mount::shared().option(events).mount();
        for round in 0..10 {
            let data = seeded(round, 5000 - round as usize / 2 * 100);
            mount.java().write(&mount.hdfs("f"), &data);
            assert_same(&fs::read(mount.path("f")).unwrap(), &data);
        }
    }
}

#[test]
fn an_idle_pipeline_outlives_the_datanodes_read_timeout() {
    let cluster = Cluster::builder().set("dfs.client.socket-timeout", 3000);
    let mount = Mount::on(&cluster.start()).mount();
    let mut file = File::create(mount.path("f")).unwrap();
    file.write_all(&seeded(3, 1000)).unwrap();
    file.sync_all().unwrap();
    std::thread::sleep(Duration::from_secs(7));
    file.write_all(&seeded_at(3, 1000, 1000)).unwrap();
    close(file).unwrap();
    assert_eq!(mount.java().verify_seeded(&mount.hdfs("f"), 3), 2000);
    let log = mount.cluster().log("dn0");
    assert!(!log.contains("SocketTimeoutException"), "{log}");
}
