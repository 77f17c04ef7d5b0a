//! Finds the rows of Google Benchmark's console table, and words them as the JSON report would.

use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::Value;

use super::{Row, Suite};
use crate::Result;
use crate::read::feed::Feed;
use crate::read::text::{number, regex};
use crate::record::NoteKind;

/// The rest of the table is kept in memory, as a JSON report is. This is far above any real suite.
const MAX_ROWS: usize = 500_000;

/// The titles. Versions before 1.0 state the unit here, and not in each row.
static TITLES: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^Benchmark\s+Time(\(ns\))?\s+CPU(?:\(ns\))?\s+Iterations(.*)"));
static ROW: LazyLock<Regex> = LazyLock::new(|| {
    let time = r"\s+(\d[\d.,]*(?:e\+\d+)?)(?: (ns|us|ms|s))?";
    regex(&format!(r"^(\S.*?){time}{time}\s+(\d[\d,]*)(\s.*)?$"))
});
static FAILURE: LazyLock<Regex> = LazyLock::new(|| regex(r"^(\S.*?)\s+(ERROR OCCURRED|SKIPPED): '(.*)'$"));
static RUNNING: LazyLock<Regex> = LazyLock::new(|| regex(r"^Running (\S+)$"));

/// Gathers the table from the lines of a log.
#[derive(Default)]
pub(in crate::read::text) struct Table {
    suite: Suite,
    rows: usize,
    /// The counters' titles, once the table has begun. Only `--benchmark_counters_tabular` gives any.
    titles: Option<Vec<String>>,
    unit_is_in_titles: bool,
}

impl Table {
    pub fn line(&mut self, line: &[u8]) {
        let line = line.trim_ascii();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        if let Some(titles) = TITLES.captures(line) {
            self.unit_is_in_titles = titles.get(1).is_some();
            let counters = text(&titles[2]).replace("UserCounters...", "");
            self.titles = Some(counters.split_whitespace().map(String::from).collect());
        } else if let Some(running) = RUNNING.captures(line).filter(|_| self.rows == 0) {
            self.suite.command = Some(text(&running[1]));
        } else if let Some(failure) = FAILURE.captures(line).filter(|_| self.titles.is_some() || self.rows > 0) {
            self.suite.leave_out(&text(&failure[1]), &failure[2] != b"SKIPPED", Some(&text(&failure[3])));
        } else if let Some(row) = self.row(line) {
            self.rows += 1;
            if self.rows <= MAX_ROWS {
                self.suite.add(&row).expect("the row has a name, a unit and both times");
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0 && self.suite.notes.is_empty()
    }

    pub fn send(mut self, feed: &mut Feed<'_>) -> Result<()> {
        if self.rows > MAX_ROWS {
            let message = format!("only the first {MAX_ROWS} rows were read, which is the limit");
            self.suite.notes.push(NoteKind::LeftOut.incomplete(message));
        }
        self.suite.notes.push(NoteKind::Assumed.info(
            "the console table rounds times to three digits, and does not show whether the program finished; \
             the report of --benchmark_out=FILE does better",
        ));
        self.suite.send(feed)
    }

    fn row(&self, line: &[u8]) -> Option<Row> {
        let found = ROW.is_match(line).then(|| ROW.captures(line))??;
        let text = |group: usize| found.get(group).map(|text| String::from_utf8_lossy(text.as_bytes()));
        let unit = text(3).or(self.unit_is_in_titles.then_some("ns".into()))?;
        if text(3) != text(5) {
            return None;
        }
        let iterations = number::grouped(&found[6])?.0.whole;
        let mut row = Row::new();
        row.insert("name".into(), text(1)?.into());
        row.insert("time_unit".into(), unit.into());
        row.insert("iterations".into(), iterations.into());
        row.insert("real_time".into(), time(&text(2)?)?.into());
        row.insert("cpu_time".into(), time(&text(4)?)?.into());
        let counters = text(7).unwrap_or_default();
        let mut titles = self.titles.iter().flatten();
        let mut name = Vec::new();
        for word in counters.split_whitespace() {
            // A counter's name may hold blanks. Words after the last counter are the benchmark's label.
            let (end_of_name, figure) = match titles.next() {
                Some(title) => (title.as_str(), word),
                None => word.rsplit_once('=').unwrap_or((word, "")),
            };
            name.push(end_of_name);
            if !figure.is_empty() {
                let name = std::mem::take(&mut name).join(" ");
                if let Some(value) = counter(&name, figure) {
                    row.entry(name).or_insert(Value::from(value));
                }
            }
        }
        Some(row)
    }
}

/// Times are printed without grouping, so a comma is a decimal mark, unless someone grouped them for a document.
fn time(text: &str) -> Option<f64> {
    let grouped = || number::grouped(text.as_bytes()).map(|(number, _)| number.to_f64());
    text.parse().ok().or_else(grouped)
}

/// Reads `4.096k`, `98.67Gi/s` or `386.58ps`.
fn counter(name: &str, text: &str) -> Option<f64> {
    let text = text.strip_suffix("/s").or(text.strip_suffix('s')).unwrap_or(text);
    if let Ok(value) = text.parse() {
        return Some(value);
    }
    let (text, is_binary) = match text.strip_suffix('i') {
        Some(text) => (text, true),
        // Before version 1.8, a prefix did not show that it stands for 1,024.
        None => (text, name == "bytes_per_second"),
    };
    let (digits, prefix) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let power = "yzafpnum kMGTPEZY".find(if prefix == "K" { "k" } else { prefix })? as i32 - 8;
    match is_binary {
        true => Some(digits.parse::<f64>().ok()? * 1024f64.powi(power)),
        false => format!("{digits}e{}", 3 * power).parse().ok(),
    }
}
