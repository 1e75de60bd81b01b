//! Checked writers, readers, a renamer and a watcher, which allow a fault to cause only a pause.

use crate::stream::{SEED, Stream};
use crate::support::*;
use fastrand::Rng;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use parking_lot::Mutex;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde_json::json;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

type Worker = fn(&Traffic, Rng, &mut dyn FnMut() -> bool);

const WORKERS: [(&str, Worker); 6] = [
    ("files streamed", stream_files),
    ("files staged", stage_files),
    ("syncs of one open file", keep_a_log),
    ("files read", read_files),
    ("renames", rename_on),
    ("events", watch),
];

/// A file that `close` or `fsync` has acknowledged.
#[derive(Clone)]
pub struct Promise {
    pub name: String,
    pub seed: u64,
    pub length: usize,
}

pub struct Traffic<'a> {
    mount: &'a Mount,
    dir: String,
    pub promises: Mutex<Vec<Promise>>,
    steps: [AtomicUsize; WORKERS.len()],
    longest_step: Mutex<Duration>,
    stopping: AtomicBool,
}

#[derive(Debug)]
pub struct Outcome {
    pub steps: BTreeMap<&'static str, usize>,
    pub files_verified: usize,
    pub bytes_verified: usize,
    pub longest_step: Duration,
}

/// Sets a flag also when its thread panics.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

impl Traffic<'_> {
    /// Runs `faults` amid traffic in a new directory, then has Java verify every promise.
    pub fn run(
        mount: &Mount,
        seed: u64,
        pause: Duration,
        faults: impl FnOnce(&Traffic),
    ) -> Outcome {
        let traffic = &Traffic {
            mount,
            dir: format!("traffic-{}", fastrand::u32(..)),
            promises: Mutex::default(),
            steps: Default::default(),
            longest_step: Mutex::default(),
            stopping: AtomicBool::new(false),
        };
        for dir in ["streamed", "staged", "renamed", "watched"] {
            fs::create_dir_all(mount.path(traffic.name(dir))).unwrap();
        }
        let mut random = Rng::with_seed(seed);
        thread::scope(|threads| {
            let _stop = Raise(&traffic.stopping);
            for ((title, worker), steps) in WORKERS.iter().zip(&traffic.steps) {
                let random = random.fork();
                let work = move || {
                    let _stop = Raise(&traffic.stopping);
                    let mut began = None;
                    worker(traffic, random, &mut || {
                        traffic.next_step(steps, &mut began, pause)
                    });
                };
                let named = thread::Builder::new().name(title.to_string());
                named.spawn_scoped(threads, work).unwrap();
            }
            traffic.flows();
            faults(traffic);
            traffic.flows();
        });
        traffic.verify()
    }

    fn next_step(&self, steps: &AtomicUsize, began: &mut Option<Instant>, pause: Duration) -> bool {
        if let Some(began) = began {
            let mut longest = self.longest_step.lock();
            *longest = began.elapsed().max(*longest);
            steps.fetch_add(1, SeqCst);
        }
        thread::sleep(pause);
        *began = Some(Instant::now());
        !self.stopping.load(SeqCst)
    }

    /// Waits until every worker has done a whole step from now.
    pub fn flows(&self) {
        let before = self.steps.each_ref().map(|steps| steps.load(SeqCst));
        for (index, steps) in self.steps.iter().enumerate() {
            eventually(&format!("there are more {}", WORKERS[index].0), || {
                assert!(!self.stopping.load(SeqCst), "a worker failed");
                steps.load(SeqCst) >= before[index] + 2
            });
        }
    }

    pub fn name(&self, name: &str) -> String {
        format!("{}/{name}", self.dir)
    }

    pub fn promise(&self, name: String, seed: u64, length: usize) {
        self.promises.lock().push(Promise { name, seed, length });
    }

    fn verify(&self) -> Outcome {
        let promises = self.promises.lock();
        for Promise { name, seed, length } in promises.iter() {
            let found = self
                .mount
                .java()
                .verify_seeded(&self.mount.hdfs(name), *seed);
            assert_eq!(found, *length, "the length of {name}");
        }
        let steps = self.steps.iter().map(|steps| steps.load(SeqCst));
        Outcome {
            steps: WORKERS.iter().map(|(title, _)| *title).zip(steps).collect(),
            files_verified: promises.len(),
            bytes_verified: promises.iter().map(|promise| promise.length).sum(),
            longest_step: *self.longest_step.lock(),
        }
    }
}

