//! Tries several replicas without waiting long for any one.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::hdfs::{Error, Result};

/// Tries the candidates in order and returns the first success. The next one starts when an
/// attempt fails, or alongside it after `stagger`.
pub async fn first_success<C: Copy, T, F: Future<Output = Result<T>>>(
    candidates: Vec<C>,
    stagger: Duration,
    attempt: impl Fn(C) -> F,
    failures: &mut Vec<(C, Error)>,
) -> Option<(C, T)> {
    let mut waiting = candidates.into_iter();
    let mut running = FuturesUnordered::new();
    loop {
        if let Some(candidate) = waiting.next() {
            let attempt = attempt(candidate);
            running.push(async move { (candidate, attempt.await) });
        }
        tokio::select! {
            biased;
            finished = running.next() => match finished? {
                (candidate, Ok(success)) => return Some((candidate, success)),
                (candidate, Err(error)) => failures.push((candidate, error)),
            },
            () = tokio::time::sleep(stagger), if waiting.len() > 0 => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::hdfs::ErrorKind;

    /// Each candidate takes that many seconds, and the odd ones fail. Gives the winner, the failures and the time.
    async fn race(candidates: &[u64]) -> (Option<u64>, usize, u64) {
        let attempt = |seconds| async move {
            sleep(Duration::from_secs(seconds)).await;
            match seconds % 2 {
                0 => Ok(()),
                _ => Err(Error::new(ErrorKind::Other, "odd")),
            }
        };
        let (started, stagger, mut failures) = (Instant::now(), Duration::from_secs(10), vec![]);
        let won = first_success(candidates.to_vec(), stagger, attempt, &mut failures).await;
        let seconds = started.elapsed().as_secs();
        (won.map(|(winner, ())| winner), failures.len(), seconds)
    }

    #[tokio::test(start_paused = true)]
    async fn the_next_candidate_starts_on_failure_or_after_the_stagger() {
        assert_eq!(race(&[4, 2]).await, (Some(4), 0, 4));
        assert_eq!(race(&[1, 2]).await, (Some(2), 1, 3));
        assert_eq!(race(&[100, 2]).await, (Some(2), 0, 12));
        assert_eq!(race(&[14, 100]).await, (Some(14), 0, 14));
        assert_eq!(race(&[1, 3]).await, (None, 2, 4));
        assert_eq!(race(&[]).await, (None, 0, 0));
    }
}
