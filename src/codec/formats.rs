//! The decoder for each format. Each reads concatenated streams, and fails on one that is cut.

use std::io::{self, BufRead, Cursor, Read};

use flate2::{Decompress, FlushDecompress, Status};
use lz4_flex::frame::FrameDecoder;

use super::Codec;
use super::blocks::{BlockDecoder, lz4_chunk, snappy_chunk};

pub type Decoder = Box<dyn Read + Send>;

pub fn decoder(codec: Codec, mut source: impl BufRead + Send + 'static) -> io::Result<Decoder> {
    let mut head = Vec::new();
    source.by_ref().take(5).read_to_end(&mut head)?;
    let source = Cursor::new(head.clone()).chain(source);
    // Read as Hadoop's framing, either magic number would begin with an impossible length.
    Ok(match (codec, head.as_slice()) {
        (_, []) => Box::new(io::empty()),
        (Codec::Gzip, _) => Box::new(flate2::bufread::MultiGzDecoder::new(source)),
        (Codec::Bzip2, _) => Box::new(bzip2::bufread::MultiBzDecoder::new(source)),
        (Codec::Deflate, _) => Box::new(ZlibStreams::new(source)),
        (Codec::Zstd, _) => Box::new(zstd::Decoder::with_buffer(source)?),
        (Codec::Snappy, [0xff, 6, 0, 0, b's']) => Box::new(snap::read::FrameDecoder::new(source)),
        (Codec::Snappy, _) => Box::new(BlockDecoder::new(source, snappy_chunk)),
        (Codec::Lz4, [0x04, 0x22, 0x4d, 0x18, 0x40..=0x7f]) => Box::new(Lz4Frames::new(source)),
        (Codec::Lz4, _) => Box::new(BlockDecoder::new(source, lz4_chunk)),
    })
}

/// flate2's own zlib reader stops after the first stream.
struct ZlibStreams<R> {
    source: R,
    inflater: Decompress,
}

impl<R> ZlibStreams<R> {
    fn new(source: R) -> Self {
        let inflater = Decompress::new(true);
        Self { source, inflater }
    }
}

impl<R: BufRead> Read for ZlibStreams<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let input = self.source.fill_buf()?;
            let inflater = &mut self.inflater;
            let (read, written) = (inflater.total_in(), inflater.total_out());
            if buffer.is_empty() || (input.is_empty() && read == 0) {
                return Ok(0);
            }
            let status = inflater.decompress(input, buffer, FlushDecompress::None)?;
            let used = (inflater.total_in() - read) as usize;
            let count = (inflater.total_out() - written) as usize;
            self.source.consume(used);
            if status == Status::StreamEnd {
                inflater.reset(true);
            } else if used == 0 && count == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if count > 0 {
                return Ok(count);
            }
        }
    }
}

/// lz4_flex's reader stops after the first frame, and takes a cut between blocks for its end.
struct Lz4Frames<R: Read>(Option<FrameDecoder<InsideFrame<R>>>);

/// A source that may not end.
struct InsideFrame<R>(R);

impl<R: Read> Lz4Frames<R> {
    fn new(source: R) -> Self {
        Self(Some(FrameDecoder::new(InsideFrame(source))))
    }
}

impl<R: BufRead> Read for Lz4Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(frame) = &mut self.0 {
            let count = frame.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let more = !frame.get_mut().0.fill_buf()?.is_empty();
            let finished = self.0.take().filter(|_| more);
            self.0 = finished.map(|frame| FrameDecoder::new(frame.into_inner()));
        }
        Ok(0)
    }
}

impl<R: Read> Read for InsideFrame<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(io::Error::other("it ends inside a frame")),
            count => Ok(count),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufReader, Write};

    use super::super::blocks::tests::{block, snappy};
    use super::*;

    const TEXT: &[u8] = b"one two three, one two three, one two three, and four\n";

    fn all(mut reader: impl Read) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// `TEXT` in every format.
    fn samples() -> Vec<(Codec, Vec<u8>)> {
        use flate2::read::{GzEncoder, ZlibEncoder};
        let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
        lz4.write_all(TEXT).unwrap();
        let bzip2 = bzip2::read::BzEncoder::new(TEXT, bzip2::Compression::fast());
        let level = flate2::Compression::fast();
        let lz4_chunk = lz4_flex::block::compress(TEXT);
        let snappy_frame = all(snap::read::FrameEncoder::new(TEXT)).unwrap();
        vec![
            (Codec::Gzip, all(GzEncoder::new(TEXT, level)).unwrap()),
            (Codec::Deflate, all(ZlibEncoder::new(TEXT, level)).unwrap()),
            (Codec::Bzip2, all(bzip2).unwrap()),
            (Codec::Zstd, zstd::encode_all(TEXT, 1).unwrap()),
            (Codec::Snappy, block(TEXT.len(), &[snappy(TEXT)])),
            (Codec::Snappy, snappy_frame),
            (Codec::Lz4, block(TEXT.len(), &[lz4_chunk])),
            (Codec::Lz4, lz4.finish().unwrap()),
        ]
    }

    /// Decodes from a source that gives three bytes at a time.
    fn decode(codec: Codec, file: &[u8]) -> io::Result<Vec<u8>> {
        let source = BufReader::with_capacity(3, Cursor::new(file.to_vec()));
        all(decoder(codec, source)?)
    }

    #[test]
    fn any_number_of_concatenated_streams_is_read() {
        for (codec, file) in samples() {
            for count in 0..4 {
                let decoded = decode(codec, &file.repeat(count)).unwrap();
                assert_eq!(decoded, TEXT.repeat(count), "{codec:?}");
            }
        }
    }

    #[test]
    fn a_cut_anywhere_inside_a_stream_is_an_error() {
        for (codec, file) in samples() {
            // The Snappy tool's header, alone, is a valid empty stream.
            let valid = if file.starts_with(b"\xff\x06") { 10 } else { 0 };
            for cut in (1..file.len()).filter(|cut| *cut != valid) {
                assert!(decode(codec, &file[..cut]).is_err(), "{codec:?} at {cut}");
                let second = [&file, &file[..cut]].concat();
                assert!(decode(codec, &second).is_err(), "{codec:?} at {cut}");
            }
        }
    }

    #[test]
    fn damage_never_panics_and_checksums_catch_it() {
        let mut random = fastrand::Rng::with_seed(9);
        for (codec, file) in samples() {
            let checksummed = matches!(codec, Codec::Gzip | Codec::Deflate | Codec::Bzip2);
            for _ in 0..300 {
                let mut damaged = file.clone();
                damaged[random.usize(..file.len())] ^= random.u8(1..);
                if let Ok(decoded) = decode(codec, &damaged) {
                    assert!(!checksummed || decoded == TEXT, "{codec:?}");
                }
            }
        }
    }
}
