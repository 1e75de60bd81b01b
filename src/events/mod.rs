//! Makes other clients' changes visible: to the caches at once, and to local inotify.
//!
//! A source, the edit log or polling, says what changed. The announcer brings the tree up to
//! date and has the replayer repeat each change as a system call, for which the kernel raises
//! the events.

mod announce;
mod change;
mod edit_log;
mod poll;
mod replay;
mod watches;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::MissedTickBehavior;

pub use replay::{MountPoint, Stage, can_clone_mounts, replayer_main};

use crate::feed::{self, EditFeed, Update};
use crate::fs::{Filesystem, Moment};
use crate::hdfs;
use crate::metrics::{self, Gauge};
use announce::Announcer;
use edit_log::Interpreter;
use poll::Poller;

const TICK: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventSource {
    Auto,
    Log,
    Poll,
    Off,
}

/// A source of events that is ready to run.
pub struct Events {
    fs: Arc<Filesystem>,
    feed: Option<EditFeed>,
    may_poll: bool,
}

impl Events {
    /// Takes the log's cursor now, so that it covers all that the mount will cache.
    pub async fn choose(fs: &Arc<Filesystem>, wanted: EventSource) -> hdfs::Result<Option<Self>> {
        let mut events = Self {
            fs: fs.clone(),
            feed: None,
            may_poll: wanted != EventSource::Log,
        };
        match wanted {
            EventSource::Off => {
                metrics::set_event_source("off");
                return Ok(None);
            }
            EventSource::Poll => events.use_polling("as events=poll asks"),
            EventSource::Auto | EventSource::Log => {
                match EditFeed::from_now(fs.own_client().clone()).await {
                    Ok(feed) => events.use_log(feed),
                    Err(error) if events.may_poll => {
                        events.use_polling(&format!("as the edit log cannot be read: {error}"))
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(Some(events))
    }

    fn use_log(&mut self, feed: EditFeed) {
        tracing::info!("events: edit log, from transaction {}", feed.cursor());
        metrics::set_event_source("log");
        self.fs.freshness.restart();
        self.fs.own_changes.start_recording(true);
        self.fs.tree.lock().departures.set_wanted(true);
        self.feed = Some(feed);
    }

    fn use_polling(&self, reason: &str) {
        tracing::info!("events: polling, {reason}");
        metrics::set_event_source("poll");
        self.fs.freshness.caught_up(Moment::NEVER);
        self.fs.own_changes.start_recording(false);
        self.fs.tree.lock().departures.set_wanted(false);
    }

    pub async fn run(mut self, stage: Arc<Stage>, mount: MountPoint) {
        let mut announcer = Announcer::new(self.fs.clone(), stage, mount);
        let mut poller = Poller::new(self.fs.clone());
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        if let Some(feed) = self.feed.take() {
            let reason = self
                .follow_log(feed, &mut announcer, &mut poller, &mut ticks)
                .await;
            self.use_polling(&reason);
        }
        loop {
            ticks.tick().await;
            let started = std::time::Instant::now();
            poller.update_watches(&mut announcer, usize::MAX).await;
            poller.compare(&mut announcer).await;
            Gauge::EventLagMillis.set(started.elapsed().as_millis() as i64);
        }
    }

    /// Returns only when polling must take over, with the reason.
    async fn follow_log(
        &self,
        feed: EditFeed,
        announcer: &mut Announcer,
        poller: &mut Poller,
        ticks: &mut tokio::time::Interval,
    ) -> String {
        /// Watched directories listed in one tick, between two replies of the log.
        const BASELINES_PER_TICK: usize = 16;
        let mut updates = read_ahead(feed);
        let mut interpreter = Interpreter::new(self.fs.clone());
        let (mut in_touch, mut current_at) = (true, std::time::Instant::now());
        loop {
            let update = tokio::select! {
                update = updates.recv() => update,
                _ = ticks.tick() => {
                    Gauge::EventLagMillis.set(current_at.elapsed().as_millis() as i64);
                    poller.update_watches(announcer, BASELINES_PER_TICK).await;
                    if in_touch {
                        poller.follow_open_files(announcer).await;
                    }
                    continue;
                }
            };
            match update {
                None => return "as the edit log's reader has ended".into(),
                Some(Err(error)) if self.may_poll && feed::is_refusal(&error) => {
                    return format!("as the edit log can no longer be read: {error}");
                }
                Some(Err(error)) if std::mem::take(&mut in_touch) => {
                    tracing::warn!("the edit log is out of reach, so events wait: {error}")
                }
                Some(Err(_)) => {}
                Some(Ok(update)) if self.may_poll && update.overloaded => {
                    return "as the edit log costs the NameNode too much; rolling it sooner helps, see docs/events.md".into();
                }
                Some(Ok(update)) => {
                    in_touch = true;
                    if update.caught_up {
                        current_at = update.asked_at;
                    }
                    interpreter.apply(update, announcer, poller).await;
                }
            }
        }
    }
}

/// Reads the log one reply ahead of the replay, and no further: the log itself is the queue.
fn read_ahead(mut feed: EditFeed) -> mpsc::Receiver<hdfs::Result<Update>> {
    let (sender, updates) = mpsc::channel(1);
    tokio::spawn(async move { while sender.send(feed.next().await).await.is_ok() {} });
    updates
}
