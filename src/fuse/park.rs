//! Spawns a task only when it has something to do.
//!
//! Spawning from a FUSE thread wakes two workers, just to find that the request still waits. Its
//! answer is noticed on a worker, and a spawn from there wakes nobody.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;

enum State {
    Polling,
    Parked(BoxFuture<'static, ()>),
    Woken,
}

struct Parked {
    runtime: Handle,
    state: Mutex<State>,
}

impl Wake for Parked {
    fn wake(self: Arc<Self>) {
        let state = std::mem::replace(&mut *self.state.lock(), State::Woken);
        if let State::Parked(task) = state {
            self.runtime.spawn(task);
        }
    }
}

/// Polls `task` here, and leaves the rest to the runtime from its first wake-up on.
pub fn spawn_when_woken(runtime: &Handle, task: impl Future<Output = ()> + Send + 'static) {
    let mut task = Box::pin(task);
    let parked = Arc::new(Parked {
        runtime: runtime.clone(),
        state: Mutex::new(State::Polling),
    });
    let waker = Waker::from(parked.clone());
    if task
        .as_mut()
        .poll(&mut Context::from_waker(&waker))
        .is_pending()
    {
        let mut state = parked.state.lock();
        match *state {
            State::Polling => *state = State::Parked(task),
            _ => drop(runtime.spawn(task)),
        }
    }
}
