//! Finds a calling user's ticket cache, and makes sure that it is that user's own.
//!
//! A user chooses the cache's name, and the daemon is root. So the cache is opened by a thread
//! that has only the user's rights, and names that would mean the daemon's caches are refused.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use nix::unistd::User;
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::{gssapi, login, unauthenticated};
use crate::hdfs::Result;

/// Reading a process's environment takes locks that it may hold while it waits for us.
const ENVIRONMENT_WAIT: Duration = Duration::from_millis(500);
const LARGEST_ENVIRONMENT: u64 = 2 << 20;

#[derive(Clone, Copy, PartialEq)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
}

impl Account {
    /// For good: the thread must end afterwards.
    ///
    /// The real uid stays root's, or the user could signal this thread and so the daemon.
    pub fn adopt_on_this_thread(self) -> Result<()> {
        if self.uid == u32::MAX || self.gid == u32::MAX {
            return Err(unauthenticated("the caller has no valid uid or gid"));
        }
        set_thread_groups(&[])
            .and_then(|()| set_thread_res_gid(None, Gid::from_raw(self.gid), None))
            .and_then(|()| set_thread_res_uid(None, Uid::from_raw(self.uid), None))
            .map_err(|error| {
                unauthenticated(format!(
                    "cannot open another user's ticket cache ({error}); \
                     mount as root, or with -o proxy"
                ))
            })
    }
}

/// The `KRB5CCNAME` that a process started with. It is only a hint, and proves nothing.
pub async fn named_by(pid: u32) -> Option<String> {
    let read = move || {
        let mut environment = Vec::new();
        let file = std::fs::File::open(format!("/proc/{pid}/environ")).ok()?;
        file.take(LARGEST_ENVIRONMENT)
            .read_to_end(&mut environment)
            .ok()?;
        let mut entries = environment.split(|byte| *byte == 0);
        let name = entries.find_map(|entry| entry.strip_prefix(b"KRB5CCNAME="))?;
        String::from_utf8(name.to_vec()).ok()
    };
    let (sender, name) = oneshot::channel();
    login::spawn(move || drop(sender.send(read()))).ok()?;
    timeout(ENVIRONMENT_WAIT, name).await.ok()?.ok()?
}

/// The library would expand this name for the real uid, which is root's.
pub fn default_for(uid: u32) -> String {
    let pattern = gssapi::library_default(c"default_ccache_name");
    let mut name = pattern.unwrap_or_else(|| "FILE:/tmp/krb5cc_%{uid}".into());
    if name.contains("%{username}")
        && let Ok(Some(user)) = User::from_uid(uid.into())
    {
        name = name.replace("%{username}", &user.name);
    }
    for token in ["%{uid}", "%{euid}", "%{USERID}"] {
        name = name.replace(token, &uid.to_string());
    }
    name.replace("%{TEMP}", "/tmp")
}

/// The name to give the library, if the cache can only be `uid`'s.
pub fn vet(name: &str, uid: u32) -> Result<String> {
    let typed = name.split_once(':').filter(|_| !name.starts_with('/'));
    let (kind, place) = typed.unwrap_or(("FILE", name));
    let refuse = |problem: &str| Err(unauthenticated(format!("the cache {name:?} {problem}")));
    match kind {
        "FILE" | "DIR" => {
            // `DIR::path` names one cache in a directory.
            let path = place
                .strip_prefix(':')
                .filter(|_| kind == "DIR")
                .unwrap_or(place);
            match std::fs::metadata(path) {
                _ if !path.starts_with('/') => refuse("is not an absolute path"),
                Err(error) => refuse(&format!("cannot be opened: {error}")),
                Ok(found) if found.uid() != uid => refuse("belongs to another user"),
                Ok(found) if !found.is_file() && !found.is_dir() => refuse("is not a file"),
                Ok(_) => Ok(format!("{kind}:{place}")),
            }
        }
        // The KCM daemon goes by the effective uid of whoever connects.
        "KCM" => Ok(name.to_owned()),
        "KEYRING" => match place.split(':').collect::<Vec<_>>()[..] {
            ["persistent", owner, ..] if owner == uid.to_string() => Ok(name.to_owned()),
            ["persistent"] | ["persistent", ""] => Ok(format!("KEYRING:persistent:{uid}")),
            _ => refuse("is not this user's persistent keyring"),
        },
        _ => refuse("is of a type that cannot be shared with the mount"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_users_own_caches_pass() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (path, owner) = (
            file.path().to_str().unwrap(),
            file.as_file().metadata().unwrap().uid(),
        );
        assert_eq!(vet(path, owner).unwrap(), format!("FILE:{path}"));
        assert_eq!(
            vet("KEYRING:persistent", 7).unwrap(),
            "KEYRING:persistent:7"
        );
        assert!(vet("KEYRING:persistent:7:krb_ccache_x", 7).is_ok());
        for name in [
            path,
            "relative",
            "MEMORY:hdfs-fuse",
            "KEYRING:persistent:0",
            "KEYRING:session:x",
            "KEYRING:user:x",
            "KEYRING:x",
        ] {
            assert!(vet(name, owner + 1).is_err(), "{name}");
        }
    }
}
