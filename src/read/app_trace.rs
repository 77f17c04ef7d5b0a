//! An application's own trace, in Chrome's JSON or Perfetto's protobuf.
//!
//! Perfetto parses these itself. We read only their times, to check that a recording lines up with them.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use prost::Message;
use prost::encoding::decode_varint;
use regex::bytes::Regex;
use rustc_hash::FxHashMap;

use super::Progress;
use super::bytes::Bytes;
use super::text::regex;
use crate::buffers::Window;
use crate::record::Nanos;
use crate::{Error, Result};

/// Perfetto's numbers for `CLOCK_REALTIME`, `CLOCK_MONOTONIC`, `CLOCK_MONOTONIC_RAW` and `CLOCK_BOOTTIME`, with Linux's.
const CLOCKS: [(u32, i32); 4] = [(1, 0), (3, 1), (5, 4), (BOOTTIME, 7)];
/// The clock of a Perfetto trace that names none.
const BOOTTIME: u32 = 6;
/// A Perfetto trace is a series of packets, each behind this byte and its length.
const PACKET_TAG: u8 = 0x0a;
/// Perfetto's own limit on a packet.
const MAX_PACKET: u64 = 256 << 20;
/// The longest `"ts": 1234.5` that is looked for.
const MAX_MEMBER: usize = 64;

const CHROME_JSON: &str = r#""traceEvents"|\A(?:\xef\xbb\xbf)?\s*\[\s*\{(?:[^{}]|\{[^{}]*\})*"ph"\s*:"#;

/// A trace of spans that goes beside ours.
#[derive(Debug, Clone, Default)]
pub(crate) struct AppTrace {
    pub path: PathBuf,
    pub is_json: bool,
    /// From its first time to its last, if it shows any.
    pub span: Option<Range<Nanos>>,
    /// One instant on the trace's own clock, and on each clock that it names, by Linux's number.
    pub instant: Option<(Nanos, Vec<(i32, Nanos)>)>,
}

impl AppTrace {
    /// Reads the times of the file at `path`, if it is such a trace.
    pub fn open(path: &Path) -> Result<Option<AppTrace>> {
        static IS_JSON: LazyLock<Regex> = LazyLock::new(|| regex(CHROME_JSON));
        // A pipe can be read only once, and a file that cannot be opened gets its error as a recording.
        let Some(Ok(bytes)) = path.is_file().then(|| Bytes::open(path, &Progress::default())) else { return Ok(None) };
        let is_json =
            matches!(bytes.head().trim_ascii_start(), [b'{' | b'[' | 0xef, ..]) && IS_JSON.is_match(bytes.head());
        if !is_json && !is_perfetto(bytes.head()) {
            return Ok(None);
        }
        let mut trace = AppTrace { path: path.into(), is_json, ..AppTrace::default() };
        let mut window = Window::new(bytes.into_stream());
        let scanned = if is_json { trace.scan_json(&mut window) } else { trace.scan_packets(&mut window) };
        scanned.map_err(|cause| Error::Read(cause).in_file(&path.display().to_string()))?;
        Ok(Some(trace))
    }

    /// Copies its bytes, decompressed.
    pub fn copy_to(&self, out: &mut impl Write) -> Result<()> {
        let mut stream = Bytes::open(&self.path, &Progress::default())?.into_stream();
        io::copy(&mut stream, out).map(drop).map_err(Error::scratch)
    }

    fn include(&mut self, time: Nanos) {
        let span = self.span.get_or_insert(time..time);
        *span = span.start.min(time)..span.end.max(time);
    }

