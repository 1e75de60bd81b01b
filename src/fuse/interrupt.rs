//! Decides when a waiting program is let go.

use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::time::{sleep, sleep_until};

/// A healthy cluster answers within this, so an interrupted call then still ends truthfully.
const PATIENCE: Duration = Duration::from_secs(1);
const CHECK: Duration = Duration::from_millis(200);
/// The kernel reports every signal, but programs do not expect a timer or a child's exit to make
/// a file operation fail.
const STOPPING: [i32; 5] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGKILL,
    libc::SIGTERM,
];

/// Ends when the caller has been told to stop. A process that a signal has ended `closes` its
/// files on the way out, and for those requests the kernel sends no interrupt.
pub async fn given_up(
    pid: u32,
    started: Instant,
    closes: bool,
    mut interrupt: oneshot::Receiver<()>,
) {
    let mut interrupted = !closes && (&mut interrupt).await.is_ok();
    sleep_until((started + PATIENCE).into()).await;
    loop {
        interrupted |= interrupt.try_recv().is_ok();
        if (interrupted && has_stopping_signal(pid)) || (closes && was_killed(pid)) {
            return;
        }
        sleep(CHECK).await;
    }
}

fn process_file(pid: u32, name: &str) -> Option<String> {
    let bytes = std::fs::read(format!("/proc/{pid}/{name}")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn has_stopping_signal(pid: u32) -> bool {
    // Of a caller in another PID namespace we know only that it has some signal.
    let Some(status) = process_file(pid, "status") else {
        return true;
    };
    status
        .lines()
        .filter_map(|line| {
            line.strip_prefix("SigPnd:")
                .or_else(|| line.strip_prefix("ShdPnd:"))
        })
        .filter_map(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .any(|pending| {
            STOPPING
                .iter()
                .any(|signal| pending >> (signal - 1) & 1 != 0)
        })
}

fn was_killed(pid: u32) -> bool {
    /// Counted from the field after the command's name, which may hold spaces.
    const FLAGS: usize = 6;
    const PF_SIGNALED: u32 = 0x400;
    let flags = || {
        let stat = process_file(pid, "stat")?;
        stat.rsplit_once(')')?
            .1
            .split_whitespace()
            .nth(FLAGS)?
            .parse::<u32>()
            .ok()
    };
    flags().is_some_and(|flags| flags & PF_SIGNALED != 0)
}
