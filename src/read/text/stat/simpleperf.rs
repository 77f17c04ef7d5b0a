//! Reads the reports of `simpleperf stat`, as a table or with `--csv`.
//!
//! simpleperf does not scale the counts of events that shared a counter. Old versions print the share of
//! the time that each counter ran. New ones print only `count / runtime`, from which the runtime follows.

use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::FxHashMap;

use super::flaws::Flaws;
use super::runs::MAX_ROWS;
use crate::read::feed::Feed;
use crate::read::text::number;
use crate::record::{Count, Event, EventId, Method, Nanos, Origin, Record, Run, Task, Timing};
use crate::{Error, Result};

/// A rate has as few as four digits, so a counter that seems to have run this much of the time ran all of it.
const WHOLE_TIME: f64 = 0.998;

static CSV_ROW: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r"^(?:(.*?)SEP(\d+)SEP(\d+)SEP)??(?:(\d+)SEP)?(\d+(?:\.\d+\(ms\))?)SEP([A-Za-z][^,;\t ]*)(?:SEP|$)(.*)$";
    // A spreadsheet may have saved the report with another separator.
    let pattern = &pattern.replace("SEP", r"[,;\t][,;\t ]*");
    Regex::new(pattern).expect("the pattern is valid")
});

/// The columns that stand before the count in the table.
#[derive(Clone, Copy, Default)]
pub(super) struct Columns {
    pub thread: bool,
    pub cpu: bool,
}

struct Row {
    thread: Option<(String, Task)>,
    cpu: Option<u32>,
    /// Clocks count nanoseconds.
    count: u64,
    event: String,
    comment: String,
}

/// The reports of one text.
#[derive(Default)]
pub(super) struct Simpleperf {
    /// The columns of the open report, if there is one.
    pub columns: Option<Columns>,
    is_csv: bool,
    rows: Vec<Row>,
    /// An event that a report lists twice for one place is two events, so the key has the listing's number.
    events: FxHashMap<(String, usize), EventId>,
    /// The wall times of the first two reports.
    wall_times: Vec<Nanos>,
}

/// Whether a line is a row that perf would not print, and so begins a report that was pasted without its heading.
pub(super) fn shows_report(line: &[u8]) -> bool {
    let holds = |words: &str| memchr::memmem::find(line, words.as_bytes()).is_some();
    number::digits(line) > 0
        && ["(ms)  task-clock", "(ms)  cpu-clock", "cycles per instruction", "% miss rate"].into_iter().any(holds)
        || (holds("cpu-cycles")
            && holds("GHz")
            && Row::of_table(&String::from_utf8_lossy(line), Columns::default())
                .is_some_and(|row| row.comment.find(' ') > Some(7)))
}

impl Simpleperf {
    pub fn open(&mut self, is_csv: bool) {
        self.columns = Some(Columns::default());
        self.is_csv = is_csv;
    }

    pub fn has_rows(&self) -> bool {
        !self.rows.is_empty()
    }

    pub fn is_split(&self) -> bool {
        self.rows.first().is_some_and(|row| row.thread.is_some() || row.cpu.is_some())
    }

    /// Takes a trimmed line of the open report, and returns whether it is a row.
    pub fn line(&mut self, line: &[u8], number: u64, flaws: &mut Flaws) -> Result<bool> {
        let Some(columns) = self.columns else { return Ok(false) };
        let line = String::from_utf8_lossy(line);
        let row = if self.is_csv { Row::of_csv(&line.replace('"', "")) } else { Row::of_table(&line, columns) };
        let Some(row) = row else {
            if ["GHz", "/sec", "cpus used", "miss rate", "per instruction"].iter().any(|unit| line.contains(unit)) {
                flaws.add_unreadable(number);
            }
            return Ok(false);
        };
        if self.rows.len() == MAX_ROWS {
            return Err(Error::TooLarge(format!("one report has more than {MAX_ROWS} rows, which is the limit")));
        }
        self.rows.push(row);
        Ok(true)
    }

    /// Sends the open report as one run.
    pub fn close(&mut self, elapsed: Option<Nanos>, feed: &mut Feed<'_>) -> Result<()> {
        self.columns = None;
        self.wall_times.extend(elapsed.filter(|_| self.wall_times.len() < 2));
        // `--interval` prints running totals, which only their times tell from separate runs.
        if matches!(self.wall_times[..], [first, second] if (second / 2).abs_diff(first) < first / 10) {
            return Err(Error::Unusable(
                "it is the text of `simpleperf stat --interval`, which is not read; leave that out, or use `simpleperf record`".into(),
            ));
        }
        let mut rows = std::mem::take(&mut self.rows);
        rows.sort_by_key(Row::place);
        for rows in rows.chunk_by(|one, next| one.place() == next.place()) {
            self.send_place(rows, elapsed, feed)?;
        }
        if rows.is_empty() { Ok(()) } else { feed.send(Record::RunEnd(&Run { elapsed, ..Run::default() })) }
    }

