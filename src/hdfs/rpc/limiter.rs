//! A bound on calls in flight that shrinks as the NameNode slows down.
//!
//! DataNodes' block reports often share the NameNode's queue with our calls, and our own writes
//! wait for those reports. So a long queue is better kept here than there.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

/// Enough that one slow call does not hold up the rest.
const FEWEST: usize = 4;
const FIRST: usize = 16;
const MOST: usize = 128;
/// Latency above the fastest seen that counts as queueing. Syncing the edit log takes less.
const QUEUEING: Duration = Duration::from_millis(50);

pub(super) struct Limiter {
    permits: Semaphore,
    state: Mutex<State>,
}

struct State {
    limit: usize,
    /// Permits in use that the limit no longer covers.
    excess: usize,
    quick_replies: usize,
    fastest: Duration,
    last_cut: Instant,
}

pub(super) struct Permit<'a> {
    limiter: &'a Limiter,
    permit: Option<SemaphorePermit<'a>>,
    taken: Instant,
}

impl Limiter {
    pub fn new() -> Self {
        let state = State {
            limit: FIRST,
            excess: 0,
            quick_replies: 0,
            fastest: Duration::MAX,
            last_cut: Instant::now(),
        };
        Self {
            permits: Semaphore::new(FIRST),
            state: Mutex::new(state),
        }
    }

    pub async fn acquire(&self) -> Permit<'_> {
        Permit {
            limiter: self,
            permit: self.permits.acquire().await.ok(),
            taken: Instant::now(),
        }
    }
}

impl Permit<'_> {
    /// Grows the limit by one for each round of quick replies; cuts it by a quarter on a slow one.
    pub fn finish(self, overloaded: bool) {
        let (latency, permits) = (self.taken.elapsed(), &self.limiter.permits);
        let mut state = self.limiter.state.lock();
        state.fastest = state.fastest.min(latency);
        if overloaded || latency > state.fastest + QUEUEING {
            // Calls sent before the last cut say nothing about its effect.
            if self.taken >= state.last_cut {
                let cut = (state.limit / 4).min(state.limit - FEWEST);
                state.limit -= cut;
                state.excess += cut - permits.forget_permits(cut);
                state.quick_replies = 0;
                state.last_cut = Instant::now();
            }
        } else if permits.available_permits() == 0 && state.limit < MOST {
            state.quick_replies += 1;
            if state.quick_replies >= state.limit {
                state.quick_replies = 0;
                state.limit += 1;
                permits.add_permits(1);
            }
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut state = self.limiter.state.lock();
        if state.excess > 0
            && let Some(permit) = self.permit.take()
        {
            state.excess -= 1;
            permit.forget();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_util::future::join_all;

    /// Keeps 200 callers busy against a server of that latency. Returns the limit reached.
    async fn settle(limiter: &Limiter, latency_ms: u64) -> usize {
        let caller = || async {
            for _ in 0..60 {
                let permit = limiter.acquire().await;
                tokio::time::sleep(Duration::from_millis(latency_ms)).await;
                permit.finish(false);
            }
        };
        join_all((0..200).map(|_| caller())).await;
        limiter.permits.available_permits()
    }

    #[tokio::test(start_paused = true)]
    async fn the_limit_follows_latency_down_and_up() {
        let limiter = Limiter::new();
        assert_eq!(settle(&limiter, 2).await, MOST);
        assert_eq!(settle(&limiter, 500).await, FEWEST);
        assert_eq!(settle(&limiter, 2).await, MOST);
    }
}
