//! Positioned reads on a stream that can only be decoded from its start.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Mutex;

use super::Codec;
use super::stream::Stream;
use crate::hdfs::{self, FileReader};
use crate::memory::{Budget, Reservation};

/// Decoded bytes kept behind a read while the budget allows: the kernel's readahead arrives out
/// of order, and `tail` steps backwards. A read before them decodes the file again.
const HISTORY: u64 = 8 << 20;
/// Kept whatever the budget says: two of the kernel's largest requests.
const LEAST_HISTORY: u64 = 2 << 20;

pub struct DecodedReader {
    file: Arc<FileReader>,
    codec: Codec,
    window: Mutex<Option<Window>>,
}

impl DecodedReader {
    pub fn new(file: Arc<FileReader>, codec: Codec) -> Self {
        Self {
            file,
            codec,
            window: Mutex::new(None),
        }
    }

    /// Short only at the end of the decoded bytes. Safe to drop half-way.
    pub async fn read_at(&self, offset: u64, len: usize) -> hdfs::Result<Vec<Bytes>> {
        let end = offset.saturating_add(len as u64);
        let mut slot = self.window.lock().await;
        slot.take_if(|window| offset < window.start);
        let window = slot.get_or_insert_with(|| Window::new(Stream::start(&self.file, self.codec)));
        let filled = window.fill(offset, end, self.file.budget()).await;
        let result = filled.map(|()| window.slice(offset, end));
        slot.take_if(|_| result.is_err());
        result
    }
}

/// The bytes `start..end`, and the stream that continues them.
struct Window {
    stream: Stream,
    pieces: VecDeque<(Bytes, Option<Reservation>)>,
    start: u64,
    end: u64,
}

impl Window {
    fn new(stream: Stream) -> Self {
        Self {
            stream,
            pieces: VecDeque::new(),
            start: 0,
            end: 0,
        }
    }

    async fn fill(&mut self, offset: u64, end: u64, budget: &Arc<Budget>) -> hdfs::Result<()> {
        while self.end < end
            && let Some(piece) = self.stream.next().await?
        {
            let reservation = budget.try_reserve(piece.len());
            let history = reservation.as_ref().map_or(LEAST_HISTORY, |_| HISTORY);
            self.end += piece.len() as u64;
            self.pieces.push_back((piece, reservation));
            self.drop_before(offset.min(self.end).saturating_sub(history));
        }
        Ok(())
    }

    fn drop_before(&mut self, offset: u64) {
        while let Some((piece, _)) = self.pieces.front()
            && self.start + piece.len() as u64 <= offset
        {
            self.start += piece.len() as u64;
            self.pieces.pop_front();
        }
    }

    fn slice(&self, offset: u64, end: u64) -> Vec<Bytes> {
        let mut parts = Vec::new();
        let mut start = self.start;
        for (piece, _) in &self.pieces {
            let within = |at: u64| at.saturating_sub(start).min(piece.len() as u64) as usize;
            let range = within(offset)..within(end);
            if !range.is_empty() {
                parts.push(piece.slice(range));
            }
            start += piece.len() as u64;
        }
        parts
    }
}
