//! Writes, and compresses, on a thread of its own while the next buffer is filled.

use std::io::{self, Write};

use super::stage::Stage;
use crate::buffers::claim;

const BUFFER_SIZE: usize = 256 * 1024;

pub(super) struct Background<W> {
    pub buffer: Vec<u8>,
    sent: u64,
    stage: Stage<Vec<u8>, W>,
}

impl<W: Write + Send + 'static> Background<W> {
    pub fn new(out: W) -> io::Result<Self> {
        let stage = Stage::new(out, |out, buffer: &mut Vec<u8>| out.write_all(buffer).map(|()| buffer.clear()))?;
        Ok(Background { buffer: Vec::new(), sent: 0, stage })
    }
}

impl<W> Background<W> {
    pub fn size(&self) -> u64 {
        self.sent + self.buffer.len() as u64
    }

    #[inline]
    pub fn send_if_full(&mut self) -> io::Result<()> {
        if self.buffer.len() < BUFFER_SIZE {
            return Ok(());
        }
        self.sent = self.size();
        self.stage.send(&mut self.buffer).map(|()| claim(&mut self.buffer, BUFFER_SIZE))
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.stage.send(&mut self.buffer)?;
        self.stage.stop()
    }
}

impl<W> Write for Background<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.extend_from_slice(bytes);
        self.send_if_full().map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
