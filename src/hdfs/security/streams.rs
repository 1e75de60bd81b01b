//! The two halves of a protected DataNode connection.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use aes::{Aes128, Aes192, Aes256};
use bytes::{Buf, Bytes};
use ctr::Ctr128BE;
use ctr::cipher::{KeyIvInit, StreamCipher};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

use super::digest_layer::{Opener, Sealer};

/// Fits the processor's cache, and stays under the size at which malloc maps pages.
const AES_PIECE: usize = 120 << 10;
/// A DataNode wraps a whole packet at once, and a packet is at most 16 MiB.
const LARGEST_TOKEN: usize = 17 << 20;

pub struct Aes(Box<dyn StreamCipher + Send + Sync>);

impl Aes {
    pub fn new(key: &[u8], iv: &[u8]) -> Option<Self> {
        Some(Self(match key.len() {
            16 => Box::new(Ctr128BE::<Aes128>::new_from_slices(key, iv).ok()?),
            24 => Box::new(Ctr128BE::<Aes192>::new_from_slices(key, iv).ok()?),
            _ => Box::new(Ctr128BE::<Aes256>::new_from_slices(key, iv).ok()?),
        }))
    }

    fn apply(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        let applied = self.0.try_apply_keystream(bytes);
        applied.map_err(|error| io::Error::other(error.to_string()))
    }
}

/// Decrypts in the caller's own buffer.
pub struct AesReader(pub OwnedReadHalf, pub Aes);

impl AsyncRead for AesReader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.0).poll_read(context, buffer))?;
        Poll::Ready(self.1.apply(&mut buffer.filled_mut()[start..]))
    }
}

/// Reads tokens, each after its length in four bytes.
pub struct TokenReader {
    socket: OwnedReadHalf,
    opener: Opener,
    /// The length, or the token, that is arriving.
    incoming: Vec<u8>,
    filled: usize,
    awaits_length: bool,
    opened: Bytes,
}

impl TokenReader {
    pub fn new(socket: OwnedReadHalf, opener: Opener) -> Self {
        Self {
            socket,
            opener,
            incoming: vec![0; 4],
            filled: 0,
            awaits_length: true,
            opened: Bytes::new(),
        }
    }

    fn take_incoming(&mut self) -> io::Result<()> {
        let whole = std::mem::replace(&mut self.incoming, vec![0; 4]);
        self.filled = 0;
        if self.awaits_length {
            let length = whole.as_slice().get_u32() as usize;
            if length > LARGEST_TOKEN {
                let problem = format!("a protected message claims {length} bytes");
                return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
            }
            self.incoming = vec![0; length];
        } else if !whole.is_empty() {
            self.opened = self.opener.open(whole).map_err(io::Error::other)?.into();
        }
        self.awaits_length = !self.awaits_length;
        Ok(())
    }
}

impl AsyncRead for TokenReader {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while this.opened.is_empty() {
            if this.filled == this.incoming.len() {
                this.take_incoming()?;
                continue;
            }
            let mut rest = ReadBuf::new(&mut this.incoming[this.filled..]);
            ready!(Pin::new(&mut this.socket).poll_read(context, &mut rest))?;
            match rest.filled().len() {
                0 => return Poll::Ready(Ok(())),
                arrived => this.filled += arrived,
            }
        }
        let count = this.opened.len().min(buffer.remaining());
        buffer.put_slice(&this.opened.split_to(count));
        Poll::Ready(Ok(()))
    }
}

pub enum Encoder {
    Aes(Aes),
    Tokens(Box<Sealer>),
}

/// Holds at most one encoded piece, until the next write or a flush sends it.
pub struct Writer {
    socket: OwnedWriteHalf,
    encoder: Encoder,
    unsent: Bytes,
}

impl Writer {
    pub fn new(socket: OwnedWriteHalf, encoder: Encoder) -> Self {
        let unsent = Bytes::new();
        Self {
            socket,
            encoder,
            unsent,
        }
    }

    /// Encodes as much as fits one piece, and returns how much that was.
    fn encode(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let room = match &self.encoder {
            Encoder::Aes(_) => AES_PIECE,
            Encoder::Tokens(sealer) => sealer.largest_message,
        };
        let count = room.min(slices.iter().map(|slice| slice.len()).sum());
        let mut piece = Vec::with_capacity(count + 32);
        for slice in slices {
            piece.extend_from_slice(&slice[..slice.len().min(count - piece.len())]);
        }
        match &mut self.encoder {
            Encoder::Aes(aes) => aes.apply(&mut piece)?,
            Encoder::Tokens(_) if count == 0 => {}
            Encoder::Tokens(sealer) => {
                piece = sealer.seal(piece);
                piece.splice(..0, (piece.len() as u32).to_be_bytes());
            }
        }
        self.unsent = piece.into();
        Ok(count)
    }
}

impl AsyncWrite for Writer {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.as_mut().poll_flush(context))?;
        Poll::Ready(self.encode(slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while !this.unsent.is_empty() {
            match ready!(Pin::new(&mut this.socket).poll_write(context, &this.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                sent => this.unsent.advance(sent),
            }
        }
        this.unsent = Bytes::new();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(context))?;
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
