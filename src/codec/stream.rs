//! Runs a decoder over an HDFS file on blocking threads, a little ahead of its reader.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};
use std::sync::{Arc, LazyLock};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::task::JoinHandle;

use super::Codec;
use super::formats::{self, Decoder};
use crate::hdfs::{self, Error, ErrorKind, FileReader};

/// The decoded bytes of one step. Large enough that the change of threads costs little.
const PIECE: usize = 512 << 10;
/// The stored bytes asked of HDFS at a time.
const FETCH: usize = 512 << 10;

/// Leaves most of the runtime's blocking threads to other work, however many files stall.
static THREADS: Semaphore = Semaphore::const_new(64);
/// Of those threads, one for each core may be computing.
static CORES: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));

/// The core that a stream holds while it decodes.
type Core = Arc<Mutex<Option<SemaphorePermit<'static>>>>;

/// The decoded bytes of a file from its start. Dropping it stops the work.
pub struct Stream {
    /// An empty piece marks the end.
    pieces: mpsc::Receiver<hdfs::Result<Bytes>>,
    ended: bool,
}

impl Stream {
    pub fn start(file: &Arc<FileReader>, codec: Codec) -> Self {
        let (sender, pieces) = mpsc::channel(2);
        tokio::spawn(produce(file.clone(), codec, sender));
        Self {
            pieces,
            ended: false,
        }
    }

    /// The next piece, or `None` at the end. Safe to drop half-way.
    pub async fn next(&mut self) -> hdfs::Result<Option<Bytes>> {
        if self.ended {
            return Ok(None);
        }
        let stopped = || Err(Error::new(ErrorKind::Other, "the decoder has stopped"));
        let piece = self.pieces.recv().await.unwrap_or_else(stopped)?;
        self.ended = piece.is_empty();
        Ok((!self.ended).then_some(piece))
    }
}

async fn produce(file: Arc<FileReader>, codec: Codec, pieces: mpsc::Sender<hdfs::Result<Bytes>>) {
    let core = Core::default();
    let mut state = State::Unopened(Source::new(file, core.clone()));
    while let Ok(slot) = pieces.reserve().await {
        let _thread = THREADS.acquire().await;
        *core.lock() = CORES.acquire().await.ok();
        let step = tokio::task::spawn_blocking(move || state.step(codec)).await;
        *core.lock() = None;
        match step.unwrap_or_else(|failure| Err(io::Error::other(failure))) {
            Ok((_, piece)) if piece.is_empty() => return slot.send(Ok(piece)),
            Ok((decoder, piece)) => {
                slot.send(Ok(piece));
                state = State::Decoding(decoder);
            }
            Err(error) => return slot.send(Err(explain(error, codec))),
        }
    }
}

enum State {
    Unopened(Source),
    Decoding(Decoder),
}

impl State {
    fn step(self, codec: Codec) -> io::Result<(Decoder, Bytes)> {
        let mut decoder = match self {
            Self::Unopened(source) => formats::decoder(codec, source)?,
            Self::Decoding(decoder) => decoder,
        };
        let mut piece = vec![0; PIECE];
        let mut filled = 0;
        while filled < PIECE {
            match decoder.read(&mut piece[filled..])? {
                0 => break,
                count => filled += count,
            }
        }
        piece.truncate(filled);
        piece.shrink_to_fit();
        Ok((decoder, piece.into()))
    }
}

/// Gives back an error of HDFS that passed through a decoder; any other is about the data.
fn explain(error: io::Error, codec: Codec) -> Error {
    error.downcast().unwrap_or_else(|error| {
        let cause = match error.kind() {
            io::ErrorKind::UnexpectedEof => "it ends too early".to_owned(),
            _ => error.to_string(),
        };
        let suffix = codec.suffix();
        Error::new(
            ErrorKind::Corrupt,
            format!("the {suffix} file cannot be decompressed: {cause}; check the stored file"),
        )
    })
}

/// The stored bytes, for a blocking thread. The next fetch is always under way.
struct Source {
    file: Arc<FileReader>,
    core: Core,
    offset: u64,
    fetched: VecDeque<Bytes>,
    /// `None` once the end of the file has been fetched.
    fetching: Option<JoinHandle<hdfs::Result<Vec<Bytes>>>>,
}

impl Source {
    fn new(file: Arc<FileReader>, core: Core) -> Self {
        let mut source = Self {
            file,
            core,
            offset: 0,
            fetched: VecDeque::new(),
            fetching: None,
        };
        source.fetch();
        source
    }

    fn fetch(&mut self) {
        let (file, offset) = (self.file.clone(), self.offset);
        let read = async move { file.read_at(offset, FETCH).await };
        self.fetching = Some(tokio::spawn(read));
    }

    fn receive(&mut self, fetching: JoinHandle<hdfs::Result<Vec<Bytes>>>) -> io::Result<()> {
        // A slow DataNode must not keep other files from being decoded.
        if !fetching.is_finished() {
            *self.core.lock() = None;
        }
        let runtime = Handle::current();
        let mut parts = runtime.block_on(fetching)?.map_err(io::Error::other)?;
        parts.retain(|part| !part.is_empty());
        let length: usize = parts.iter().map(Bytes::len).sum();
        self.offset += length as u64;
        self.fetched = parts.into();
        if length == FETCH {
            self.fetch();
        }
        if self.core.lock().is_none() {
            let core = runtime.block_on(CORES.acquire()).ok();
            *self.core.lock() = core;
        }
        Ok(())
    }
}

impl BufRead for Source {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.fetched.is_empty()
            && let Some(fetching) = self.fetching.take()
        {
            self.receive(fetching)?;
        }
        Ok(self.fetched.front().map_or(&[], |part| part))
    }

    fn consume(&mut self, count: usize) {
        if let Some(part) = self.fetched.front_mut() {
            part.advance(count);
            if part.is_empty() {
                self.fetched.pop_front();
            }
        }
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
