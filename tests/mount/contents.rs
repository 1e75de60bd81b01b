//! Bytes go through unchanged, both ways, at sizes around chunk, packet and block boundaries.

use crate::support::*;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

const CHUNK: usize = 512;
/// What fits into one of Java's 64 KiB packets.
const JAVA_PACKET: usize = 126 * CHUNK;
const BLOCK: usize = MIB;

fn around(boundaries: &[usize]) -> Vec<usize> {
    boundaries.iter().flat_map(|&n| [n - 1, n, n + 1]).collect()
}

fn sizes() -> Vec<usize> {
    around(&[1, CHUNK, JAVA_PACKET, 64 * KIB, 512 * KIB, BLOCK, 3 * BLOCK])
}

fn small_blocks() -> (Mount, Witness) {
    let mount = Mount::shared().set("dfs.blocksize", BLOCK).mount();
    let java = mount.java().set("dfs.blocksize", BLOCK);
    (mount, java)
}

fn append(mount: &Mount, name: &str, data: &[u8]) {
    let mut file = File::options().append(true).open(mount.path(name)).unwrap();
    file.write_all(data).unwrap();
    close(file).unwrap();
}

#[test]
fn java_reads_what_the_mount_wrote_as_soon_as_close_returns() {
    let (mount, java) = small_blocks();
    for size in sizes() {
        let name = size.to_string();
        write_file(&mount.path(&name), &seeded(size as u64, size)).unwrap();
        assert_eq!(java.verify_seeded(&mount.hdfs(&name), size as u64), size);
        assert_eq!(java.stat(&mount.hdfs(&name)).length, size as u64);
        assert_eq!(java.blocks(&mount.hdfs(&name)).len(), size.div_ceil(BLOCK));
    }
}

#[test]
fn the_mount_reads_what_java_wrote() {
    let (mount, java) = small_blocks();
    for size in sizes() {
        let name = size.to_string();
        java.write_seeded(&mount.hdfs(&name), size as u64, size);
        let path = mount.path(&name);
        assert_eq!(fs::metadata(&path).unwrap().len(), size as u64);
        assert_same(&fs::read(&path).unwrap(), &seeded(size as u64, size));
    }
}

#[test]
fn each_side_appends_to_the_others_file_at_every_boundary() {
    let (mount, java) = small_blocks();
    for size in around(&[1, CHUNK, BLOCK]) {
        let (name, data) = (size.to_string(), seeded(1, size + 2000));
        let path = mount.hdfs(&name);
        java.write_seeded(&path, 1, size);
        append(&mount, &name, &data[size..size + 1]);
        append(&mount, &name, &data[size + 1..size + 1000]);
        eventually("the file is closed", || java.is_closed(&path));
        java.append(&path, &data[size + 1000..]);
        assert_eq!(java.verify_seeded(&path, 1), data.len());
        assert_same(&fs::read(mount.path(&name)).unwrap(), &data);
    }
}

#[test]
fn writes_of_any_size_with_syncs_between_make_the_same_file() {
    let (mount, java) = small_blocks();
    let mut random = fastrand::Rng::with_seed(3);
    let mut file = File::create(mount.path("f")).unwrap();
    let mut length = 0;
    while length < 5 * BLOCK {
        let bits = random.u32(1..20);
        let size = random.usize(1..1 << bits);
        file.write_all(&seeded_at(2, length as u64, size)).unwrap();
        length += size;
        if random.u8(..8) == 0 {
            file.sync_all().unwrap();
            assert_eq!(java.verify_seeded(&mount.hdfs("f"), 2), length);
        }
    }
    close(file).unwrap();
    assert_eq!(java.verify_seeded(&mount.hdfs("f"), 2), length);
}

#[test]
fn every_datanode_of_the_pipeline_holds_the_bytes() {
    let mount = Mount::new();
    let data = seeded(4, 2 * MIB + 5);
    write_file(&mount.path("f"), &data).unwrap();
    let block = eventually_some("three replicas are reported", || {
        let block = mount.java().blocks(&mount.hdfs("f")).pop()?;
        (block.ports.len() == 3).then_some(block)
    });
    for datanode in ["dn0", "dn1", "dn2"] {
        let replica = mount.cluster().replica(datanode, &block);
        assert_same(&fs::read(replica).unwrap(), &data);
    }
}

#[test]
fn seeks_and_positioned_reads_land_on_the_right_bytes() {
    let (mount, java) = small_blocks();
    let data = seeded(5, 6 * BLOCK + 77);
    java.write_seeded(&mount.hdfs("f"), 5, data.len());
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..10 {
        let mut file = File::open(mount.path("f")).unwrap();
        for _ in 0..10 {
            let start = random.usize(..data.len());
            let mut found = vec![0; random.usize(..300 * KIB).min(data.len() - start)];
            if random.bool() {
                file.seek(SeekFrom::Start(start as u64)).unwrap();
                file.read_exact(&mut found).unwrap();
            } else {
                file.read_exact_at(&mut found, start as u64).unwrap();
            }
            assert_same(&found, &data[start..start + found.len()]);
        }
        let end = data.len() as u64;
        assert_eq!(file.read_at(&mut [0; 9], end - 4).unwrap(), 4);
        assert_eq!(file.read_at(&mut [0; 9], end + BLOCK as u64).unwrap(), 0);
    }
}

#[test]
fn one_handle_carries_several_streams() {
    const SHARE: usize = 3 * MIB;
    let (mount, java) = small_blocks();
    java.write_seeded(&mount.hdfs("f"), 6, 4 * SHARE);
    let file = &File::open(mount.path("f")).unwrap();
    std::thread::scope(|threads| {
        for first in (0..4 * SHARE).step_by(SHARE) {
            threads.spawn(move || {
                let mut found = vec![0; 96 * KIB];
                for offset in (first as u64..(first + SHARE) as u64).step_by(found.len()) {
                    file.read_exact_at(&mut found, offset).unwrap();
                    assert_same(&found, &seeded_at(6, offset, found.len()));
                }
            });
        }
    });
}

#[test]
fn a_file_of_more_blocks_than_one_lookup_returns_is_read_whole() {
    let (mount, java) = small_blocks();
    let data = seeded(7, 14 * BLOCK + 1);
    write_file(&mount.path("f"), &data).unwrap();
    assert_eq!(java.verify_seeded(&mount.hdfs("f"), 7), data.len());
    let reader = Mount::shared().dir(&mount.hdfs(""));
    let reader = reader.set("dfs.blocksize", BLOCK).mount();
    assert_same(&fs::read(reader.path("f")).unwrap(), &data);
}

#[test]
fn blocks_of_uneven_length_are_read_by_their_own_offsets() {
    let (mount, java) = small_blocks();
    let data = seeded(8, BLOCK + 3000);
    let [first, second, third] = ["a", "b", "c"].map(|name| mount.hdfs(name));
    java.write(&first, &data[..700]);
    java.write(&second, &data[700..BLOCK + 1001]);
    java.write(&third, &data[BLOCK + 1001..]);
    java.concat(&first, &[&second, &third]);
    assert_same(&fs::read(mount.path("a")).unwrap(), &data);
}
