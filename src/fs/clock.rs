//! When things were learnt, and for how long they may be believed.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Caches outlive their short times only while the edit log was read to its end this recently.
const TOLERATED_LAG: Duration = Duration::from_secs(1);

/// A point in monotonic time, half the size of an `Instant`: each node holds four.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(u64);

impl Moment {
    pub const NEVER: Self = Self(0);

    pub fn now() -> Self {
        Self(START.elapsed().as_nanos() as u64 + 1)
    }

    pub fn of(instant: Instant) -> Self {
        Self(instant.saturating_duration_since(*START).as_nanos() as u64 + 1)
    }

    /// What remains of `lifetime`, counted from this moment.
    pub fn remaining(self, lifetime: Duration) -> Duration {
        if self == Self::NEVER {
            return Duration::ZERO;
        }
        lifetime.saturating_sub(Duration::from_nanos(Self::now().0.saturating_sub(self.0)))
    }

    pub fn is_within(self, lifetime: Duration) -> bool {
        !self.remaining(lifetime).is_zero()
    }
}

/// The stretch of time in which the edit log has reported every change.
#[derive(Default)]
pub struct Freshness {
    since: AtomicU64,
    until: AtomicU64,
}

impl Freshness {
    /// Nothing learnt before now is covered by the log.
    pub fn restart(&self) {
        self.since.store(Moment::now().0, Relaxed);
    }

    /// Every change made before `moment` has been applied to the caches.
    pub fn caught_up(&self, moment: Moment) {
        self.until.store(moment.0, Relaxed);
    }

    pub fn applied_until(&self) -> Moment {
        Moment(self.until.load(Relaxed))
    }

    /// Whether the log would have told us, had something learnt at `learnt` changed.
    pub fn covers(&self, learnt: Moment) -> bool {
        learnt.0 > self.since.load(Relaxed) && self.applied_until().is_within(TOLERATED_LAG)
    }
}

/// The time of day as HDFS counts it.
pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_millis() as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_covers_only_what_was_learnt_since_it_started() {
        let freshness = Freshness::default();
        let before = Moment::now();
        freshness.restart();
        std::thread::sleep(Duration::from_millis(1));
        let after = Moment::now();
        assert!(!freshness.covers(after));
        freshness.caught_up(Moment(u64::MAX));
        assert!(freshness.covers(after));
        assert!(!freshness.covers(before));
        assert!(!freshness.covers(Moment::NEVER));
    }
}
