//! One line of the access log, as JSON or for people.

use std::fmt;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use crate::metrics::Access;

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Entry {
    Request {
        time: String,
        uid: u32,
        pid: u32,
        call: String,
        path: String,
        errno: i32,
        seconds: f64,
    },
    /// The reader was too slow, and this many requests went unlogged here.
    Gap { lost: u64 },
}

impl From<Access> for Entry {
    fn from(access: Access) -> Self {
        Entry::Request {
            time: humantime::format_rfc3339_micros(access.time).to_string(),
            uid: access.uid,
            pid: access.pid,
            call: access.call.to_owned(),
            path: access.path,
            errno: access.errno,
            seconds: access.elapsed.as_secs_f64(),
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Entry::Gap { lost } => write!(out, "{lost} requests were not logged: read faster"),
            Entry::Request {
                time,
                uid,
                pid,
                call,
                path,
                errno,
                seconds,
            } => {
                write!(out, "{time} uid={uid} pid={pid} {call} {path:?} ")?;
                match errno {
                    0 => write!(out, "OK")?,
                    errno => write!(out, "{:?}", Errno::from_raw(*errno))?,
                }
                write!(out, " {:.3}ms", seconds * 1e3)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    #[test]
    fn a_name_cannot_forge_a_line() {
        let entry = Entry::from(Access {
            time: UNIX_EPOCH,
            uid: 7,
            pid: 9,
            call: "lookup",
            path: "/a\"\n\x1b[2J".to_owned(),
            errno: libc::ENOENT,
            elapsed: Duration::from_micros(1500),
        });
        let expected =
            r#"1970-01-01T00:00:00.000000Z uid=7 pid=9 lookup "/a\"\n\u{1b}[2J" ENOENT 1.500ms"#;
        assert_eq!(entry.to_string(), expected);
    }
}
