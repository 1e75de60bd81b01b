//! The same random calls on a mount and on a local directory must give the same answers.

use crate::checks::{assert_hdfs_holds, assert_same_tree, local_tree};
use crate::support::{KIB, Mount, close, seeded, temp_dir};
use fastrand::Rng;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::Path;

const SLOTS: usize = 4;
const FILES: [&str; 7] = ["a", "b", "c:", "d/a", "d/b", "e/a", "d/e/a"];
const DIRS: [&str; 3] = ["d", "e", "d/e"];

type Name = &'static str;

/// A number stands for a slot that may hold an open file.
#[derive(Debug)]
enum Call {
    Open(usize, Name, i32),
    Close(usize),
    Write {
        slot: usize,
        offset: u64,
        length: usize,
    },
    WriteAtEnd {
        slot: usize,
        length: usize,
    },
    Read {
        slot: usize,
        offset: u64,
        length: usize,
    },
    Truncate(usize, u64),
    Sync(usize),
    Fstat(usize),
    ReadWhole(Name),
    Stat(Name),
    List(Name),
    Mkdir(Name),
    Rmdir(Name),
    Unlink(Name),
    Rename(Name, Name),
    Chmod(Name, u32),
    Symlink(Name),
}

impl Call {
    fn random(rng: &mut Rng) -> Call {
        use libc::{O_APPEND, O_CREAT, O_EXCL, O_TRUNC};
        let slot = rng.usize(..SLOTS);
        let [file, other_file] = [(); 2].map(|()| rng.choice(FILES).unwrap());
        let [dir, other_dir] = [(); 2].map(|()| rng.choice(DIRS).unwrap());
        let any = if rng.u8(..4) == 0 { dir } else { file };
        let scale = rng.choice([10, 5 * KIB, 150 * KIB]).unwrap();
        let (offset, length) = (rng.u64(..scale as u64), rng.usize(1..scale));
        match rng.u8(..40) {
            0..7 => Call::Open(
                slot,
                file,
                O_CREAT | rng.choice([0, 0, O_TRUNC, O_APPEND, O_EXCL]).unwrap(),
            ),
            7..9 => Call::Close(slot),
            9..14 => Call::Write {
                slot,
                offset,
                length,
            },
            14..19 => Call::WriteAtEnd { slot, length },
            19..22 => Call::Read {
                slot,
                offset,
                length,
            },
            22..24 => Call::Truncate(slot, offset),
            24 => Call::Sync(slot),
            25 => Call::Fstat(slot),
            26..28 => Call::ReadWhole(file),
            28 => Call::Stat(any),
            29 => Call::List(dir),
            30..32 => Call::Mkdir(dir),
            32 => Call::Rmdir(dir),
            33..35 => Call::Unlink(any),
            35..37 => Call::Rename(any, other_file),
            37 => Call::Rename(dir, other_dir),
            38 => Call::Chmod(any, 0o700 | rng.u32(..0o100)),
            _ => Call::Symlink(file),
        }
    }
}

struct Side<'a> {
    root: &'a Path,
    files: [Option<File>; SLOTS],
}

impl Side<'_> {
    fn file(&self, slot: usize) -> io::Result<&File> {
        let file = self.files[slot].as_ref();
        file.ok_or(io::Error::from_raw_os_error(libc::EBADF))
    }

    fn close(&mut self, slot: usize) -> io::Result<()> {
        self.files[slot].take().map_or(Ok(()), close)
    }

    /// What the call observed, as text.
    fn make(&mut self, call: &Call, seed: u64) -> io::Result<String> {
        let at = |name: Name| self.root.join(name);
        match *call {
            Call::Read {
                slot,
                offset,
                length,
            } => {
                let mut bytes = vec![0; length];
                let count = self.file(slot)?.read_at(&mut bytes, offset)?;
                Ok(digest(&bytes[..count]))
            }
            Call::ReadWhole(name) => Ok(digest(&fs::read(at(name))?)),
            Call::Fstat(slot) => Ok(describe(&self.file(slot)?.metadata()?)),
            Call::Stat(name) => Ok(describe(&fs::symlink_metadata(at(name))?)),
            Call::List(name) => {
                let mut names: Vec<_> = fs::read_dir(at(name))?
                    .map(|entry| entry.unwrap().file_name())
                    .collect();
                names.sort();
                Ok(format!("{names:?}"))
            }
            _ => self.change(call, seed).map(|()| String::new()),
        }
    }

    fn change(&mut self, call: &Call, seed: u64) -> io::Result<()> {
        let at = |name: Name| self.root.join(name);
        match *call {
            Call::Open(slot, name, flags) => {
                let file = File::options()
                    .read(true)
                    .write(true)
                    .custom_flags(flags)
                    .open(at(name))?;
                self.files[slot].replace(file).map_or(Ok(()), close)
            }
            Call::Close(slot) => self.close(slot),
            Call::Write {
                slot,
                offset,
                length,
            } => self.file(slot)?.write_all_at(&seeded(seed, length), offset),
            Call::WriteAtEnd { slot, length } => {
                let file = self.file(slot)?;
                file.write_all_at(&seeded(seed, length), file.metadata()?.len())
            }
            Call::Truncate(slot, length) => self.file(slot)?.set_len(length),
            Call::Sync(slot) => self.file(slot)?.sync_all(),
            Call::Mkdir(name) => fs::create_dir(at(name)),
            Call::Rmdir(name) => fs::remove_dir(at(name)),
            Call::Unlink(name) => fs::remove_file(at(name)),
            Call::Rename(from, to) => fs::rename(at(from), at(to)),
            Call::Chmod(name, mode) => fs::set_permissions(at(name), Permissions::from_mode(mode)),
            Call::Symlink(name) => symlink("b", at(name)),
            _ => unreachable!("{call:?} changes nothing"),
        }
    }
}

fn digest(bytes: &[u8]) -> String {
    format!("{} bytes, CRC {:x}", bytes.len(), crc32fast::hash(bytes))
}

fn describe(status: &fs::Metadata) -> String {
    match status.is_dir() {
        true => format!("mode {:o}", status.mode()),
        false => format!(
            "mode {:o}, {} bytes, {} links",
            status.mode(),
            status.len(),
            status.nlink()
        ),
    }
}

fn compare(seed: u64, mount: Mount) {
    let mut rng = Rng::with_seed(seed);
    let local = temp_dir();
    let mut sides = [mount.root(), local.path()].map(|root| Side {
        root,
        files: Default::default(),
    });
    let mut history = Vec::new();
    for step in 0..500 {
        let call = Call::random(&mut rng);
        let [found, expected] = sides
            .each_mut()
            .map(|side| side.make(&call, step).map_err(|error| error.to_string()));
        history.push(format!("{call:?}: {expected:?}"));
        assert_eq!(
            found,
            expected,
            "seed {seed}, after\n{}",
            history.join("\n")
        );
    }
    (0..SLOTS).for_each(|slot| sides[0].close(slot).unwrap());
    let expected = local_tree(local.path());
    assert_same_tree(&local_tree(mount.root()), &expected);
    assert_hdfs_holds(mount, &expected);
}

/// Other tests' child processes would close our files at random, and so spoil the seed.
fn run(seed: u64, recipe: crate::support::MountBuilder) {
    crate::checks::alone(|| compare(seed, recipe.mount()));
}

#[test]
fn as_superuser() {
    run(1, Mount::shared());
}

#[test]
fn as_ordinary_user() {
    run(2, Mount::shared().hdfs_user("alice"));
}

#[test]
fn on_an_old_kernel() {
    run(3, Mount::shared().env("HDFS_FUSE_DISABLE", "all"));
}
