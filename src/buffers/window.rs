//! A buffered reader that lends out whole records, which `BufReader` cannot promise across its refills.

use std::io::{self, Read};

pub(crate) struct Window<R> {
    reader: R,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// How much of the stream came before the buffer.
    passed: u64,
}

impl<R: Read> Window<R> {
    /// The buffer fits a core's own cache.
    pub fn new(reader: R) -> Self {
        Self::with_capacity(128 * 1024, reader)
    }

    pub fn with_capacity(capacity: usize, reader: R) -> Self {
        Window { reader, buffer: vec![0; capacity], start: 0, end: 0, passed: 0 }
    }

    /// How many bytes have been consumed.
    #[inline]
    pub fn position(&self) -> u64 {
        self.passed + self.start as u64
    }

    /// The next bytes: at least `length` of them, unless the stream ends first.
    #[inline]
    pub fn peek(&mut self, length: usize) -> io::Result<&[u8]> {
        if self.end - self.start < length {
            self.refill(length)?;
        }
        Ok(&self.buffer[self.start..self.end])
    }

    /// Steps over bytes that [`Window::peek`] has shown.
    #[inline]
    pub fn consume(&mut self, length: usize) {
        self.start += length;
    }

    /// Steps over any number of bytes, and returns whether there were that many.
    pub fn skip(&mut self, mut length: u64) -> io::Result<bool> {
        while length > 0 {
            let step = (self.peek(1)?.len() as u64).min(length);
            if step == 0 {
                return Ok(false);
            }
            self.consume(step as usize);
            length -= step;
        }
        Ok(true)
    }

    #[cold]
    fn refill(&mut self, length: usize) -> io::Result<()> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.passed, self.end, self.start) = (self.position(), self.end - self.start, 0);
        while self.end < length {
            // The buffer grows only as data arrives, so a false length field allocates nothing.
            if self.end == self.buffer.len() {
                self.buffer.resize(length.min(2 * self.end), 0);
            }
            match self.reader.read(&mut self.buffer[self.end..]) {
                Ok(0) => break,
                Ok(read) => self.end += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
