//! The test process's own mount namespace: its mounts vanish with it, and it has local users,
//! a usable /dev/fuse and a fuse.conf that the host never sees.

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, SFlag, makedev, mknod, umask};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct User {
    pub name: &'static str,
    /// Also the id of the group of the same name.
    pub uid: u32,
}

pub const ALICE: User = User {
    name: "alice",
    uid: 61001,
};
pub const BOB: User = User {
    name: "bob",
    uid: 61002,
};
/// The name and id of a local group that has Alice and Bob.
pub const SHARED_GROUP: (&str, u32) = ("analysts", 61010);

impl User {
    /// Makes a command run as this user, with the user's groups.
    pub fn apply(self, command: &mut Command) -> &mut Command {
        let groups = [self.uid, SHARED_GROUP.1];
        let become_user = move || {
            // SAFETY: plain system calls; `groups` outlives them.
            let failed = unsafe {
                libc::setgroups(groups.len(), groups.as_ptr()) != 0
                    || libc::setgid(self.uid) != 0
                    || libc::setuid(self.uid) != 0
            };
            match failed {
                true => Err(io::Error::last_os_error()),
                false => Ok(()),
            }
        };
        // SAFETY: the closure only makes system calls, which is allowed between fork and exec.
        unsafe { command.pre_exec(become_user) }
            .env("HOME", self.home())
            .env("USER", self.name)
            .env("LOGNAME", self.name)
            .env("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin")
    }

    pub fn home(self) -> PathBuf {
        root().join(self.name)
    }

    pub fn own(self, path: &Path) {
        chown(path, Some(self.uid), Some(self.uid)).unwrap();
    }
}

/// The program under test, at a path that every user can run.
pub fn binary() -> PathBuf {
    root().join("hdfs-fuse")
}

/// A local directory that every user can enter.
pub fn temp_dir() -> TempDir {
    let mut builder = tempfile::Builder::new();
    builder.permissions(Permissions::from_mode(0o755));
    builder.prefix("hdfs-fuse-test-").tempdir().unwrap()
}

fn root() -> PathBuf {
    std::env::temp_dir().join("hdfs-fuse-sandbox")
}

/// Runs before `main`, because a namespace can be changed for all threads only while there is one.
#[used]
#[unsafe(link_section = ".init_array")]
static ENTER: extern "C" fn() = {
    extern "C" fn enter_or_exit() {
        if let Err(error) = enter() {
            eprintln!("cannot make a private mount namespace: {error}. Run these tests as root.");
            std::process::exit(1);
        }
    }
    enter_or_exit
};

fn enter() -> io::Result<()> {
    const NONE: Option<&str> = None;
    umask(Mode::from_bits_truncate(0o022));
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
    release_inherited_mounts()?;
    fs::create_dir_all(root())?;
    let tmpfs = Some("tmpfs");
    mount(tmpfs, &root(), tmpfs, MsFlags::empty(), Some("mode=755"))?;

    let device = root().join("fuse");
    mknod(&device, SFlag::S_IFCHR, Mode::empty(), makedev(10, 229))?;
    fs::set_permissions(&device, Permissions::from_mode(0o666))?;
    bind(&device, Path::new("/dev/fuse"))?;
    shadow("fuse.conf", "user_allow_other\n")?;
    add_users()?;

    let built = option_env!("CARGO_BIN_EXE_hdfs-fuse").map(PathBuf::from);
    let chosen = std::env::var_os("HDFS_FUSE_TEST_BINARY").map(PathBuf::from);
    let program = chosen.or(built);
    let program = program.ok_or_else(|| io::Error::other("HDFS_FUSE_TEST_BINARY is not set"))?;
    fs::write(binary(), "")?;
    bind(&program, &binary())
}

/// Our copy of somebody's HDFS mount would keep its daemon alive after they unmount it.
fn release_inherited_mounts() -> io::Result<()> {
    for line in fs::read_to_string("/proc/self/mounts")?.lines() {
        if let [_, point, kind, ..] = line.split(' ').collect::<Vec<_>>()[..]
            && kind.starts_with("fuse.")
            && kind.contains("dfs")
        {
            let _ = umount2(point, MntFlags::MNT_DETACH);
        }
    }
    Ok(())
}

fn add_users() -> io::Result<()> {
    let mut passwd = String::new();
    let mut group = format!("{}:x:{}:alice,bob\n", SHARED_GROUP.0, SHARED_GROUP.1);
    for user @ User { name, uid } in [ALICE, BOB] {
        let home = user.home();
        fs::create_dir(&home)?;
        user.own(&home);
        passwd += &format!("{name}:x:{uid}:{uid}::{}:/bin/bash\n", home.display());
        group += &format!("{name}:x:{uid}:\n");
    }
    shadow("passwd", &(passwd + &fs::read_to_string("/etc/passwd")?))?;
    shadow("group", &(group + &fs::read_to_string("/etc/group")?))
}

fn shadow(name: &str, contents: &str) -> io::Result<()> {
    fs::write(root().join(name), contents)?;
    bind(&root().join(name), &Path::new("/etc").join(name))
}

fn bind(source: &Path, target: &Path) -> io::Result<()> {
    let none = None::<&str>;
    mount(Some(source), target, none, MsFlags::MS_BIND, none)
        .map_err(|errno| io::Error::other(format!("{source:?} on {target:?}: {errno}")))
}
