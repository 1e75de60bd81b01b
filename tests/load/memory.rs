//! One budget covers buffers and caches, however many readers or entries there are.

use crate::support::*;
use crate::{mount_on, size};
use std::fs::{self, File};
use std::io::Read;
use std::sync::Barrier;
use std::time::Instant;

const OVERHEAD: usize = 64 * MIB;

#[test]
fn parallel_readers_all_make_progress_within_the_budget() {
    let (readers, budget) = (size(100, 1000), size(32, 512) * MIB);
    // Each reader has a file of its own, or the kernel's cache would serve most of them.
    let (cluster, length) = (Cluster::shared(), 2 * MIB);
    let mount = mount_on(&cluster)
        .option(format!("memory={budget}"))
        .mount();
    let java = cluster.java().set("dfs.replication", 1);
    java.create_many(&mount.hdfs(""), readers, length, 4);
    let (all_have_begun, started) = (Barrier::new(readers), Instant::now());
    in_parallel(readers, readers, |seed| {
        let mut found = vec![0; 128 * KIB];
        let mut file = File::open(mount.path(seed.to_string()));
        for offset in (0..length).step_by(found.len()) {
            let read = file.as_mut().map(|file| file.read_exact(&mut found));
            if offset == 0 {
                all_have_begun.wait();
            }
            read.unwrap().unwrap();
            assert_same(&found, &seeded_at(seed as u64, offset as u64, found.len()));
        }
    });
    let peak = mount.memory("VmHWM");
    println!(
        "{readers} readers: {:.1?}, peak {} MiB",
        started.elapsed(),
        peak / MIB
    );
    assert!(peak <= budget + OVERHEAD, "{} MiB", peak / MIB);
}

#[test]
fn a_listing_costs_in_proportion_and_its_memory_comes_back() {
    let (cluster, most) = (Cluster::shared(), size(5000, 1_000_000));
    for count in [most / 10, most] {
        let dir = cluster.scratch();
        cluster.java().mkdir_many(&dir, count, 32);
        cluster.java().roll_edits();
        let mount = mount_on(&cluster).dir(&dir).mount();
        let (base, started) = (mount.memory("VmRSS"), Instant::now());
        let entries = fs::read_dir(mount.root()).unwrap().map(Result::unwrap);
        assert_eq!(
            entries
                .filter(|entry| entry.metadata().unwrap().is_dir())
                .count(),
            count
        );
        let (elapsed, peak) = (started.elapsed(), mount.memory("VmHWM"));
        let pages = mount.stats()["calls"]["namenode"]["getListing"]["count"].as_u64();
        assert!(pages <= Some(count as u64 / 1000 + 2), "{pages:?} pages");

        mount.forget_unused();
        let is_back = || (mount.memory("VmRSS") <= base + OVERHEAD / 2).then_some(());
        let back = within(PATIENCE, is_back);
        let (peak, end) = (peak / MIB, mount.memory("VmRSS") / MIB);
        println!("{count} entries: {elapsed:.1?}, peak {peak} MiB, then {end} MiB");
        assert!(peak <= 512 + OVERHEAD / MIB && back.is_some());
        eventually("the nodes are forgotten", || {
            mount.stats()["cached_nodes"].as_u64() < Some(100)
        });
    }
}
