//! Reads the text of `perf stat`, in all its forms, out of whatever else was written to the same stream.
//!
//! A line that is no row is passed over. A row that is there but cannot be read,
//! or that is missing where others show it should be, marks the result incomplete.

mod entry;
mod flaws;
mod frame;
mod human;
mod json;
mod log;
mod names;
mod number;
mod row;
mod runs;
mod search;
mod separated;

use super::lines::{Line, Lines};
use crate::read::feed::Feed;
use crate::record::Nanos;
use crate::{Error, Place, Result};
use frame::Frame;
use row::{Parsed, Row};
use runs::Runs;
use search::{Form, Found};
use separated::Separator;

/// How far into an input the first row is looked for.
const MAX_PREAMBLE: u64 = 1 << 30;
/// Rows are far shorter. Only a line of JSON may hold many.
const MAX_ROW: usize = 4096;
/// Other output may suggest any number of separators.
const MAX_SUSPECTS: usize = 64;

/// Reads `lines`, and returns whether they held any rows.
pub(super) fn read(mut lines: Lines, feed: &mut Feed<'_>) -> Result<bool> {
    let mut reader = Reader::default();
    let outcome = loop {
        match lines.next() {
            Ok(Some(line)) if line.end > MAX_PREAMBLE && !reader.runs.has_rows() => break Ok(()),
            Ok(Some(line)) => reader.line(&Line { text: &log::clean(line.text), ..line }, feed)?,
            ended => break ended.map(drop),
        }
    };
    reader.finish(outcome, feed)
}

#[derive(Default)]
struct Reader {
    runs: Runs,
    /// The form of the latest row, which the next line most likely has too.
    form: Option<Form>,
    /// Whether a row has had a run time, after which one without is no old row of `-x`.
    has_run_times: bool,
    /// The line of the heading whose footer is still to come.
    open_report: Option<u64>,
    /// What stood before that heading, and may stand before each line of its report: `bench-1 |` or `>`.
    prefix: Box<[u8]>,
    has_heading: bool,
    /// The wall times of simpleperf's first two reports.
    simpleperf_times: Vec<Nanos>,
    /// Whether the latest line was a row or one of its further metrics.
    follows_row: bool,
    last_line: u64,
    /// Whether the latest line begins a row and lacks its line break.
    is_cut: bool,
    /// For each form that has no rows, the first line that is a damaged row if it gets any.
    suspects: Vec<(Form, u64)>,
    objects: json::Joiner,
}

impl Reader {
    #[inline]
    fn line(&mut self, line: &Line<'_>, feed: &mut Feed<'_>) -> Result<()> {
        self.last_line = line.number;
        let unprefixed = self.open_report.and_then(|_| line.text.trim_ascii_start().strip_prefix(&*self.prefix));
        let line = &Line { text: unprefixed.filter(|_| !self.prefix.is_empty()).unwrap_or(line.text), ..*line };
        let parsed = match &self.form {
            _ if line.text.len() > MAX_ROW => Parsed::Other,
            Some(Form::Human) => human::parse(line.text, self.open_report.is_some()),
            Some(Form::Separated(separator)) => Separator(separator).parse(line.text),
            Some(Form::Json) | None => Parsed::Other,
        };
        match parsed {
            Parsed::Row(row) => self.row(&row, line, feed),
            Parsed::Continuation(remarks) if self.follows_row => {
                self.runs.remark(remarks);
                Ok(())
            }
            _ if line.text.trim_ascii().is_empty() => Ok(()),
            _ => self.other_line(line, matches!(parsed, Parsed::Garbled), feed),
        }
    }

    /// Takes a line that is no row of the latest form, or that is JSON.
    fn other_line(&mut self, line: &Line<'_>, is_garbled: bool, feed: &mut Feed<'_>) -> Result<()> {
        self.follows_row = false;
        let text = line.text.trim_ascii();
        if let Some(json) = self.objects.join(text)
            && self.json_rows(&json, line, feed)?
        {
            return Ok(());
        }
        if let Some(frame) = Frame::parse(text) {
            return self.frame(frame, line.number, feed);
        }
        // Spreadsheets quote fields, which perf never does.
        let unquoted: Option<Vec<u8>> =
            text.contains(&b'"').then(|| line.text.iter().copied().filter(|&byte| byte != b'"').collect());
        let found = match self.open_report {
            None if text.len() <= MAX_ROW => search::find(unquoted.as_deref().unwrap_or(line.text), self.runs.time()),
            _ => Found::Nothing,
        };
        match found {
            // Too much other text looks like an old row for one to interrupt rows of another form.
            Found::Row(form, row)
                if row.running.or(row.time).is_some() || self.form.as_ref().is_none_or(|f| *f == form) =>
            {
                self.switch_to(form, feed)?;
                return self.row(&row, line, feed);
            }
            _ if !line.is_whole && self.begins_like_row(unquoted.as_deref().unwrap_or(text)) => self.is_cut = true,
            _ if is_garbled => self.runs.flaws.add_unreadable(line.number),
            Found::Garbled(form) if self.form.as_ref() == Some(&form) => self.runs.flaws.add_unreadable(line.number),
            Found::Garbled(form)
                if self.suspects.len() < MAX_SUSPECTS && self.suspects.iter().all(|(known, _)| *known != form) =>
            {
                self.suspects.push((form, line.number));
            }
            _ => {}
        }
        Ok(())
    }

    fn begins_like_row(&self, text: &[u8]) -> bool {
        let text = text.trim_ascii_start();
        match self.form {
            None => false,
            Some(Form::Json) => text.starts_with(b"{"),
            Some(Form::Human) => self.runs.time().is_some() && number::digits(text) > 0,
            Some(Form::Separated(_)) => search::may_begin_row(text) || row::Place::parse_threads(text).next().is_some(),
        }
    }