    /// Sends the rows of one thread or CPU.
    fn send_place(&mut self, rows: &[Row], elapsed: Option<Nanos>, feed: &mut Feed<'_>) -> Result<()> {
        let (task, cpu) = rows[0].place();
        if let Some((name, task)) = &rows[0].thread {
            feed.send(Record::Thread { task: *task, name, exec: false, time: None })?;
        }
        let origin = &Origin { task, cpu, ..Origin::default() };
        let runtimes: FxHashMap<&str, f64> =
            rows.iter().filter_map(|row| Some((&*row.event, row.runtime()?))).collect();
        // A clock or another software event runs all the time. Without one, the ratios still come out right.
        let enabled = runtimes.values().copied().reduce(f64::max).or(elapsed.map(|nanos| nanos as f64)).unwrap_or(1e9);
        let mut listings: FxHashMap<&str, usize> = FxHashMap::default();
        for row in rows {
            let listing = *listings.entry(&row.event).and_modify(|listing| *listing += 1).or_default();
            let event = match self.events.get(&(row.event.clone(), listing)) {
                Some(id) => *id,
                None => {
                    *self.events.entry((row.event.clone(), listing)).or_insert(feed.declare_event(&row.describe())?)
                }
            };
            let runtime = row.runtime().or_else(|| runtimes.get(&*row.divisor()?).copied());
            let share =
                row.stated_share().or(runtime.map(|runtime| runtime / enabled)).filter(|share| *share < WHOLE_TIME);
            if row.count == 0 && row.comment.is_empty() && !row.is_clock() {
                feed.send(Record::NotCounted { origin, event, enabled: enabled as Nanos })?;
                continue;
            }
            let timing = Timing { enabled: enabled as Nanos, running: (enabled * share.unwrap_or(1.0)) as Nanos };
            feed.send(Record::Counts(
                origin,
                &[Count { timing: Some(timing), ..Count::sample(event, row.count) }],
                None,
            ))?;
        }
        Ok(())
    }
}

impl Row {
    /// Reads `[name pid tid] [cpu] count event # comment`. A thread's name may hold anything, so this reads from the end.
    fn of_table(line: &str, columns: Columns) -> Option<Row> {
        let (mut front, comment) = line.rsplit_once('#')?;
        let mut last_word = || {
            let (before, word) = front.trim_end().rsplit_once([' ', '\t']).unwrap_or(("", front.trim_end()));
            front = before;
            word
        };
        let event = last_word().into();
        let count = count(last_word())?;
        let cpu = if columns.cpu { Some(last_word().parse().ok()?) } else { None };
        let task = if columns.thread {
            Some(Task { tid: last_word().parse().ok()?, pid: last_word().parse().ok()? })
        } else {
            None
        };
        let thread = task.map(|task| (front.trim().into(), task));
        (columns.thread || front.is_empty()).then(|| Row { thread, cpu, count, event, comment: comment.trim().into() })
    }

    /// Reads `[name,pid,tid,][cpu,]count,event,comment,`.
    fn of_csv(line: &str) -> Option<Row> {
        let found = CSV_ROW.captures(line)?;
        let thread = match found.get(1) {
            Some(name) => {
                Some((name.as_str().into(), Task { pid: found[2].parse().ok()?, tid: found[3].parse().ok()? }))
            }
            None => None,
        };
        let cpu = found.get(4).and_then(|cpu| cpu.as_str().parse().ok());
        let comment = found[7].replace([',', ';', '\t'], " ").trim().into();
        Some(Row { thread, cpu, count: count(&found[5])?, event: found[6].into(), comment })
    }

    fn place(&self) -> (Option<Task>, Option<u32>) {
        (self.thread.as_ref().map(|(_, task)| *task), self.cpu)
    }

    fn is_clock(&self) -> bool {
        self.event.starts_with("task-clock") || self.event.starts_with("cpu-clock")
    }

    fn describe(&self) -> Event {
        let event = Event { unscaled: true, ..Event::new(&self.event, Method::Counted) };
        if self.is_clock() { Event { unit: Some("msec".into()), decimals: 6, ..event } } else { event }
    }

    /// The `(25%)` of old versions. It is rounded, so a counter that ran may show 0.
    fn stated_share(&self) -> Option<f64> {
        let percent = self.comment.rsplit_once("%)")?.0.rsplit_once('(')?.1;
        percent.parse().ok().map(|percent: f64| percent.max(0.5) / 100.0)
    }

    /// How many nanoseconds the counter ran, if its rate has enough digits to tell.
    fn runtime(&self) -> Option<f64> {
        if self.is_clock() {
            return Some(self.count as f64).filter(|nanos| *nanos > 0.0);
        }
        let mut words = self.comment.split_whitespace();
        let rate: f64 = words.next()?.parse().ok().filter(|rate: &f64| rate.is_finite())?;
        let (per_nanosecond, least) = match words.next()? {
            "GHz" => (1.0, 0.001),
            "G/sec" => (1.0, 0.5),
            "M/sec" => (1e-3, 0.5),
            "K/sec" => (1e-6, 0.5),
            "/sec" => (1e-9, 0.5),
            _ => return None,
        };
        // Versions that state the share divide by the wall time instead.
        (rate >= least && self.stated_share().is_none()).then(|| self.count as f64 / (rate * per_nanosecond))
    }

    /// The event that the comment relates this one to. simpleperf does so only if both ran at the same time.
    fn divisor(&self) -> Option<String> {
        let (name, modifier) = self.event.split_at(self.event.find(':').unwrap_or(self.event.len()));
        let divisor = match name {
            "instructions" => "cpu-cycles".into(),
            "cache-misses" => "cache-references".into(),
            "branch-misses" => "branch-instructions".into(),
            _ => name.replace("-misses", "s").replace("-refill", "").replace("-miss", ""),
        };
        (self.comment.contains("per instruction") || self.comment.contains("rate")).then(|| divisor + modifier)
    }
}

/// Reads `1,234` or `1.500000(ms)`.
fn count(word: &str) -> Option<u64> {
    match number::grouped(word.as_bytes())? {
        (millis, b"(ms)") => millis.scaled(6),
        (count, []) if count.places == 0 => Some(count.whole),
        _ => None,
    }
}