/// From bytes to a few blocks, with all magnitudes equally likely.
fn some_size(random: &mut Rng) -> usize {
    let bits = random.u32(6..22);
    random.usize(1..1 << bits)
}

fn stream_files(traffic: &Traffic, mut random: Rng, go_on: &mut dyn FnMut() -> bool) {
    while go_on() {
        let (seed, mut length) = (random.u64(..1 << 48), 0);
        let name = traffic.name(&format!("streamed/{seed}"));
        for opening in 0..random.usize(1..3) {
            let mut options = File::options();
            options.create_new(opening == 0).append(true);
            let mut file = options.open(traffic.mount.path(&name)).unwrap();
            for _ in 0..random.usize(1..3) {
                let data = seeded_at(seed, length as u64, some_size(&mut random));
                file.write_all(&data).unwrap();
                length += data.len();
                if random.bool() {
                    file.sync_all().unwrap();
                }
            }
            close(file).unwrap();
        }
        traffic.promise(name, seed, length);
    }
}

fn stage_files(traffic: &Traffic, mut random: Rng, go_on: &mut dyn FnMut() -> bool) {
    while go_on() {
        let (seed, length) = (random.u64(..1 << 48), some_size(&mut random));
        let name = traffic.name(&format!("staged/{seed}"));
        let (path, right) = (traffic.mount.path(&name), seeded(seed, length));
        let patch = length / 3..length / 2 + 1;
        let mut wrong = right.clone();
        wrong[patch.clone()].fill(0);
        write_file(&path, &wrong).unwrap();
        let file = File::options().write(true).open(&path).unwrap();
        file.write_all_at(&right[patch.clone()], patch.start as u64)
            .unwrap();
        close(file).unwrap();
        traffic.promise(name, seed, length);
    }
}

fn keep_a_log(traffic: &Traffic, mut random: Rng, go_on: &mut dyn FnMut() -> bool) {
    let mut log = Stream::begin(traffic.mount, &traffic.name("log"), 1);
    while go_on() {
        log.write_and_sync(random.usize(1..60 * KIB)).unwrap();
    }
    traffic.promise(traffic.name("log"), SEED, log.length);
    log.try_finish(0).unwrap();
}

fn read_files(traffic: &Traffic, mut random: Rng, go_on: &mut dyn FnMut() -> bool) {
    while go_on() {
        let pick = || random.choice(traffic.promises.lock().iter()).cloned();
        let Promise { name, seed, length } = eventually_some("a file is written", pick);
        let mut file = File::open(traffic.mount.path(name)).unwrap();
        // Or else the kernel answers, and no DataNode is asked.
        posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED).unwrap();
        let mut found = Vec::new();
        file.read_to_end(&mut found).unwrap();
        assert_same(&found, &seeded(seed, length));
    }
}

/// A rename that was applied twice would fail, because its source is gone.
fn rename_on(traffic: &Traffic, _: Rng, go_on: &mut dyn FnMut() -> bool) {
    let path = |number: usize| {
        traffic
            .mount
            .path(traffic.name(&format!("renamed/{number}")))
    };
    let mut number = 0;
    fs::create_dir(path(number)).unwrap();
    while go_on() {
        renameat_with(
            CWD,
            path(number),
            CWD,
            path(number + 1),
            RenameFlags::NOREPLACE,
        )
        .unwrap();
        number += 1;
    }
    let dir = traffic.mount.hdfs(&traffic.name("renamed"));
    assert_eq!(traffic.mount.java().names(&dir), [number.to_string()]);
}

/// An event that was lost or doubled would break the sequence.
fn watch(traffic: &Traffic, _: Rng, go_on: &mut dyn FnMut() -> bool) {
    let (mount, dir) = (traffic.mount, traffic.name("watched"));
    let mut watcher = Creations::watch(&mount.path(&dir));
    for name in (0..).take_while(|_| go_on()).map(|n: usize| n.to_string()) {
        let make = || {
            mount
                .java()
                .try_call("mkdirs", json!([mount.hdfs(&format!("{dir}/{name}"))]))
        };
        eventually("Java has made the directory", || make().is_ok());
        assert_eq!(watcher.next_name(), name);
    }
}