    /// Returns whether `text` had any part of a row.
    #[inline]
    fn json_rows(&mut self, text: &[u8], line: &Line<'_>, feed: &mut Feed<'_>) -> Result<bool> {
        let mut found = false;
        for parsed in json::objects(text) {
            match parsed {
                Parsed::Row(row) => {
                    self.switch_to(Form::Json, feed)?;
                    self.runs.push(&row, line.number, feed)?;
                }
                Parsed::Garbled if line.is_whole => self.runs.flaws.add_unreadable(line.number),
                Parsed::Garbled => self.is_cut = true,
                _ => continue,
            }
            found = true;
        }
        Ok(found)
    }

    #[inline]
    fn switch_to(&mut self, form: Form, feed: &mut Feed<'_>) -> Result<()> {
        if self.form.as_ref() == Some(&form) {
            return Ok(());
        }
        for (_, line) in self.suspects.extract_if(.., |(suspect, _)| *suspect == form) {
            self.runs.flaws.add_unreadable(line);
        }
        self.form.replace(form).map_or(Ok(()), |_| self.runs.change_form(feed))
    }

    #[inline]
    fn row(&mut self, row: &Row<'_>, line: &Line<'_>, feed: &mut Feed<'_>) -> Result<()> {
        self.has_run_times |= row.running.is_some();
        if row.running.is_none() {
            let lacks_times = self.has_run_times && !matches!(self.form, Some(Form::Human));
            // The row ends with its event's name, which a cut would only shorten.
            if !line.is_whole && (lacks_times || self.open_report.is_some() || self.may_have_cut_name(row, line)) {
                self.is_cut = true;
                return Ok(());
            }
            // It is the program's own `1234,cycles`, or a row that something broke into.
            if lacks_times {
                if row.time.is_some() {
                    self.runs.flaws.add_unreadable(line.number);
                }
                return Ok(());
            }
        }
        self.follows_row = true;
        self.runs.push(row, line.number, feed)
    }

    fn may_have_cut_name(&self, row: &Row<'_>, line: &Line<'_>) -> bool {
        !self.runs.knows(row)
            && [row.event, row.cgroup].iter().any(|name| !name.is_empty() && line.text.ends_with(name))
    }

    fn frame(&mut self, frame: Frame, line: u64, feed: &mut Feed<'_>) -> Result<()> {
        match frame {
            Frame::Killed(program, signal) => self.runs.kill(program, signal, feed),
            Frame::Started => {
                self.abandon_report(feed)?;
                self.runs.start(feed)
            }
            Frame::Heading(prefix, run) => {
                self.prefix = prefix;
                self.abandon_report(feed)?;
                self.switch_to(Form::Human, feed)?;
                (self.open_report, self.has_heading) = (Some(line), true);
                self.runs.open_report(run, feed)
            }
            Frame::Footer(elapsed) => self.close_report(elapsed, line, feed),
            Frame::SimpleperfFooter(elapsed) => {
                if self.simpleperf_times.len() < 2 {
                    self.simpleperf_times.push(elapsed);
                }
                match self.simpleperf_times[..] {
                    // `--interval` prints running totals, which only their times tell from separate runs.
                    [first, second] if (second / 2).abs_diff(first) < first / 10 => Err(simpleperf_with("--interval")),
                    _ => self.close_report(elapsed, line, feed),
                }
            }
            Frame::SimpleperfSplit => Err(simpleperf_with("--per-thread or --per-core")),
        }
    }

    fn close_report(&mut self, elapsed: Nanos, line: u64, feed: &mut Feed<'_>) -> Result<()> {
        // Newer versions print the summary of intervals without a heading.
        let ends_intervals = self.form == Some(Form::Human) && self.runs.time().is_some();
        if self.open_report.take().is_some() || ends_intervals {
            return self.runs.finish(Some(elapsed), feed);
        }
        let cause = "the report that ends here lacks its first line, `Performance counter stats for`";
        self.runs.flaws.add(line, || cause.into());
        Ok(())
    }

    fn abandon_report(&mut self, feed: &mut Feed<'_>) -> Result<()> {
        let Some(line) = self.open_report.take() else { return Ok(()) };
        self.runs.flaws.add(line, || "the report that begins here lacks its last line, `seconds time elapsed`".into());
        self.runs.finish(None, feed)
    }

    fn finish(mut self, outcome: Result<()>, feed: &mut Feed<'_>) -> Result<bool> {
        self.runs.finish(None, feed)?;
        let has_rows = self.runs.has_rows();
        if let Some((_, line)) = self.suspects.iter().find(|(form, _)| !has_rows && form.is_usual()) {
            self.runs.flaws.add_unreadable(*line);
        }
        self.runs.flaws.report(has_rows, feed)?;
        outcome?;
        if self.is_cut || self.open_report.is_some() || (has_rows && self.objects.is_open()) {
            let cause = "the report is cut short; copy all of it, or let perf finish".into();
            return Err(Error::Damaged { place: Place::Line(self.last_line), cause });
        }
        if self.has_heading && !has_rows {
            let advice =
                "its report has no counts; record without perf's --metric-only and --null, or simpleperf's --csv";
            return Err(Error::Unusable(advice.into()));
        }
        Ok(has_rows)
    }
}

fn simpleperf_with(option: &str) -> Error {
    Error::Unusable(format!(
        "it is the text of `simpleperf stat` with {option}, which is not read; leave that out, or use `simpleperf record`"
    ))
}
