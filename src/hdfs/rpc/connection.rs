//! One authenticated connection, on which calls complete in any order.
//!
//! A caller writes its own request to the socket. A task reads the replies, and writes only what
//! the socket had no room for. So a call costs one hand-off between tasks.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use super::handshake::{self, Peer, SASL_CALL_ID};
use super::wire::{self, Call, Reply};
use crate::hdfs::security::Layer;
use crate::hdfs::{Error, ErrorKind, Result};

const READ_SIZE: usize = 32 << 10;
/// Unsent requests past this mean that the server has stopped reading.
const LARGEST_BACKLOG: usize = 16 << 20;

/// Closes when dropped.
pub struct Connection(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    /// Wakes the task to send a backlog, or to end.
    attention: Notify,
}

struct State {
    waiting: HashMap<i32, oneshot::Sender<Result<Bytes>>>,
    backlog: BytesMut,
    /// Under the lock because wrapped messages are numbered in the order sent.
    layer: Option<Box<dyn Layer>>,
    last_heard: Instant,
    /// Once closed, the reason takes the socket's place, which frees its descriptor.
    socket: Result<Arc<TcpStream>>,
}

impl Connection {
    /// Connects and authenticates. The connection closes itself after `idle` without calls.
    pub async fn open(peer: &Peer<'_>, idle: Duration) -> Result<Self> {
        let (socket, layer, greeting) = handshake::connect(peer).await?;
        let socket = Arc::new(socket);
        let state = Mutex::new(State {
            waiting: HashMap::new(),
            backlog: BytesMut::new(),
            layer,
            last_heard: Instant::now(),
            socket: Ok(socket.clone()),
        });
        let shared = Arc::new(Shared {
            state,
            attention: Notify::new(),
        });
        shared.send(&mut shared.state.lock(), &greeting)?;
        let task = shared.clone();
        tokio::spawn(async move {
            let Err(error) = task.serve(&socket, idle).await;
            task.close(error);
        });
        Ok(Self(shared))
    }

    pub fn is_open(&self) -> bool {
        self.0.state.lock().socket.is_ok()
    }

    /// Gives the connection up as dead if the server sends nothing at all for `patience`.
    pub async fn call(&self, call: &Call, patience: Duration) -> Result<Bytes> {
        let (sender, mut reply) = oneshot::channel();
        let _waiting = Waiting(&self.0, call.id);
        if let Err(error) = self.0.submit(call, sender) {
            self.0.close(error.clone());
            return Err(error);
        }
        loop {
            match timeout(patience, &mut reply).await {
                Ok(outcome) => return outcome.unwrap_or_else(|_| Err(lost("closed"))),
                Err(_) if self.0.state.lock().last_heard.elapsed() < patience => {}
                Err(_) => self.0.close(lost(format!("no reply for {patience:.0?}"))),
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.close(lost("closed"));
    }
}

/// Forgets a call whose caller has left.
struct Waiting<'a>(&'a Shared, i32);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.state.lock().waiting.remove(&self.1);
    }
}

impl Shared {
    fn submit(&self, call: &Call, reply: oneshot::Sender<Result<Bytes>>) -> Result<()> {
        let frame = call.frame();
        let mut state = self.state.lock();
        if let Err(failure) = &state.socket {
            return Err(failure.clone());
        }
        state.waiting.insert(call.id, reply);
        self.send(&mut state, &frame)
    }

    fn send(&self, state: &mut State, frame: &[u8]) -> Result<()> {
        match &mut state.layer {
            Some(layer) => handshake::wrap(layer.as_mut(), frame, &mut state.backlog)?,
            None => state.backlog.extend_from_slice(frame),
        }
        // The task reports a failed write, after it has read the server's reason for closing.
        if state.flush().is_err() || !state.backlog.is_empty() {
            self.attention.notify_one();
        }
        match state.backlog.len() > LARGEST_BACKLOG {
            true => Err(lost("the server has stopped reading")),
            false => Ok(()),
        }
    }

    async fn serve(&self, socket: &TcpStream, idle: Duration) -> Result<std::convert::Infallible> {
        let (mut input, mut unwrapped) = (BytesMut::new(), BytesMut::new());
        let mut idle_check = std::pin::pin!(sleep_until(Instant::now() + idle));
        loop {
            let has_backlog = {
                let state = self.state.lock();
                state.socket.as_ref().map_err(Error::clone)?;
                !state.backlog.is_empty()
            };
            tokio::select! {
                biased;
                ready = socket.readable() => {
                    ready.map_err(lost)?;
                    self.receive(socket, &mut input, &mut unwrapped)?;
                }
                ready = socket.writable(), if has_backlog => {
                    ready.map_err(lost)?;
                    self.state.lock().flush()?;
                }
                () = self.attention.notified() => {}
                () = &mut idle_check => idle_check.as_mut().reset(self.idle_until(idle)?),
            }
        }
    }

    fn idle_until(&self, idle: Duration) -> Result<Instant> {
        let (state, now) = (self.state.lock(), Instant::now());
        if !state.waiting.is_empty() {
            return Ok(now + idle);
        }
        let end = Some(state.last_heard + idle).filter(|end| *end > now);
        end.ok_or_else(|| lost("closed when idle"))
    }

    fn receive(
        &self,
        socket: &TcpStream,
        input: &mut BytesMut,
        unwrapped: &mut BytesMut,
    ) -> Result<()> {
        // Room grows with the bytes that arrive, never with a length that the server claims.
        if input.capacity() - input.len() < READ_SIZE / 8 {
            input.reserve(READ_SIZE.max(input.len()));
        }
        match socket.try_read_buf(input) {
            Ok(0) => return Err(lost("the server closed the connection")),
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
            Err(error) => return Err(lost(error)),
        }
        let state = &mut *self.state.lock();
        state.last_heard = Instant::now();
        while let Some(reply) = wire::take_reply(input)? {
            match &mut state.layer {
                None => state.deliver(reply)?,
                Some(layer) if reply.id == SASL_CALL_ID => {
                    unwrapped.extend(handshake::unwrap(layer.as_mut(), reply.outcome?)?);
                    while let Some(reply) = wire::take_reply(unwrapped)? {
                        state.deliver(reply)?;
                    }
                }
                // Anyone on the network could have sent this, so no caller may act on it.
                Some(_) => return Err(lost("a reply lacks the agreed protection")),
            }
        }
        Ok(())
    }

    fn close(&self, error: Error) {
        let state = &mut *self.state.lock();
        let failure = state.socket.clone().err().unwrap_or(error);
        for (_, caller) in state.waiting.drain() {
            let _ = caller.send(Err(failure.clone()));
        }
        state.socket = Err(failure);
        state.backlog = BytesMut::new();
        self.attention.notify_one();
    }
}

impl State {
    fn flush(&mut self) -> Result<()> {
        let socket = self.socket.as_ref().map_err(Error::clone)?;
        while !self.backlog.is_empty() {
            match socket.try_write(&self.backlog) {
                Ok(sent) => self.backlog.advance(sent),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => return Err(lost(error)),
            }
        }
        Ok(())
    }

    fn deliver(&mut self, reply: Reply) -> Result<()> {
        if reply.fatal {
            return reply.outcome.map(drop);
        }
        if let Some(caller) = self.waiting.remove(&reply.id) {
            let _ = caller.send(reply.outcome);
        }
        Ok(())
    }
}

pub(super) fn lost(cause: impl ToString) -> Error {
    Error::new(ErrorKind::Unreachable, cause.to_string())
}
