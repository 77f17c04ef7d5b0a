//! Reads the text of `perf stat`, in all its forms, out of whatever else was written to the same stream.
//!
//! A line that is no row is passed over. A row that is there but cannot be read,
//! or that is missing where others show it should be, marks the result incomplete.

mod human;
mod json;
mod log;
mod names;
mod number;
mod row;
mod runs;
mod separated;

use super::lines::{Line, Lines};
use crate::display::counted;
use crate::read::feed::Feed;
use crate::record::{Nanos, Note};
use crate::{Error, Place, Result};
use human::Frame;
use row::{Parsed, Reading, Row};
use runs::Runs;
use separated::Separator;

/// How far into an input the first row is looked for.
const MAX_PREAMBLE: u64 = 1 << 30;
/// Rows are far shorter. Only a line of JSON may hold many.
const MAX_ROW: usize = 4096;

const UNREADABLE: &str = "a row cannot be read; if other output ran into it, record with `perf stat -o FILE`";

/// Reads `lines`, and returns whether they held any rows.
pub(super) fn read(mut lines: Lines, feed: &mut Feed<'_>) -> Result<bool> {
    let mut reader = Reader { feed, runs: Runs::default(), state: State::default() };
    let outcome = loop {
        match lines.next() {
            Ok(Some(line)) if line.end > MAX_PREAMBLE && !reader.runs.has_rows() => break Ok(()),
            Ok(Some(line)) => reader.line(&Line { text: &log::clean(line.text), ..line })?,
            ended => break ended.map(drop),
        }
    };
    reader.finish(outcome)
}

#[derive(Clone, Default, PartialEq, Eq)]
enum Form {
    #[default]
    Unknown,
    Human,
    Json,
    Separated(Box<[u8]>),
}

struct Reader<'a, 'f> {
    feed: &'a mut Feed<'f>,
    runs: Runs,
    state: State,
}

#[derive(Default)]
struct State {
    /// The form of the latest row, which the next line most likely has too.
    form: Form,
    /// Whether a row has had a run time, after which one without is cut short rather than old.
    has_run_times: bool,
    /// The line of the heading whose footer is still to come, and whether simpleperf wrote it.
    report: Option<(u64, bool)>,
    has_heading: bool,
    /// The wall times of simpleperf's first two reports.
    simpleperf_times: Vec<Nanos>,
    /// The line of the latest row or of its latest further metric.
    row_line: u64,
    last_line: u64,
    /// The latest line, if it begins a row and lacks its line break.
    cut_line: Option<u64>,
    /// An object that a JSON formatter spread over lines, as far as it has been read.
    object: Vec<u8>,
}

impl Reader<'_, '_> {
    #[inline]
    fn line(&mut self, line: &Line<'_>) -> Result<()> {
        self.state.last_line = line.number;
        let parsed = match &self.state.form {
            _ if line.text.len() > MAX_ROW => Parsed::Other,
            Form::Human => human::parse(line.text, self.state.report.is_some()),
            Form::Separated(separator) => Separator(separator).parse(line.text),
            Form::Json | Form::Unknown => Parsed::Other,
        };
        match parsed {
            Parsed::Row(row) => self.row(&row, line),
            parsed => self.other_line(line, parsed),
        }
    }

    fn other_line(&mut self, line: &Line<'_>, parsed: Parsed<'_>) -> Result<()> {
        let text = line.text.trim_ascii();
        if text.is_empty() || self.json(line)? {
            return Ok(());
        }
        if let Parsed::Continuation(remarks) = parsed
            && self.state.row_line + 1 == line.number
        {
            self.state.row_line = line.number;
            self.runs.remark(remarks);
            return Ok(());
        }
        if let Some(frame) = human::frame(text) {
            return self.frame(frame, line.number);
        }
        let mut is_garbled = matches!(parsed, Parsed::Garbled);
        if self.state.report.is_none() && text.len() <= MAX_ROW && text.iter().any(u8::is_ascii_digit) {
            let unquoted: Vec<u8>;
            let text = if text.contains(&b'"') {
                unquoted = line.text.iter().copied().filter(|&byte| byte != b'"').collect();
                &unquoted
            } else {
                line.text
            };
            if let Some((form, row)) = self.row_in_any_form(text, &mut is_garbled) {
                self.switch_to(form)?;
                return self.row(&row, line);
            }
        }
        if !line.is_whole && self.begins_like_row(text) {
            self.state.cut_line = Some(line.number);
        } else if is_garbled {
            self.runs.flaws.add(line.number, || UNREADABLE.into());
        }
        Ok(())
    }

