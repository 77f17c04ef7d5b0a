//! Reads the text of `perf stat`, in all its forms, out of whatever else was written to the same stream.
//!
//! A line that is no row is passed over. A row that is there but cannot be read,
//! or that is missing where others show it should be, marks the result incomplete.

mod entry;
mod figure;
mod flaws;
mod frame;
mod groups;
mod human;
mod json;
mod loose;
mod metrics;
mod names;
mod printed;
mod row;
mod runs;
mod search;
mod separated;
mod simpleperf;

use super::lines::{Line, Lines};
use super::{log, number};
use crate::events::is_common_event;
use crate::read::feed::Feed;
use crate::record::Nanos;
use crate::{Error, Place, Result};
use frame::Frame;
use loose::{DoubtfulRows, WaitingLine};
use row::{Parsed, Row};
use runs::Runs;
use search::{Form, Found};
use separated::Separator;
use simpleperf::Simpleperf;

/// How far into an input the first row is looked for.
const MAX_PREAMBLE: u64 = 1 << 30;
/// Rows are far shorter. Only a line of JSON may hold many.
const MAX_ROW: usize = 4096;
/// Other output may suggest any number of separators.
const MAX_SUSPECTS: usize = 64;

/// Reads `lines`, and returns whether they held any rows.
///
/// Until the first row, `other_format` sees each line too. If there is no row and its last answer was `true`,
/// the text is its own, and lines that look like damaged rows are no error.
pub(super) fn read(mut lines: Lines, mut other_format: impl FnMut(&[u8]) -> bool, feed: &mut Feed<'_>) -> Result<bool> {
    let mut reader = Reader::default();
    let mut is_other_format = false;
    let outcome = loop {
        match lines.next() {
            Ok(Some(line)) if line.end > MAX_PREAMBLE && !reader.runs.has_rows() => break Ok(()),
            Ok(Some(line)) => {
                let text = &log::clean(line.text);
                if !reader.runs.has_rows() && text.len() <= MAX_ROW {
                    is_other_format = other_format(text);
                }
                reader.line(&Line { text, ..line }, feed)?;
            }
            ended => break ended.map(drop),
        }
    };
    if is_other_format && !reader.runs.has_rows() { outcome.map(|()| false) } else { reader.finish(outcome, feed) }
}

/// A report for people whose last line is still to come.
#[derive(Clone, Copy)]
struct OpenReport {
    first_line: u64,
    has_heading: bool,
}

#[derive(Default)]
struct Reader {
    runs: Runs,
    simpleperf: Simpleperf,
    /// The form of the latest row, which the next line most likely has too.
    form: Option<Form>,
    report: Option<OpenReport>,
    /// What stood before the heading, and may stand before each line of its report: `bench-1 |` or `>`.
    prefix: Box<[u8]>,
    has_heading: bool,
    /// Whether the latest line that is not blank was a heading, a row or one of its further metrics.
    follows_row: bool,
    doubtful: DoubtfulRows,
    last_line: u64,
    /// Whether the latest line begins a row and lacks its line break.
    is_cut: bool,
    /// For each form that has no rows yet, the first line that would be a damaged row of that form.
    suspects: Vec<(Form, u64)>,
    objects: json::Joiner,
    /// The titles of the table of metrics that is being read.
    table: Option<figure::Table>,
}

impl Reader {
    #[inline]
    fn line(&mut self, line: &Line<'_>, feed: &mut Feed<'_>) -> Result<()> {
        self.last_line = line.number;
        let unprefixed = self.report.and_then(|_| line.text.trim_ascii_start().strip_prefix(&*self.prefix));
        let line = &Line { text: unprefixed.filter(|_| !self.prefix.is_empty()).unwrap_or(line.text), ..*line };
        if self.table.is_some() && self.table_row(line, feed)? {
            return Ok(());
        }
        let parsed = match &self.form {
            _ if line.text.len() > MAX_ROW || self.simpleperf.columns.is_some() => Parsed::Other,
            Some(Form::Human) => human::parse(line.text),
            Some(Form::Separated(separator)) => Separator(separator).parse(line.text),
            Some(Form::Json) | None => Parsed::Other,
        };
        let continues_report = self.follows_row && self.report.is_some();
        match parsed {
            Parsed::Row(row) if row.running.or(row.time).is_some() || continues_report => self.row(&row, line, feed),
            Parsed::Continuation(remarks) if self.follows_row => {
                self.further_metric(line.text, feed)?;
                self.runs.remark(remarks);
                Ok(())
            }
            Parsed::Garbled if self.follows_row && self.is_hidden_row(line.text) => {
                self.further_metric(line.text, feed)
            }
            _ if line.text.trim_ascii().is_empty() => Ok(()),
            _ => self.other_line(line, matches!(parsed, Parsed::Garbled), feed),
        }
    }

