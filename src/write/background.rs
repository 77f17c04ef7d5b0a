//! Writes, and compresses, on a thread of its own while the next buffer is filled.

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::JoinHandle;

const BUFFER_SIZE: usize = 512 * 1024;
const BUFFERS_IN_FLIGHT: usize = 4;

pub(super) struct Background<W> {
    pub buffer: Vec<u8>,
    sent: u64,
    /// `None` once the thread has been told to stop.
    worker: Option<(SyncSender<Vec<u8>>, JoinHandle<io::Result<W>>)>,
    spares: Receiver<Vec<u8>>,
}

impl<W: Write + Send + 'static> Background<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        let (full, to_write) = mpsc::sync_channel::<Vec<u8>>(BUFFERS_IN_FLIGHT);
        let (written, spares) = mpsc::channel();
        let thread = std::thread::Builder::new().spawn(move || {
            for mut buffer in to_write {
                out.write_all(&buffer)?;
                buffer.clear();
                // Nobody needs a spare after the last buffer.
                let _ = written.send(buffer);
            }
            Ok(out)
        })?;
        Ok(Background { buffer: Vec::new(), sent: 0, worker: Some((full, thread)), spares })
    }
}

impl<W> Background<W> {
    pub fn size(&self) -> u64 {
        self.sent + self.buffer.len() as u64
    }

    #[inline]
    pub fn send_if_full(&mut self) -> io::Result<()> {
        if self.buffer.len() < BUFFER_SIZE { Ok(()) } else { self.send() }
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.send()?;
        self.stop()
    }

    fn send(&mut self) -> io::Result<()> {
        self.sent = self.size();
        let spare = self.spares.try_recv().unwrap_or_else(|_| Vec::with_capacity(BUFFER_SIZE + BUFFER_SIZE / 8));
        let full = std::mem::replace(&mut self.buffer, spare);
        match &self.worker {
            Some((sender, _)) if sender.send(full).is_ok() => Ok(()),
            _ => self.stop().map(drop),
        }
    }

    /// Waits for the thread, which has the output or the error that stopped it.
    fn stop(&mut self) -> io::Result<W> {
        let (sender, thread) = self.worker.take().ok_or_else(|| io::Error::other("an earlier write failed"))?;
        drop(sender);
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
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

/// The output must be dropped before the process ends, so that it can remove its temporary file.
impl<W> Drop for Background<W> {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