    /// Tries every form on the line, and then on what may follow other output that lacks a line break.
    fn row_in_any_form<'t>(&self, text: &'t [u8], is_garbled: &mut bool) -> Option<(Form, Row<'t>)> {
        let mut attempt = |text: &'t [u8]| {
            let separators =
                separated::candidates(text).map(|separator| (Some(separator), Separator(separator).parse(text)));
            std::iter::once((None, human::parse(text, false))).chain(separators).find_map(|(separator, parsed)| {
                match parsed {
                    // Too much other text looks like an old row with a tab or a semicolon in it.
                    Parsed::Row(row) if row.running.is_none() && row.time.is_none() && self.runs.has_rows() => None,
                    Parsed::Row(row) => {
                        Some((separator.map_or(Form::Human, |separator| Form::Separated(separator.into())), row))
                    }
                    parsed => {
                        *is_garbled |= matches!(parsed, Parsed::Garbled);
                        None
                    }
                }
            })
        };
        if let Some(found) = attempt(text) {
            return Some(found);
        }
        let time = first_time(text);
        let starts = (1..text.len()).filter(|&at| begins_row(text[at - 1], &text[at..]));
        let (at, (form, row)) = match time {
            Some(at) => (at, attempt(&text[at..])?),
            None if *is_garbled => starts.take(16).find_map(|at| Some((at, self.row_with_times(&text[at..])?)))?,
            None => return None,
        };
        *is_garbled = true;
        self.is_whole_row(&text[..at], &text[at..], &row).then_some((form, row))
    }

    fn row_with_times<'t>(&self, text: &'t [u8]) -> Option<(Form, Row<'t>)> {
        separated::candidates(text).find_map(|separator| match Separator(separator).parse(text) {
            Parsed::Row(row) if row.running.is_some() => Some((Form::Separated(separator.into()), row)),
            _ => None,
        })
    }

    /// Whether the number that begins `text` is surely perf's alone, with no digits from the output `before` it.
    fn is_whole_row(&self, before: &[u8], text: &[u8], row: &Row<'_>) -> bool {
        let digits = number::digits(text);
        let is_like_latest_time =
            || self.runs.time().is_some_and(|latest| digits == (latest / 1_000_000_000).max(1).ilog10() as usize + 1);
        let is_its_run_time = || match (row.reading, row.running) {
            (Reading::Count(count), Some(running)) if row.unit == b"msec" => {
                count.scaled(6).is_some_and(|nanos| nanos.abs_diff(running) <= running / 20)
            }
            _ => false,
        };
        match row.time {
            Some(_) => digits == 1 || before.ends_with(b"  ") || is_like_latest_time(),
            // The number may also be the last digits of one that a mark divides.
            None if matches!(before, [.., b'0'..=b'9', b'.' | b',' | b' ']) => false,
            None => digits <= 1 || is_its_run_time(),
        }
    }

    fn begins_like_row(&self, text: &[u8]) -> bool {
        match self.state.form {
            Form::Unknown => false,
            Form::Json => text.starts_with(b"{"),
            Form::Human => self.runs.time().is_some() && number::plain(text, false).is_some(),
            Form::Separated(_) => begins_row(b'\n', text) || row::Place::parse_threads(text).next().is_some(),
        }
    }

    /// Reads the JSON rows in a line, and returns whether it had any part of one.
    #[inline]
    fn json(&mut self, line: &Line<'_>) -> Result<bool> {
        let text = line.text.trim_ascii();
        if self.state.object.is_empty() {
            if matches!(text, b"{" | b"[{") {
                self.state.object.push(b'{');
                self.state.cut_line = (self.state.form == Form::Json).then_some(line.number);
                return Ok(true);
            }
            return self.json_objects(text, line);
        }
        let mut object = std::mem::take(&mut self.state.object);
        let continues = matches!(text, [b'"' | b'}', ..]);
        if continues {
            object.extend(text);
            if text[0] == b'"' && !text.ends_with(b"}") && object.len() < MAX_ROW {
                self.state.object = object;
                return Ok(true);
            }
        }
        self.state.cut_line = None;
        self.json_objects(&object, line)?;
        if continues { Ok(true) } else { self.json(line) }
    }

    #[inline]
    fn json_objects(&mut self, text: &[u8], line: &Line<'_>) -> Result<bool> {
        // perf escapes nothing, but a formatter may have.
        let unescaped =
            memchr::memchr(b'\\', text).and_then(|_| serde_json::from_slice::<serde_json::Value>(text).ok());
        let unescaped = unescaped.map(|value| value.to_string());
        let mut text = unescaped.as_ref().map_or(text, String::as_bytes);
        let (whole, mut found) = (text, false);
        while let Some(brace) = memchr::memchr(b'{', text) {
            let (parsed, rest) = json::parse(&text[brace + 1..]);
            text = match parsed {
                Parsed::Row(row) => {
                    found = true;
                    self.switch_to(Form::Json)?;
                    self.row(&row, line)?;
                    rest
                }
                Parsed::Garbled if found => return Ok(self.garbled_json(line)),
                _ if whole.len() > MAX_ROW && !found => break,
                _ => &text[brace + 1..],
            };
        }
        let holds = |key: &[u8]| memchr::memmem::find(whole, key).is_some();
        Ok(found
            || ((holds(b"\"counter-value\"") || holds(b"\"event\" : ") && holds(b"\"pcnt-running\""))
                && self.garbled_json(line)))
    }

    fn garbled_json(&mut self, line: &Line<'_>) -> bool {
        match line.is_whole {
            true => self.runs.flaws.add(line.number, || UNREADABLE.into()),
            false => self.state.cut_line = Some(line.number),
        }
        true
    }

    #[inline]
    fn switch_to(&mut self, form: Form) -> Result<()> {
        if self.state.form != form {
            if self.state.form != Form::Unknown {
                self.runs.change_form(self.feed)?;
            }
            self.state.form = form;
        }
        Ok(())
    }

    #[inline]
    fn row(&mut self, row: &Row<'_>, line: &Line<'_>) -> Result<()> {
        if row.running.is_some() {
            self.state.has_run_times = true;
        } else if self.state.form != Form::Json {
            let is_old = self.state.form != Form::Human;
            let may_be_cut =
                self.state.report.is_some() || (is_old && self.state.has_run_times) || !self.runs.knows(row);
            if !line.is_whole && may_be_cut {
                self.state.cut_line = Some(line.number);
                return Ok(());
            }
            if is_old && self.state.has_run_times {
                // Without times it is the program's own `1234,cycles`, or a row that something broke into.
                if row.time.is_some() {
                    self.runs.flaws.add(line.number, || UNREADABLE.into());
                }
                return Ok(());
            }
        }
        self.state.row_line = line.number;
        self.runs.push(row, line.number, self.feed)
    }

    fn frame(&mut self, frame: Frame, line: u64) -> Result<()> {
        match frame {
            Frame::Started => {
                self.abandon_report()?;
                self.runs.start(self.feed)
            }
            Frame::Heading(heading) => {
                self.abandon_report()?;
                self.switch_to(Form::Human)?;
                (self.state.report, self.state.has_heading) = (Some((line, heading.is_simpleperf)), true);
                self.runs.open_report(heading, self.feed)
            }
            Frame::Elapsed(elapsed) => {
                match self.state.report.take() {
                    Some((_, true)) => self.check_simpleperf_time(elapsed)?,
                    Some(_) => {}
                    None if self.state.form == Form::Human && self.runs.time().is_some() => {}
                    None => {
                        let cause = "the report that ends here lacks its first line, `Performance counter stats for`";
                        self.runs.flaws.add(line, || cause.into());
                        return Ok(());
                    }
                }
                self.runs.finish(Some(elapsed), self.feed)
            }
            Frame::SimpleperfSplit => Err(simpleperf_option("--per-thread or --per-core")),
        }
    }

    /// `simpleperf stat --interval` prints running totals that look like separate runs, but for their times.
    fn check_simpleperf_time(&mut self, elapsed: Nanos) -> Result<()> {
        if self.state.simpleperf_times.len() < 2 {
            self.state.simpleperf_times.push(elapsed);
        }
        match self.state.simpleperf_times[..] {
            [first, second] if (second / 2).abs_diff(first) < first / 10 => Err(simpleperf_option("--interval")),
            _ => Ok(()),
        }
    }

    fn abandon_report(&mut self) -> Result<()> {
        let Some((line, _)) = self.state.report.take() else { return Ok(()) };
        self.runs.flaws.add(line, || "the report that begins here lacks its end, `seconds time elapsed`".into());
        self.runs.finish(None, self.feed)
    }

    fn finish(mut self, outcome: Result<()>) -> Result<bool> {
        self.runs.finish(None, self.feed)?;
        let damaged = |line, cause| Error::Damaged { place: Place::Line(line), cause };
        let flaws = std::mem::take(&mut self.runs.flaws);
        if let Some((line, cause)) = flaws.first {
            if !self.runs.has_rows() {
                return Err(damaged(line, cause));
            }
            let more =
                if flaws.count > 1 { format!(" ({} in all)", counted(flaws.count, "flaw")) } else { String::new() };
            self.feed.note(Note::incomplete(format!("line {line}: {cause}{more}; the other rows were read")))?;
        }
        outcome?;
        if let Some(line) = self.state.cut_line.or(self.state.report.map(|_| self.state.last_line)) {
            return Err(damaged(line, "the report is cut short; copy it again, or let perf finish".into()));
        }
        if self.state.has_heading && !self.runs.has_rows() {
            return Err(Error::Unusable(
                "its report has no counts; record without perf's --metric-only and --null, or simpleperf's --csv"
                    .into(),
            ));
        }
        Ok(self.runs.has_rows())
    }
}

fn simpleperf_option(option: &str) -> Error {
    Error::Unusable(format!(
        "it is the text of `simpleperf stat` with {option}, which cannot be read; leave that out, or use `simpleperf record`"
    ))
}

/// Whether a row could begin with `text`, after the byte `before`.
fn begins_row(before: u8, text: &[u8]) -> bool {
    match text {
        [b'0'..=b'9', ..] => !before.is_ascii_digit(),
        _ => text.starts_with(b"<n") || row::Place::parse_hardware(text).is_some(),
    }
}

/// Where the first number with nine decimals begins, unless the line does there.
fn first_time(text: &[u8]) -> Option<usize> {
    let point = memchr::memchr_iter(b'.', text).find(|point| number::digits(&text[point + 1..]) == 9)?;
    let start = text[..point].iter().rposition(|byte| !byte.is_ascii_digit())? + 1;
    (start < point && !text[..start].trim_ascii().is_empty()).then_some(start)
}
