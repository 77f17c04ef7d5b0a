//! Splits a stream into lines without copying them.
//!
//! Lines stay bytes, because a measured program may write anything between them.

use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::read::bytes::Stream;
use crate::{Error, Result};

const CHUNK_SIZE: usize = 128 << 10;
/// A longer line arrives in pieces. No row comes near it.
const MAX_LINE: usize = 4 << 20;
/// How much text is looked at to recognise it.
const HEAD_SIZE: usize = 64 << 10;

pub(super) struct Line<'a> {
    pub text: &'a [u8],
    /// Counted from 1.
    pub number: u64,
    /// Whether a line break follows. If none does, the line may be cut short.
    pub is_whole: bool,
    /// How much of the stream precedes the next line.
    pub end: u64,
}

pub(super) struct Lines {
    source: Stream,
    buffer: Vec<u8>,
    /// The part of `buffer` that is read and not yet handed out.
    start: usize,
    end: usize,
    consumed: u64,
    number: u64,
    /// How the stream ended, once it has. An error waits until the text before it is used up.
    ending: Option<io::Result<()>>,
}

impl Lines {
    pub fn new(stream: Stream) -> Self {
        let source = Box::new(DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(stream));
        Lines { source, buffer: vec![0; CHUNK_SIZE], start: 0, end: 0, consumed: 0, number: 0, ending: None }
    }

    /// The beginning of the text.
    pub fn head(&mut self) -> &[u8] {
        while self.end < HEAD_SIZE && self.ending.is_none() {
            self.fill();
        }
        &self.buffer[..self.end.min(HEAD_SIZE)]
    }

    /// The next line, which LF, CRLF or a lone CR ends.
    #[inline]
    pub fn next(&mut self) -> Result<Option<Line<'_>>> {
        let mut searched = 0;
        let (length, line_break) = loop {
            let waiting = &self.buffer[self.start..self.end];
            let found = memchr::memchr2(b'\n', b'\r', &waiting[searched..]).map(|at| searched + at);
            match found.map(|at| (at, &waiting[at..])) {
                Some((at, [b'\r', b'\n', ..])) => break (at, 2),
                Some((at, [b'\r'])) if self.ending.is_none() => searched = at,
                Some((at, _)) => break (at, 1),
                None if self.ending.is_some() && waiting.is_empty() => return self.outcome().map(|()| None),
                None if self.ending.is_some() || waiting.len() >= MAX_LINE => break (waiting.len(), 0),
                None => searched = waiting.len(),
            }
            self.fill();
        };
        let text = &self.buffer[self.start..][..length];
        let number = self.number + 1;
        self.number += u64::from(line_break > 0);
        self.start += length + line_break;
        self.consumed += (length + line_break) as u64;
        Ok(Some(Line { text, number, is_whole: line_break > 0, end: self.consumed }))
    }

    /// All of the text, if it has at most `limit` bytes, and whether its stream ended well.
    pub fn into_document(mut self, limit: usize) -> Result<(Vec<u8>, Result<()>)> {
        while self.ending.is_none() && self.end <= limit {
            self.fill();
        }
        if self.end > limit {
            return Err(Error::TooLarge(format!(
                "it is a JSON report of over {} MiB, which is the limit",
                limit >> 20
            )));
        }
        let outcome = self.outcome();
        self.buffer.truncate(self.end);
        Ok((self.buffer, outcome))
    }

    fn outcome(&mut self) -> Result<()> {
        self.ending.replace(Ok(())).unwrap_or(Ok(())).map_err(Error::Read)
    }

    fn fill(&mut self) {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        if self.end == self.buffer.len() {
            self.buffer.resize(self.end + CHUNK_SIZE, 0);
        }
        match self.source.read(&mut self.buffer[self.end..]) {
            Ok(0) => self.ending = Some(Ok(())),
            Ok(length) => self.end += length,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => self.ending = Some(Err(error)),
        }
    }
}
