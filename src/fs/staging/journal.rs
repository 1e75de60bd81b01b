//! Records of what a crash would leave behind. Format 1: one JSON object a file.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Staging, private_directory};
use crate::fs::clock::now_ms;
use crate::fs::{Caller, Filesystem};
use crate::hdfs::Client;

pub const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Leftover {
    /// A file that is open for writing under the lease of `holder`.
    Open {
        path: String,
        file_id: u64,
        holder: String,
    },
    /// A hidden file.
    Temporary { path: String },
    /// Unpublished changes to `path`: the local file `data` holds its bytes from offset `from` on.
    Staged {
        path: String,
        data: String,
        from: u64,
    },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub version: u32,
    pub cluster: String,
    pub uid: u32,
    pub gid: u32,
    #[serde(flatten)]
    pub leftover: Leftover,
}

/// Removes its file when dropped.
pub struct Record(Option<PathBuf>);

impl Record {
    /// Leaves the work to the next mount.
    pub fn leave(mut self) {
        self.0 = None;
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        if let Some(path) = &self.0 {
            let _ = fs::remove_file(path);
        }
    }
}

impl Staging {
    pub(super) fn line(&self, caller: &Caller, leftover: Leftover) -> Line {
        Line {
            version: VERSION,
            cluster: self.cluster.clone(),
            uid: caller.uid,
            gid: caller.gid,
            leftover,
        }
    }

    /// Records are not synced. They outlive the daemon; after a power cut, leases expire instead.
    pub(super) fn record(&self, line: &Line) -> io::Result<Record> {
        let path = self.new_path("json");
        let record = Record(Some(path.clone()));
        fs::write(path, serde_json::to_vec(line)?)?;
        Ok(record)
    }

    /// Moves the data of a `Staged` line out of `directory`, and returns where it is now.
    pub(super) fn keep(&self, directory: &Path, mut line: Line) -> io::Result<PathBuf> {
        let Leftover::Staged { path, data, .. } = &mut line.leftover else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let kept = self.base.join("kept");
        private_directory().recursive(true).create(&kept)?;
        let file_name: String = path
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .chars()
            .take(50)
            .collect();
        let name = format!("{}-{:04x}-{file_name}", now_ms(), fastrand::u16(..));
        let target = kept.join(&name);
        fs::rename(directory.join(&data), &target)?;
        data.clone_from(&name);
        // On a full disk the data is safe all the same, and the log says where it belongs.
        let _ = fs::write(kept.join(name + ".json"), serde_json::to_vec(&line)?);
        Ok(target)
    }
}

impl Filesystem {
    /// A full or broken local disk does not stop work that has no other need of it.
    pub(in crate::fs) fn record(
        &self,
        caller: &Caller,
        client: &Client,
        leftover: Leftover,
    ) -> Option<Record> {
        let staging = self.staging.as_ref()?;
        let failed = |error: &io::Error| {
            tracing::warn!(
                "cannot write to {:?}, so a crash would leave a file of {:?} to HDFS: {error}",
                staging.instance,
                client.user()
            );
        };
        staging
            .record(&staging.line(caller, leftover))
            .inspect_err(failed)
            .ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_is_read() {
        let read = |fields: &str| {
            let text = format!(r#"{{"version":1,"cluster":"hdfs://ns","uid":1,"gid":2,{fields}}}"#);
            serde_json::from_str::<Line>(&text).unwrap().leftover
        };
        let path = String::from("/a");
        assert_eq!(
            read(r#""kind":"open","path":"/a","file_id":7,"holder":"h""#),
            Leftover::Open {
                path: path.clone(),
                file_id: 7,
                holder: "h".into()
            }
        );
        assert_eq!(
            read(r#""kind":"temporary","path":"/a""#),
            Leftover::Temporary { path: path.clone() }
        );
        assert_eq!(
            read(r#""kind":"staged","path":"/a","data":"0.data","from":3"#),
            Leftover::Staged {
                path,
                data: "0.data".into(),
                from: 3
            }
        );
    }
}
