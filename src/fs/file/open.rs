//! Opens and creates files. Each open asks the NameNode, and so sees what was closed before it.

use std::ffi::OsStr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use super::{Author, Backing, Handle};
use crate::fs::tree::{Life, Origin};
use crate::fs::{
    Caller, EditKind, Entry, Error, Filesystem, HandleId, Moment, NodeId, Result, Spot,
};
use crate::hdfs::{Client, CreateOptions, ErrorKind, FileReader, FileStatus};

#[derive(Clone, Copy)]
pub struct Access {
    pub read: bool,
    pub write: bool,
    pub truncate: bool,
    pub exclusive: bool,
}

pub struct Opened {
    pub handle: HandleId,
    pub length: u64,
    /// The pages that the kernel has from an earlier open are still right.
    pub keep_pages: bool,
}

impl Filesystem {
    pub async fn open(
        self: &Arc<Self>,
        caller: &Caller,
        id: NodeId,
        access: Access,
    ) -> Result<Opened> {
        let writes = access.write || access.truncate;
        if writes {
            self.ensure_writable(id)?;
        }
        let author = Author {
            caller: *caller,
            client: self.client(caller).await?,
        };
        let claim = self.claim(id, writes)?;
        // This also waits for a close that is still completing the file.
        let mut contents = claim.file.lock().await;
        let (life, origin) = self
            .tree
            .lock()
            .get(id)
            .map(|node| (node.life, node.origin))?;
        let same_user = contents
            .author
            .as_ref()
            .is_some_and(|it| it.caller.uid == caller.uid);
        if life == Life::Gone || (life == Life::LocalOnly && !same_user) {
            return Err(Error::Stale);
        }
        if matches!(contents.backing, Backing::Stored) && contents.author.is_none() {
            contents.author = Some(author.clone());
        }
        // Readers of a file that nobody writes here need not wait for one another.
        let mut contents = (writes || claim.file.is_written_here()).then_some(contents);

        let mut reader = None;
        if contents.is_none() {
            reader = self.open_prefetched(&author, id).await?;
        }
        if reader.is_none() && life != Life::LocalOnly {
            reader = self.admit_opener(&author, id, access).await?;
        }
        if let (Some(reader), Ok(address)) = (&reader, self.address(id)) {
            // It was opened by name, and must find its blocks again after a rename.
            reader.set_path(address);
        }
        let version = claim.file.version.load(SeqCst);
        let view = match (origin, &reader) {
            (Origin::View(codec), Some(reader)) => {
                Some(self.open_view(reader.clone(), codec).await?)
            }
            _ => None,
        };
        if let Some(contents) = contents.as_mut().filter(|_| access.truncate) {
            self.resize(contents, &author, 0).await?;
        }
        let fingerprint = reader
            .as_ref()
            .filter(|it| contents.is_none() && !it.is_being_written())
            .map(|it| it.fingerprint());
        drop(contents);

        let (length, keep_pages) = self.compare_with_kernel(id, fingerprint)?;
        let reader = Mutex::new(reader.map(|reader| (version, reader)));
        let handle = self.files.insert(Handle {
            claim,
            author,
            reader,
            view,
        });
        Ok(Opened {
            handle,
            length,
            keep_pages,
        })
    }

    /// Returns the file's length, and whether the kernel's pages are from the same contents.
    fn compare_with_kernel(&self, id: NodeId, fingerprint: Option<u64>) -> Result<(u64, bool)> {
        let mut tree = self.tree.lock();
        let node = tree.get_mut(id)?;
        let keep_pages = fingerprint.is_some() && node.paged == fingerprint;
        node.paged = fingerprint;
        let current = self.attributes(id, node);
        let outdated = node.reported != (current.length, current.mtime_ms);
        drop(tree);
        if outdated {
            // Else the kernel would end reads at the length that it has cached.
            self.expire_in_kernel(id);
        }
        Ok((current.length, keep_pages))
    }