    /// Takes a line that is no row of the latest form, or that is JSON.
    fn other_line(&mut self, line: &Line<'_>, is_garbled: bool, feed: &mut Feed<'_>) -> Result<()> {
        let followed_row = std::mem::take(&mut self.follows_row);
        let text = line.text.trim_ascii();
        if let Some(json) = self.objects.join(text)
            && self.json_rows(&json, line, feed)?
        {
            return Ok(());
        }
        if let Some(frame) = Frame::parse(text) {
            return self.frame(frame, line.number, feed);
        }
        if self.begins_metrics(line, followed_row, feed)? || text.len() > MAX_ROW || self.simpleperf_row(line, feed)? {
            return Ok(());
        }
        // Spreadsheets quote fields, which perf never does.
        let unquoted: Option<Vec<u8>> =
            text.contains(&b'"').then(|| line.text.iter().copied().filter(|&byte| byte != b'"').collect());
        let found = search::find(unquoted.as_deref().unwrap_or(line.text), self.runs.time());
        if let Found::Row(form, row) = found {
            self.close_report(None, feed)?;
            self.switch_to(form, feed)?;
            return self.row(&row, line, feed);
        }
        if let Parsed::Row(row) = human::parse(line.text) {
            return self.loose_row(&row, line, feed);
        }
        let has_heading = self.report.is_some_and(|report| report.has_heading);
        if !has_heading {
            self.doubtful.pass_over();
        }
        let is_among_rows = has_heading || followed_row || self.form != Some(Form::Human) || self.runs.time().is_some();
        match found {
            _ if !line.is_whole && self.begins_like_row(unquoted.as_deref().unwrap_or(text)) => self.is_cut = true,
            _ if is_garbled && is_among_rows => self.runs.flaws.add_unreadable(line.number),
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

    /// Returns whether the line is a row of simpleperf's.
    fn simpleperf_row(&mut self, line: &Line<'_>, feed: &mut Feed<'_>) -> Result<bool> {
        let text = line.text.trim_ascii();
        if self.simpleperf.columns.is_none() && simpleperf::shows_report(text) {
            self.open_report(OpenReport { first_line: line.number, has_heading: false }, feed)?;
            self.simpleperf.open(false);
        }
        let is_row = self.simpleperf.line(text, line.number, &mut self.runs.flaws)?;
        if is_row {
            self.runs.begin(feed)?;
        }
        Ok(is_row)
    }

    /// Takes what reads as a row for people, and follows neither a heading nor another row.
    fn loose_row(&mut self, row: &Row<'_>, line: &Line<'_>, feed: &mut Feed<'_>) -> Result<()> {
        if !loose::is_surely_row(row, line.text) {
            self.doubtful.add(row, line);
            return Ok(());
        }
        if self.report.is_some_and(|report| !report.has_heading) && self.runs.repeats_event(row) {
            self.close_report(None, feed)?;
        }
        let confirmed = self.doubtful.confirm();
        self.take_confirmed(&confirmed, feed)?;
        self.join_report(line.number, feed)?;
        self.row(row, line, feed)
    }

    fn take_confirmed(&mut self, lines: &[WaitingLine], feed: &mut Feed<'_>) -> Result<()> {
        for line in lines.iter().map(WaitingLine::line) {
            if let Parsed::Row(row) = human::parse(line.text) {
                self.join_report(line.number, feed)?;
                self.row(&row, &line, feed)?;
            }
        }
        Ok(())
    }

    /// Opens a report without a heading, unless one of perf's is open.
    fn join_report(&mut self, first_line: u64, feed: &mut Feed<'_>) -> Result<()> {
        if self.report.is_some() && self.simpleperf.columns.is_none() {
            return Ok(());
        }
        self.open_report(OpenReport { first_line, has_heading: false }, feed)
    }

    fn begins_like_row(&self, text: &[u8]) -> bool {
        let text = text.trim_ascii_start();
        let has_place = || search::may_begin_row(text) || row::Place::parse_threads(text).next().is_some();
        match self.form {
            None => false,
            Some(Form::Json) => text.starts_with(b"{"),
            Some(Form::Human) if self.report.is_some() => search::may_begin_row(text),
            Some(Form::Human) => self.runs.time().is_some() && number::digits(text) > 0,
            Some(Form::Separated(_)) => has_place(),
        }
    }

    /// Returns whether `text` had any part of a row.
    #[inline]
    fn json_rows(&mut self, text: &[u8], line: &Line<'_>, feed: &mut Feed<'_>) -> Result<bool> {
        let mut found = false;
        for (parsed, metrics) in json::objects(text) {
            match parsed {
                Parsed::Row(row) => {
                    self.switch_to(Form::Json, feed)?;
                    self.runs.push(&row, line.number, feed)?;
                    self.json_metrics(&metrics, feed)?;
                }
                Parsed::Other if self.json_metrics(&metrics, feed)? => {}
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
        if !line.is_whole && row.running.is_none() && self.may_have_cut_name(row, line) {
            self.is_cut = true;
            return Ok(());
        }
        self.follows_row = true;
        self.runs.push(row, line.number, feed)?;
        self.figure_in(line.text).map_or(Ok(()), |figure| self.runs.push_figure(figure, &Row::default(), feed))
    }

    /// Whether the line ends with a name that a cut may have shortened.
    fn may_have_cut_name(&self, row: &Row<'_>, line: &Line<'_>) -> bool {
        let is_known =
            self.runs.knows(row) || (row.cgroup.is_empty() && str::from_utf8(row.event).is_ok_and(is_common_event));
        !is_known && [row.event, row.cgroup].iter().any(|name| !name.is_empty() && line.text.ends_with(name))
    }

    fn frame(&mut self, frame: Frame, line: u64, feed: &mut Feed<'_>) -> Result<()> {
        let headed = OpenReport { first_line: line, has_heading: true };
        match frame {
            Frame::Killed(program, signal) => {
                self.close_report(None, feed)?;
                self.runs.kill(program, signal, feed)?;
            }
            Frame::Started => {
                self.close_report(None, feed)?;
                self.runs.start(feed)?;
            }
            Frame::Heading(prefix, run) => {
                self.open_report(headed, feed)?;
                self.prefix = prefix;
                self.follows_row = true;
                self.runs.open_report(run, feed)?;
            }
            Frame::SimpleperfHeading(prefix, is_csv) => {
                self.open_report(headed, feed)?;
                self.prefix = prefix;
                self.simpleperf.open(is_csv);
            }
            Frame::SimpleperfTitles(columns) => {
                if self.simpleperf.columns.is_none() || self.simpleperf.has_rows() {
                    self.open_report(headed, feed)?;
                    self.simpleperf.open(false);
                }
                self.simpleperf.columns = Some(columns);
            }
            Frame::Footer(elapsed) => self.footer(elapsed, line, feed)?,
        }
        self.doubtful.pass_over();
        Ok(())
    }

    fn footer(&mut self, elapsed: Nanos, line: u64, feed: &mut Feed<'_>) -> Result<()> {
        let confirmed = self.doubtful.confirm();
        if self.simpleperf.columns.is_none() {
            self.take_confirmed(&confirmed, feed)?;
        }
        if self.report.is_some() {
            return self.close_report(Some(elapsed), feed);
        }
        if self.form == Some(Form::Human) && self.runs.time().is_some() {
            return self.runs.finish(Some(elapsed), feed);
        }
        self.runs.flaws.add(line, || "the report that ends here has no rows, or is mixed with another report".into());
        Ok(())
    }

    fn open_report(&mut self, report: OpenReport, feed: &mut Feed<'_>) -> Result<()> {
        self.close_report(None, feed)?;
        self.switch_to(Form::Human, feed)?;
        self.report = Some(report);
        self.has_heading |= report.has_heading;
        Ok(())
    }

    /// Ends the open report, if there is one, with the wall time from its last line.
    ///
    /// A whole row holds its event's whole count. Where rows are split by CPU or thread, a missing row would not show.
    fn close_report(&mut self, elapsed: Option<Nanos>, feed: &mut Feed<'_>) -> Result<()> {
        let Some(report) = self.report.take() else { return Ok(()) };
        self.prefix = Box::default();
        let is_split = self.runs.is_split_report() || self.simpleperf.is_split();
        let has_rows = self.runs.has_waiting_rows() || self.simpleperf.has_rows();
        let lacks = match elapsed {
            None if is_split || (!has_rows && report.has_heading) => Some("last line, which has the wall time"),
            Some(_) if is_split && !report.has_heading => Some("first line, `Performance counter stats for`"),
            _ => None,
        };
        if let Some(lacks) = lacks {
            let cause = || format!("the report that begins here lacks its {lacks}, so rows may be missing");
            self.runs.flaws.add(report.first_line, cause);
        }
        if self.simpleperf.columns.is_some() {
            self.simpleperf.close(elapsed, feed)
        } else {
            self.runs.finish(elapsed, feed)
        }
    }

    fn finish(mut self, outcome: Result<()>, feed: &mut Feed<'_>) -> Result<bool> {
        if !self.runs.has_rows() {
            let likely = self.doubtful.last_resort();
            self.take_confirmed(&likely, feed)?;
        }
        self.close_report(None, feed)?;
        self.runs.finish(None, feed)?;
        let has_rows = self.runs.has_rows();
        if let Some((_, line)) = self.suspects.iter().find(|(form, _)| !has_rows && form.is_usual()) {
            self.runs.flaws.add_unreadable(*line);
        }
        self.runs.flaws.report(has_rows, feed)?;
        self.doubtful.warning().into_iter().chain(self.runs.moved.note()).try_for_each(|note| feed.note(note))?;
        outcome?;
        if self.is_cut || (has_rows && self.objects.is_open()) {
            let cause = "the report is cut short; copy all of it, or let perf finish".into();
            return Err(Error::Damaged { place: Place::Line(self.last_line), cause });
        }
        if self.has_heading && !has_rows {
            return Err(Error::Unusable("its report has no counts or metrics; record without --null".into()));
        }
        Ok(has_rows)
    }
}
