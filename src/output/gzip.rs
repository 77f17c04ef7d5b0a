//! Writes gzip on several cores.
//!
//! The input is cut into pieces of one size, and each is compressed alone and ended on a byte's edge. Together they
//! are one ordinary gzip stream, whose bytes do not depend on the number of cores.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use flate2::{Compress, Compression, Crc, FlushCompress};

const PIECE: usize = 1 << 20;
/// More would outrun any conversion, and each takes 2 MB.
const MAX_THREADS: usize = 8;
/// Deflate, with no name and no time.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// An empty block that is marked as the last.
const LAST_BLOCK: [u8; 2] = [3, 0];

/// A piece's compressed bytes, and the checksum and the buffer of its plain ones.
type Compressed = io::Result<(Vec<u8>, Crc, Vec<u8>)>;

pub(super) struct Gzip<W> {
    out: W,
    piece: Vec<u8>,
    /// The pieces that are being compressed, in order.
    pending: VecDeque<Receiver<Compressed>>,
    threads: usize,
    checksum: Crc,
    has_header: bool,
}

fn compress(piece: Vec<u8>) -> Compressed {
    // Level 1 is twice as fast as level 2. It adds at most an eighth to what it cannot shrink.
    let (mut packed, mut checksum) = (Vec::with_capacity(piece.len() + piece.len() / 4 + 64), Crc::new());
    Compress::new(Compression::fast(), false).compress_vec(&piece, &mut packed, FlushCompress::Sync)?;
    checksum.update(&piece);
    Ok((packed, checksum, piece))
}

impl<W: Write> Gzip<W> {
    pub fn new(out: W) -> Self {
        let threads = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_THREADS);
        Gzip { out, piece: Vec::new(), pending: VecDeque::new(), threads, checksum: Crc::new(), has_header: false }
    }

    fn start_piece(&mut self) -> io::Result<()> {
        let spare = if self.pending.len() == self.threads { self.write_oldest()? } else { Vec::new() };
        let (piece, (done, pending)) = (std::mem::replace(&mut self.piece, spare), mpsc::channel());
        let started = thread::Builder::new().spawn(move || done.send(compress(piece)).is_ok());
        started.map_err(|cause| io::Error::other(format!("cannot start a thread: {cause}")))?;
        self.pending.push_back(pending);
        Ok(())
    }

    /// Waits for the oldest piece, writes it, and gives its emptied buffer.
    fn write_oldest(&mut self) -> io::Result<Vec<u8>> {
        let Some(oldest) = self.pending.pop_front() else { return Ok(Vec::new()) };
        let (packed, checksum, mut piece) = oldest.recv().map_err(io::Error::other)??;
        if !std::mem::replace(&mut self.has_header, true) {
            self.out.write_all(&HEADER)?;
        }
        self.out.write_all(&packed)?;
        self.checksum.combine(&checksum);
        piece.clear();
        Ok(piece)
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.start_piece()?;
        while !self.pending.is_empty() {
            self.write_oldest()?;
        }
        let trailer = [self.checksum.sum(), self.checksum.amount()].map(u32::to_le_bytes);
        self.out.write_all(&[&LAST_BLOCK[..], trailer.as_flattened()].concat())?;
        Ok(self.out)
    }
}

impl<W: Write> Write for Gzip<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.piece.len() == PIECE {
            self.start_piece()?;
        }
        let length = bytes.len().min(PIECE - self.piece.len());
        self.piece.extend_from_slice(&bytes[..length]);
        Ok(length)
    }

    /// Pieces have one size, so the last is written only by [`Gzip::finish`].
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use rand::{RngCore, SeedableRng};

    use super::*;

    #[test]
    fn any_number_of_threads_gives_the_same_single_stream() {
        let mut noise = vec![0; PIECE + 1000];
        rand::rngs::StdRng::seed_from_u64(1).fill_bytes(&mut noise);
        for plain in [Vec::new(), noise, b"counter ".repeat(3 * PIECE / 8)] {
            let packed = [1, 3].map(|threads| {
                let mut gzip = Gzip { threads, ..Gzip::new(Vec::new()) };
                plain.chunks(100_000 * threads).for_each(|chunk| gzip.write_all(chunk).unwrap());
                gzip.finish().unwrap()
            });
            let mut unpacked = Vec::new();
            flate2::read::GzDecoder::new(&packed[0][..]).read_to_end(&mut unpacked).unwrap();
            assert!(packed[0] == packed[1] && unpacked == plain);
        }
    }
}