    /// Has HDFS check the opener's rights, and brings the node up to date.
    async fn admit_opener(
        &self,
        author: &Author,
        id: NodeId,
        access: Access,
    ) -> Result<Option<Arc<FileReader>>> {
        let attempt = async |path: String| {
            let asked = Moment::now();
            let (status, reader) = match inspect(&author.client, &path, access).await {
                Err(error) if error.is_missing() || error.is(ErrorKind::IsADirectory) => {
                    return Ok(None);
                }
                outcome => outcome?,
            };
            if let Some(reader) = reader
                .as_ref()
                .filter(|_| self.status(id).is_ok_and(|it| it.file_id == status.file_id))
            {
                self.tree.lock().edit(id, |node| {
                    node.growing = reader.is_being_written() && !node.is_written_here();
                });
            }
            Result::Ok(self.learn(id, status, asked).await.then_some(reader))
        };
        // By plain path first: the file id would still find a file that has been rotated away.
        if let Some(path) = self.path(id)
            && let Some(reader) = attempt(path).await?
        {
            return Ok(reader);
        }
        self.doubt(&author.caller, id)?;
        attempt(self.address(id)?).await?.ok_or(Error::Stale)
    }

    pub async fn create(
        self: &Arc<Self>,
        caller: &Caller,
        (parent, name): (NodeId, &OsStr),
        (mode, umask): (u16, u16),
        access: Access,
    ) -> Result<(Entry, Opened)> {
        let spot = self.writable_spot(parent, name)?;
        let author = Author {
            caller: *caller,
            client: self.client(caller).await?,
        };
        let options = CreateOptions {
            mode: mode & 0o1777,
            umask,
            ..CreateOptions::default()
        };
        let call = self.own_call(&spot, &[EditKind::Create]);
        let created = author
            .client
            .create(&self.address_of(&spot)?, &options)
            .await;
        let (writer, status) = match created.map_err(Error::from) {
            Err(error)
                if [ErrorKind::AlreadyExists, ErrorKind::Busy]
                    .into_iter()
                    .any(|kind| error.is(kind)) =>
            {
                return self.open_instead(&author, &spot, access).await;
            }
            outcome => self.stale_if_missing(parent, outcome)?,
        };
        let id = match self.admit_own(&spot, status.clone()).await {
            Ok(id) => id,
            Err(error) => {
                writer.abort().await;
                return Err(error);
            }
        };
        let claim = self.claim(id, true)?;
        self.adopt_stream(&mut claim.file.lock().await, &author, writer, &status);
        claim.file.touch(0);
        call.confirm();
        let mut tree = self.tree.lock();
        let entry = self.entry(&mut tree, id)?;
        drop(tree);
        // The entry has no lifetime in the kernel, so no program has seen this time.
        claim.file.touch(0);
        let handle = self.files.insert(Handle {
            claim,
            author,
            reader: Mutex::default(),
            view: None,
        });
        Ok((
            entry,
            Opened {
                handle,
                length: 0,
                keep_pages: false,
            },
        ))
    }

    /// Another client made the file after the kernel had found the name free.
    async fn open_instead(
        self: &Arc<Self>,
        author: &Author,
        spot: &Spot,
        access: Access,
    ) -> Result<(Entry, Opened)> {
        if access.exclusive {
            return Err(Error::Exists);
        }
        let id = self.discover(&author.client, spot).await?;
        let is_file = self.tree.lock().get(id)?.kind == crate::hdfs::FileKind::File;
        let opened = if is_file {
            self.open(&author.caller, id, access).await
        } else {
            Err(Error::Stale)
        };
        let opened = opened.inspect_err(|_| self.forget(id, 1))?;
        Ok((self.entry(&mut self.tree.lock(), id)?, opened))
    }
}

async fn inspect(
    client: &Client,
    path: &str,
    access: Access,
) -> Result<(FileStatus, Option<Arc<FileReader>>)> {
    let may_write = async {
        if access.write || access.truncate {
            client.check_access(path, 0o2).await
        } else {
            Ok(())
        }
    };
    let state = async {
        if !access.read {
            let status = client.stat(path).await?;
            if status.encrypted {
                // Else this user could write through a stream that has another user's key.
                client.check_key(path).await?;
            }
            return Ok((status, None));
        }
        let reader = client.open(path).await?;
        Ok((reader.status(), Some(Arc::new(reader))))
    };
    Ok(tokio::try_join!(may_write, state)?.1)
}