    fn scan_json(&mut self, window: &mut Window<impl Read>) -> io::Result<()> {
        static MEMBER: LazyLock<Regex> =
            LazyLock::new(|| regex(r#""(?:ts|dur)"\s{0,8}:\s{0,8}"?[0-9][0-9.eE+]{0,32}"#));
        let (mut longest, mut has_zero) = (0, false);
        loop {
            let text = window.peek(2 * MAX_MEMBER)?;
            // A member near the end of the buffer may go on in the next.
            let end = if text.len() < 2 * MAX_MEMBER { text.len() } else { text.len() - MAX_MEMBER };
            for member in
                MEMBER.find_iter(text).take_while(|member| member.start() < end).map(|member| member.as_bytes())
            {
                let digits = &member[member.iter().position(u8::is_ascii_digit).unwrap_or(0)..];
                let micros: f64 = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).unwrap_or(0.0);
                match (member[1], (micros * 1e3) as Nanos) {
                    (b'd', duration) => longest = duration.max(longest),
                    (_, 0) => has_zero = true,
                    (_, time) => self.include(time),
                }
            }
            if end == 0 {
                break;
            }
            window.consume(end);
        }
        let Some(span) = self.span.clone().or(has_zero.then_some(0..0)) else { return Ok(()) };
        // Events that name threads have time 0 on any clock, so 0 counts only if the other times are near it.
        let start = if has_zero && span.start <= (span.end - span.start).max(longest) { 0 } else { span.start };
        self.span = Some(start..span.end.max(start.saturating_add(longest)));
        Ok(())
    }

    /// Damage ends the scan quietly, since the packets before it still load.
    fn scan_packets(&mut self, window: &mut Window<impl Read>) -> io::Result<()> {
        let mut own_clock = BOOTTIME;
        let mut default_clocks: FxHashMap<u32, u32> = FxHashMap::default();
        while let Some((header, length)) = packet_header(window.peek(16)?) {
            window.consume(header);
            let Some(Ok(packet)) = window.peek(length)?.get(..length).map(Packet::decode) else { break };
            window.consume(length);
            if let Some(clock) = packet.defaults.and_then(|defaults| defaults.clock) {
                default_clocks.insert(packet.sequence, clock);
            }
            let clock = packet.clock.or(default_clocks.get(&packet.sequence).copied()).unwrap_or(BOOTTIME);
            if let Some(snapshot) = packet.snapshot {
                own_clock = snapshot.primary_clock.unwrap_or(own_clock);
                self.take_snapshot(&snapshot.clocks, own_clock);
            } else if clock == own_clock && packet.timestamp > 0 {
                self.include(packet.timestamp);
            }
        }
        Ok(())
    }

    fn take_snapshot(&mut self, readings: &[ClockReading], own_clock: u32) {
        let reading =
            |clock: u32| readings.iter().find(|reading| reading.clock == clock).map(|reading| reading.timestamp);
        let Some(own_time) = reading(own_clock) else { return };
        self.include(own_time);
        let times: Vec<_> = CLOCKS.iter().filter_map(|(clock, linux)| Some((*linux, reading(*clock)?))).collect();
        if self.instant.as_ref().is_none_or(|(_, known)| known.len() < times.len()) {
            self.instant = Some((own_time, times));
        }
    }
}

/// The lengths of the header and of the packet that `bytes` begin with.
fn packet_header(bytes: &[u8]) -> Option<(usize, usize)> {
    let mut rest = bytes.strip_prefix(&[PACKET_TAG])?;
    let length = decode_varint(&mut rest).ok().filter(|length| *length <= MAX_PACKET)?;
    Some((bytes.len() - rest.len(), length as usize))
}

/// Whether `head` is nothing but packets. Text may begin with a line feed too, but holds no control characters.
fn is_perfetto(head: &[u8]) -> bool {
    let mut rest = head;
    while let Some((header, length)) = packet_header(rest) {
        match rest[header..].split_at_checked(length) {
            Some((packet, after)) if Packet::decode(packet).is_ok() => rest = after,
            Some(_) => return false,
            None => break,
        }
    }
    rest.first().is_none_or(|byte| *byte == PACKET_TAG)
        && rest.len() < head.len()
        && head.iter().any(|byte| *byte < b'\t')
}

/// The fields of Perfetto's `TracePacket` that concern time.
#[derive(Message)]
struct Packet {
    #[prost(message, optional, tag = "6")]
    snapshot: Option<ClockSnapshot>,
    #[prost(uint64, tag = "8")]
    timestamp: u64,
    #[prost(uint32, tag = "10")]
    sequence: u32,
    #[prost(uint32, optional, tag = "58")]
    clock: Option<u32>,
    #[prost(message, optional, tag = "59")]
    defaults: Option<PacketDefaults>,
}

#[derive(Message)]
struct PacketDefaults {
    #[prost(uint32, optional, tag = "58")]
    clock: Option<u32>,
}

#[derive(Message)]
struct ClockSnapshot {
    #[prost(message, repeated, tag = "1")]
    clocks: Vec<ClockReading>,
    #[prost(uint32, optional, tag = "2")]
    primary_clock: Option<u32>,
}

#[derive(Message)]
struct ClockReading {
    #[prost(uint32, tag = "1")]
    clock: u32,
    #[prost(uint64, tag = "2")]
    timestamp: u64,
}
