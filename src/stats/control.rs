//! The control socket: its name, its requests, and the asking side.
//!
//! The socket is abstract, so a killed daemon leaves no file. Anyone may bind any abstract name.
//! Ours ends in a random part, so nobody can take it first, and the asker believes only a socket
//! that the kernel says belongs to the mount's owner. A request is one byte, a reply a JSON line.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{Uid, geteuid};
use serde::de::DeserializeOwned;
use socket2::{Domain, SockAddr, Socket, Type};

use super::Error;
use super::snapshot::Snapshot;
use crate::mount_table::Mount;

const DEADLINE: Duration = Duration::from_secs(5);

/// Far more than a snapshot or a path takes.
const LONGEST_REPLY: u64 = 1 << 20;

#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Request {
    Snapshot = b's',
    /// Answered by a snapshot once the log is on, and then by its entries.
    AccessLog = b'a',
}

fn prefix(device: &str) -> String {
    format!("hdfs-fuse/{device}/")
}

/// Listens for the mount whose `st_dev` is `device`.
pub fn listen(device: u64) -> io::Result<UnixListener> {
    let prefix = prefix(&format!("{}:{}", libc::major(device), libc::minor(device)));
    // A daemon that is still draining may share its device number with a newer mount.
    let started = SystemTime::now().duration_since(UNIX_EPOCH);
    let started = started.unwrap_or_default().as_micros();
    let random = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
    let name = format!("{prefix}{started:016x}-{random:016x}");
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)
}

/// Whether `asker` may see what the mount of `owner` is doing.
pub fn may_ask(asker: Uid, owner: Uid) -> bool {
    asker.is_root() || asker == owner
}

pub struct Connection {
    stream: BufReader<UnixStream>,
}

impl Connection {
    pub fn open(mount: &Mount) -> Result<Self, Error> {
        if !may_ask(geteuid(), Uid::from_raw(mount.owner)) {
            return Err(Error::Refused);
        }
        let stream = candidates(&mount.device)?
            .iter()
            .find_map(|name| connect_if_owned(name, mount.owner))
            .ok_or_else(|| Error::NoDaemon(mount.mountpoint.clone()))?;
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(DEADLINE))?;
        stream.set_write_timeout(Some(DEADLINE))?;
        let stream = BufReader::new(stream);
        Ok(Self { stream })
    }

    pub fn snapshot(&mut self) -> Result<Snapshot, Error> {
        self.send(Request::Snapshot)?;
        self.receive()
    }

    pub fn send(&mut self, request: Request) -> Result<(), Error> {
        let sent = self.stream.get_mut().write_all(&[request as u8]);
        sent.map_err(lost)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        let mut line = Vec::new();
        let mut reply = self.stream.by_ref().take(LONGEST_REPLY);
        reply.read_until(b'\n', &mut line).map_err(lost)?;
        if !line.ends_with(b"\n") {
            return Err(Error::Ended);
        }
        Ok(serde_json::from_slice(&line)?)
    }

    /// For the access log, which is silent while the mount is idle.
    pub fn wait_without_limit(&mut self) -> io::Result<()> {
        self.stream.get_ref().set_read_timeout(None)
    }
}

fn lost(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::WouldBlock => Error::Silent,
        _ => Error::Ended,
    }
}

/// The names of the sockets that claim to serve `device`, newest first.
fn candidates(device: &str) -> io::Result<Vec<String>> {
    let prefix = prefix(device);
    let table = std::fs::read("/proc/net/unix")?;
    let mut names: Vec<String> = String::from_utf8_lossy(&table)
        .lines()
        .filter_map(|line| line.rsplit_once(" @"))
        .filter(|(_, name)| name.starts_with(&prefix))
        .map(|(_, name)| name.to_owned())
        .collect();
    names.sort_by(|a, b| b.cmp(a));
    names.dedup();
    Ok(names)
}

fn connect_if_owned(name: &str, owner: u32) -> Option<UnixStream> {
    // Without blocking, or a stranger's socket that accepts nobody would hold us up.
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None).ok()?;
    let address = SockAddr::unix(format!("\0{name}")).ok()?;
    socket.connect(&address).ok()?;
    let peer = getsockopt(&socket, sockopt::PeerCredentials).ok()?;
    (peer.uid() == owner).then(|| socket.into())
}
