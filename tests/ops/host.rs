//! A throwaway host: namespaces with overlays, where packages can be installed and fstab edited.

use crate::support::*;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::{fs, thread};
use tempfile::TempDir;

/// Dropping it ends every process and mount in it.
pub struct Host {
    init: Child,
    syslog: Arc<Mutex<String>>,
    /// An HDFS directory of its own.
    pub hdfs: Scratch,
    _scratch: TempDir,
}

impl Host {
    pub fn new() -> Host {
        let hdfs = Cluster::shared().scratch();
        let scratch = temp_dir();
        fs::create_dir(scratch.path().join("layers")).unwrap();
        let syslog = collect_syslog(&scratch);
        let mut init = Command::new("unshare")
            .args(["--mount", "--pid", "--kill-child", "--mount-proc", "bash"])
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ops/host.sh"))
            .arg(scratch.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(init.stdout.take().unwrap()).lines();
        assert_eq!(lines.next().expect("host.sh failed").unwrap(), "ready");
        Host {
            init,
            syslog,
            hdfs,
            _scratch: scratch,
        }
    }

    /// With the program under test linked to each of its names, and /etc/hadoop/conf in place.
    pub fn with_links() -> Host {
        let host = Host::new();
        host.sh(&format!(
            "for name in bin/{{hdfs-fuse,hadoop-fuse-dfs,fuse_dfs}} sbin/mount.{{,fuse.}}hdfs; do
                 ln -sf {:?} /usr/$name
             done",
            binary()
        ));
        host.configure_hadoop();
        host
    }

    pub fn configure_hadoop(&self) {
        self.sh("mkdir /etc/hadoop; cp -r $CONF /etc/hadoop/conf");
    }

    /// A script for root, with none of Hadoop's variables. It has the shared cluster's `$CONF` and
    /// `$PORT`, this host's HDFS directory as `$DIR` and `$URI`, and `as USER COMMAND...`.
    pub fn bash(&self, script: &str) -> Command {
        const AS: &str = r#"as() { setpriv --reuid "$1" --regid "$1" --init-groups "${@:2}"; }"#;
        let (cluster, init) = (Cluster::shared(), self.init.id());
        let mut command = Command::new("nsenter");
        command
            .arg(format!("--mount=/proc/{init}/ns/mnt"))
            .arg(format!("--pid=/proc/{init}/ns/pid_for_children"))
            .args(["bash", "-e", "-c", &format!("{AS}\n{script}")])
            .env_clear()
            // By which scripts/test finds what is left of a run.
            .env("TMPDIR", std::env::temp_dir())
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .env("LC_ALL", "C.UTF-8")
            .env("CONF", cluster.conf_dir())
            .env("PORT", cluster.port().to_string())
            .env("DIR", &*self.hdfs)
            .env("URI", self.hdfs.uri());
        command
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.bash(script).ok()
    }

    /// Makes this the only line of fstab. It may use the variables of `bash`.
    pub fn set_fstab(&self, line: &str) {
        self.sh(&format!("cat >/etc/fstab <<END\n{line}\nEND"));
    }

    /// A column of `findmnt` for /mnt/hdfs, or nothing if that is not mounted.
    pub fn findmnt(&self, column: &str) -> String {
        self.sh(&format!("findmnt -nro {column} -M /mnt/hdfs || true"))
    }

    /// Unmounts /mnt/hdfs, and waits for its daemon to end.
    #[track_caller]
    pub fn unmount(&self) {
        self.sh("umount /mnt/hdfs");
        self.await_no_daemon();
    }

    #[track_caller]
    pub fn await_no_daemon(&self) {
        assert_eq!(self.findmnt("SOURCE"), "");
        // A process whose parent is the host's first one is a daemon.
        let orphans = "cat /proc/1/task/1/children";
        eventually("the daemon has ended", || self.sh(orphans).is_empty());
    }

    pub fn syslog(&self) -> String {
        self.syslog.lock().unwrap().clone()
    }
}

/// Gives a user a home in the shared cluster, where the trash goes.
pub fn make_home(user: &str) {
    let (java, home) = (Cluster::shared().java(), format!("/user/{user}"));
    java.mkdirs(&home);
    java.tool("dfs", &["-chown", user, &home]);
}

fn collect_syslog(scratch: &TempDir) -> Arc<Mutex<String>> {
    let path = scratch.path().join("syslog");
    let socket = UnixDatagram::bind(&path).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o666)).unwrap();
    let log = Arc::new(Mutex::new(String::new()));
    let shared = Arc::clone(&log);
    thread::spawn(move || {
        let mut message = [0; 8 * KIB];
        while let Ok(length) = socket.recv(&mut message) {
            *shared.lock().unwrap() += &String::from_utf8_lossy(&message[..length]);
        }
    });
    log
}

impl Drop for Host {
    fn drop(&mut self) {
        // Waiting closes the first process's input, and the rest die with it.
        let _ = self.init.wait();
        if thread::panicking() {
            eprintln!("--- syslog:\n{}", self.syslog());
        }
    }
}
