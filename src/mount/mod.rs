//! The life of one mount: from checking the mount point to draining after the unmount.

mod point;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

pub use crate::events::{EventSource, replayer_main};

use crate::events::{self, Events, MountPoint, Stage};
use crate::fs::{self, Filesystem, Staging};
use crate::fuse::{MountOptions, Session};
use crate::hdfs::{self, Client, Cluster, Uri};
use crate::memory::Budget;

const DEFAULT_STAGING_DIR: &str = "/var/tmp";
const HOUSEKEEPING: Duration = Duration::from_secs(1);

pub struct Settings {
    pub uri: Uri,
    /// Absolute.
    pub mountpoint: PathBuf,
    pub read_only: bool,
    pub allow_other: bool,
    pub default_permissions: bool,
    /// mount(8)'s generic options.
    pub kernel_options: Vec<String>,
    pub budget: Arc<Budget>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub events: EventSource,
    pub staging_dir: Option<PathBuf>,
    pub staging_size: Option<u64>,
    pub use_trash: bool,
    /// Settles a clash in the trash as fuse-dfs does.
    pub numbered_trash: bool,
    pub protected: Vec<String>,
    /// Pairs of a local and an HDFS name.
    pub user_map: Vec<(String, String)>,
    pub decompress: bool,
    pub entry_timeout: Duration,
    pub attribute_timeout: Duration,
    pub max_background: Option<u16>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the mount point {0:?} cannot be used: {1}; it must be an existing directory")]
    MountPoint(PathBuf, io::Error),
    #[error("{0:?} already has an hdfs-fuse mount; unmount that first")]
    Mounted(PathBuf),
    #[error("/dev/fuse does not exist; run `modprobe fuse`, or pass the device to this container")]
    NoDevice,
    #[error("{0} cannot be mounted: {1}; name a directory that exists and that you may reach")]
    Root(Uri, fs::Error),
    #[error("the staging directory {0:?} cannot be used: {1}; name another with staging_dir=")]
    Staging(PathBuf, io::Error),
    #[error(
        "events=log needs the edit log, which only the HDFS superuser may read; use events=poll: {0}"
    )]
    EditLog(hdfs::Error),
    #[error("the kernel refused the mount: {}; `hdfs-fuse doctor` checks what it needs", .0.to_string().trim().replace('\n', "; "))]
    Mount(io::Error),
    #[error("the connection to the kernel failed: {0}")]
    Session(#[from] io::Error),
}

/// Mounts, calls `ready` with the mount's device number, and returns once the mount has ended.
pub fn serve(
    settings: Settings,
    cluster: Cluster,
    client: Client,
    runtime: &Runtime,
    ready: impl FnOnce(u64),
) -> Result<(), Error> {
    let _inside = runtime.enter();
    let mountpoint = point::prepare(&settings.mountpoint)?;
    let fs = runtime.block_on(filesystem(&settings, &mountpoint, cluster, client))?;
    for notice in runtime.block_on(fs.recover()) {
        eprintln!("hdfs-fuse: {notice}");
        tracing::warn!("{notice}");
    }
    let events = runtime
        .block_on(Events::choose(&fs, settings.events))
        .map_err(Error::EditLog)?;
    let stop = stop_signal()?;

    let options = MountOptions {
        source: settings.uri.to_string(),
        mountpoint: &mountpoint,
        // Replay needs a writable filesystem. The daemon refuses users' writes in any case.
        read_only: settings.read_only && events.is_none(),
        allow_other: settings.allow_other,
        default_permissions: settings.default_permissions,
        generic: &settings.kernel_options,
        max_background: settings.max_background,
    };
    let stage = Stage::new(fs.clone());
    let session = Session::mount(&options, &fs, stage.clone(), runtime.handle().clone())
        .map_err(Error::Mount)?;
    let (end, ended) = oneshot::channel();
    let started = || {
        std::thread::Builder::new()
            .name("session".into())
            .spawn(move || end.send(session.run()))?;
        if settings.read_only && !options.read_only && events::can_clone_mounts() {
            options.make_read_only()?;
        }
        point::device(&mountpoint)
    };
    let device = started()
        .inspect_err(|_| drop(point::detach(&mountpoint)))
        .map_err(Error::Mount)?;
    point::raise_readahead(device);
    let mount = MountPoint {
        path: mountpoint.clone(),
        device,
    };
    let events = events.map(|events| runtime.spawn(events.run(stage, mount)));
    runtime.spawn(keep_house(fs.clone(), settings.budget.clone()));
    tracing::info!("{} is mounted on {mountpoint:?}", settings.uri);
    ready(device);

    let outcome = runtime.block_on(async {
        tokio::select! {
            outcome = ended => outcome.unwrap_or(Ok(())),
            () = stop => point::detach_device(&mountpoint, device),
        }
    });
    events.inspect(|events| events.abort());
    runtime.block_on(fs.drain());
    tracing::info!("{mountpoint:?} is unmounted");
    Ok(outcome?)
}

async fn filesystem(
    settings: &Settings,
    mountpoint: &std::path::Path,
    cluster: Cluster,
    client: Client,
) -> Result<Arc<Filesystem>, Error> {
    let directory = settings
        .staging_dir
        .clone()
        .unwrap_or_else(|| DEFAULT_STAGING_DIR.into());
    let open_staging = || {
        if directory
            .canonicalize()
            .as_ref()
            .unwrap_or(&directory)
            .starts_with(mountpoint)
        {
            return Err(io::Error::other("it is inside the mount point"));
        }
        Staging::open(
            &directory,
            settings.staging_size,
            settings.uri.authority().to_owned(),
        )
    };
    let staging = (!settings.read_only).then(open_staging).transpose();
    let staging = staging.map_err(|error| Error::Staging(directory.clone(), error))?;
    let options = fs::Options {
        root: settings.uri.path().to_owned(),
        read_only: settings.read_only,
        shared: settings.allow_other,
        uid: settings.uid,
        gid: settings.gid,
        user_map: settings.user_map.clone(),
        use_trash: settings.use_trash,
        numbered_trash: settings.numbered_trash,
        protected: settings.protected.clone(),
        decompress: settings.decompress,
        name_time: settings.entry_timeout,
        attribute_time: settings.attribute_timeout,
    };
    let made = Filesystem::new(options, cluster, client, staging).await;
    made.map_err(|error| Error::Root(settings.uri.clone(), error))
}

/// Listens from now on, so that a signal just after mounting is not fatal.
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}

async fn keep_house(fs: Arc<Filesystem>, budget: Arc<Budget>) {
    loop {
        tokio::time::sleep(HOUSEKEEPING).await;
        if fs.account_memory(&budget) {
            // glibc keeps freed pages in the middle of its heaps until it is asked.
            #[cfg(target_env = "gnu")]
            // SAFETY: malloc_trim takes no pointer, and may be called from any thread.
            tokio::task::spawn_blocking(|| unsafe { libc::malloc_trim(0) });
        }
    }
}
