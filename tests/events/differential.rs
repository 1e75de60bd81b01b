//! The same random changes on HDFS and on a local directory, with a watcher on each.

use crate::scene::{LOG, POLL, SENTINEL, Scene};
use crate::support::{Witness, sh, temp_dir};
use crate::watcher::Watcher;
use fastrand::Rng;
use std::collections::BTreeSet;
use std::path::Path;

#[derive(Debug)]
enum Change {
    Mkdir(String),
    Create(String, &'static str),
    Append(String),
    Chmod(String, u32),
    Rename(String, String),
    Unlink(String),
    RemoveTree(String),
}

/// Names relative to the root, which is the directory "".
fn find(root: &Path, kind: char) -> Vec<String> {
    let names = sh(&format!(
        "find {root:?} -mindepth 1 -type {kind} -printf '%P\\n' | sort"
    ));
    names.lines().map(str::to_owned).collect()
}

impl Change {
    /// One that is possible in this local tree. There are few names, so that they are used again.
    fn random(rng: &mut Rng, root: &Path) -> Change {
        let (files, dirs) = (find(root, 'f'), find(root, 'd'));
        loop {
            let parent = dirs
                .get(rng.usize(..=dirs.len()))
                .map_or("", String::as_str);
            let new = Path::new(parent).join(rng.char('a'..='e').to_string());
            let (is_free, is_dir) = (!root.join(&new).exists(), root.join(&new).is_dir());
            let new = new.to_str().unwrap().to_owned();
            let (file, dir) = (rng.choice(&files).cloned(), rng.choice(&dirs).cloned());
            return match (rng.u8(..14), file, dir) {
                (0..2, ..) if is_free => Change::Mkdir(new),
                (2..5, ..) if is_free => Change::Create(new, ["", "data"][rng.usize(..2)]),
                (5..7, Some(file), _) => Change::Append(file),
                (7, Some(name), _) | (8, _, Some(name)) => {
                    Change::Chmod(name, 0o700 | rng.u32(..0o100))
                }
                (9..11, Some(file), _) if !is_dir && file != new => Change::Rename(file, new),
                (11, _, Some(dir)) if is_free && !Path::new(&new).starts_with(&dir) => {
                    Change::Rename(dir, new)
                }
                (12, Some(file), _) => Change::Unlink(file),
                (13, _, Some(dir)) if rng.bool() => Change::RemoveTree(dir),
                _ => continue,
            };
        }
    }

    /// In a process of its own: one that another test forks would delay our CLOSE_WRITE.
    fn make_locally(&self, root: &Path) {
        let command = match self {
            Change::Mkdir(name) => format!("mkdir {name}"),
            Change::Create(name, data) => format!("printf '{data}' >{name}"),
            Change::Append(name) => format!("printf + >>{name}"),
            Change::Chmod(name, mode) => format!("chmod {mode:o} {name}"),
            Change::Rename(from, to) => format!("mv -T {from} {to}"),
            Change::Unlink(name) | Change::RemoveTree(name) => format!("rm -r {name}"),
        };
        sh(&format!("cd {root:?}; {command}"));
    }

    fn make_remotely(&self, java: &Witness, root: &str) {
        let at = |name| format!("{root}/{name}");
        match self {
            Change::Mkdir(name) => java.mkdirs(&at(name)),
            Change::Create(name, data) => java.write(&at(name), data),
            Change::Append(name) => java.append(&at(name), "+"),
            Change::Chmod(name, mode) => java.chmod(&at(name), *mode),
            Change::Rename(from, to) => java.rename(&at(from), &at(to)),
            Change::Unlink(name) | Change::RemoveTree(name) => java.delete(&at(name)),
        }
    }
}

/// Takes out what no filesystem defines: the order of the entries of a deleted tree, and whether
/// the kernel merged two equal events because nobody had read the first.
fn comparable(mut lines: Vec<String>) -> Vec<String> {
    let both_deletes = |a: &String, b: &String| a.starts_with("DELETE") && b.starts_with("DELETE");
    lines.chunk_by_mut(both_deletes).for_each(<[_]>::sort);
    lines.dedup();
    lines
}

fn assert_same_tree(s: &Scene, local: &Path) {
    let list = format!("find . -name '{SENTINEL}*' -o -type f -printf '%p %s\\n' -o -print | sort");
    assert_eq!(s.mount.sh(&list), sh(&format!("cd {local:?}; {list}")));
}

#[test]
fn with_the_log_both_watchers_see_the_same_sequence() {
    for seed in 1..=3 {
        let mut rng = Rng::with_seed(seed);
        let local = temp_dir();
        let local = local.path();
        let mut reference = Watcher::new(local);
        reference.add("");
        let mut s = Scene::new(LOG, &[]);
        s.watch(&[]);
        for round in 0..25 {
            let make = |_| {
                let change = Change::random(&mut rng, local);
                change.make_locally(local);
                change.make_remotely(&s.java, &s.hdfs(""));
                change
            };
            let changes: Vec<_> = (0..=round % 5).map(make).collect();
            let expected = std::iter::from_fn(|| reference.next_within(std::time::Duration::ZERO));
            let expected = comparable(expected.collect());
            assert_eq!(
                comparable(s.events()),
                expected,
                "seed {seed}, round {round}: {changes:?}"
            );
            assert_same_tree(&s, local);
            for dir in find(local, 'd') {
                reference.add(&dir);
                s.watcher.add(&dir);
            }
        }
    }
}

#[test]
fn with_polling_the_events_add_up_to_the_same_names() {
    let mut rng = Rng::with_seed(4);
    let local = temp_dir();
    let local = local.path();
    let mut s = Scene::new(POLL, &[]);
    s.watch(&[]);
    let mut names = BTreeSet::new();
    for round in 0..4 {
        for _ in 0..20 {
            let change = Change::random(&mut rng, local);
            change.make_locally(local);
            change.make_remotely(&s.java, &s.hdfs(""));
        }
        // One comparison gives its events in no set order, so only a second sentinel comes last.
        for line in [s.events(), s.events()].concat() {
            let words: Vec<_> = line.split(' ').collect();
            let possible = match words[..] {
                ["CREATE", name] => names.insert(name.to_owned()),
                ["MOVED_TO", name] => names.insert(name.to_owned()) || !name.ends_with('/'),
                ["DELETE" | "MOVED_FROM", name] => names.remove(name),
                ["MOVE", from, to] => {
                    names.remove(from) && (names.insert(to.to_owned()) || !to.ends_with('/'))
                }
                _ => names.contains(words[1]),
            };
            assert!(possible, "round {round}: {line} with {names:?}");
        }
        let expected = sh(&format!("ls -p {local:?}"));
        assert_eq!(
            names,
            expected.lines().map(str::to_owned).collect(),
            "round {round}"
        );
    }
}
