//! Reads the metrics that perf prints: beside counts, under a title such as `TopdownL1`, and in tables without counts.

use memchr::memmem;

use super::row::{Place, Row};
use crate::read::text::number;

/// The words that open a table's titles, before those of its metrics.
const LABELS: [&str; 14] =
    ["#", "time", "cpu", "cpus", "ctrs", "core", "cache", "cluster", "die", "socket", "node", "comm-pid", "cgroup", ""];

/// How the titles begin where rows have a time or a place.
const LABELED_STARTS: [&str; 5] = ["#  ", "time,", "cpu,", "core,c", "socket,c"];

/// A metric as perf printed it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Figure<'a> {
    pub name: &'a [u8],
    pub unit: &'a [u8],
    /// `None` for `nan`, or for an empty field.
    pub value: Option<f64>,
}

impl<'a> Figure<'a> {
    /// The figure with the title `unit  name`. The prose of older versions, such as `of all branches`, is none.
    #[inline]
    pub fn titled(title: &'a [u8], value: &[u8]) -> Option<Self> {
        let title = unquoted(title);
        let (unit, name) = title.split_at(memchr::memrchr(b' ', title).map_or(0, |space| space + 1));
        let has_unit =
            unit.ends_with(b"  ") || unit == b"% " || unit.starts_with(b"%s") || unit.starts_with(b"percent ");
        let is_name = name.first()?.is_ascii_alphabetic() && (has_unit || name.contains(&b'_'));
        is_name.then(|| Figure { name, unit: unit.trim_ascii_end(), value: signed(value) })
    }

    /// The figure after the `#` of a line for people.
    #[inline]
    pub fn after_hash(line: &'a [u8]) -> Option<Self> {
        let text = line[memchr::memchr(b'#', line)? + 1..].trim_ascii_start();
        let text = &text[..memchr::memchr(b'(', text).unwrap_or(text.len())];
        let (value, title) = text.split_at(memchr::memchr(b' ', text)?);
        Figure::titled(title, value)
    }

    /// The figure in the last two fields of a line of `-x`.
    #[inline]
    pub fn in_last_fields(line: &'a [u8], separator: &[u8]) -> Option<Self> {
        let last = |text: &[u8]| {
            if let [byte] = separator { memchr::memrchr(*byte, text) } else { memmem::rfind(text, separator) }
        };
        let end = last(line)?;
        let mut start = last(&line[..end])?;
        // A decimal comma cuts the value in two. perf prints no value without decimals.
        if separator == b"," && start + 1 < end && number::digits(&line[start + 1..end]) == end - start - 1 {
            start = last(&line[..start])?;
        }
        Figure::titled(&line[end + separator.len()..], &line[start + separator.len()..end])
    }
}

fn unquoted(field: &[u8]) -> &[u8] {
    match field.trim_ascii() {
        [b'"', inner @ .., b'"'] => inner.trim_ascii(),
        field => field,
    }
}

/// The number that is all of `text`, apart from a percent sign.
#[inline]
fn signed(text: &[u8]) -> Option<f64> {
    let text = unquoted(text);
    let (sign, digits) = text.strip_prefix(b"-").map_or((1.0, text), |digits| (-1.0, digits));
    match number::plain(digits, true)? {
        (number, b"" | b"%") => Some(sign * number.to_f64()),
        _ => None,
    }
}

/// The PMU of the `TopdownL1 (cpu_core)` in a line, which is empty if it names none.
/// The default report has such a title in place of the rows that it hides.
pub(super) fn hidden_group(line: &[u8]) -> Option<&[u8]> {
    let ends_title = |&at: &usize| line[..at].ends_with(b"Topdown") || line[..at].ends_with(b"Pipeline");
    match &line[memchr::memchr_iter(b'L', line).find(ends_title)? + 1..] {
        [b'1'..=b'9', b' ', b'(', rest @ ..] => Some(&rest[..memchr::memchr(b')', rest)?]),
        [b'1'..=b'9', ..] => Some(b""),
        _ => None,
    }
}

/// The time and the place that a line begins with, and the fields after them. Without a separator, blanks part the fields.
pub(super) fn after_origin<'a>(line: &'a [u8], separator: Option<&[u8]>) -> (Row<'a>, Vec<&'a [u8]>) {
    let fields = fields(line, separator);
    let (mut row, mut rest) = (Row::default(), &fields[..]);
    if let [first, after @ ..] = rest
        && let Some((time, b"")) = number::plain(first, true).filter(|(time, _)| time.places == 9)
    {
        row.time = time.scaled(9);
        rest = after;
    }
    let whole = |(place, rest): (Place<'a>, &[u8])| rest.is_empty().then_some(place);
    let place = |field: &&'a [u8]| {
        Place::parse_hardware(field).and_then(whole).or_else(|| Place::parse_threads(field).find_map(whole))
    };
    if let Some(place) = rest.first().filter(|first| signed(first).is_none()).and_then(place) {
        row.place = place;
        // The number of CPUs follows the name of a core or socket.
        rest = rest.get(if matches!(place, Place::Group(..)) { 2 } else { 1 }..).unwrap_or_default();
    }
    (row, rest.to_vec())
}

fn fields<'a>(line: &'a [u8], separator: Option<&[u8]>) -> Vec<&'a [u8]> {
    let Some(separator) = separator else {
        return line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect();
    };
    let mut start = 0;
    let ends = memmem::find_iter(line, separator).chain([line.len()]);
    ends.map(|end| unquoted(&line[std::mem::replace(&mut start, end + separator.len())..end])).collect()
}

/// The titles of a table of `--metric-only` or `--topdown`.
#[derive(Debug)]
pub(super) struct Table {
    separator: Option<&'static [u8]>,
    titles: Vec<Vec<u8>>,
    /// Whether its titles have one for a time or a place.
    needs_origin: bool,
}

impl Table {
    /// Reads a line of titles. After a report's heading they need not look as much like perf's.
    pub fn parse(line: &[u8], follows_heading: bool) -> Option<Table> {
        let has = |words: &str| memmem::find(line, words.as_bytes()).is_some();
        let is_perfs = is_title(line)
            || (has("retiring") || has("Retiring")) && (has(" bound") || has(" Bound"))
            || has("_") && (follows_heading || LABELED_STARTS.iter().any(|start| line.starts_with(start.as_bytes())));
        let separator = super::separated::USUAL.into_iter().find(|separator| line.contains(&separator[0]));
        let mut words = fields(line, separator);
        if !is_perfs || line.starts_with(b"{") || words.iter().any(|word| signed(word).is_some()) {
            return None;
        }
        let labels = words.iter().take_while(|word| LABELS.iter().any(|label| label.as_bytes() == **word)).count();
        words.drain(..labels);
        while words.pop_if(|word| word.is_empty()).is_some() {}
        let titles = if separator.is_some() {
            words.iter().map(|word| word.to_vec()).collect()
        } else {
            spaced_titles(line, &words)
        };
        (!titles.is_empty()).then_some(Table { separator, titles, needs_origin: labels > 0 })
    }

    /// Reads a line of the table: its time and place, and its figures. `Err` is a row that does not fit the titles.
    pub fn row<'a>(&'a self, line: &'a [u8]) -> Option<Result<(Row<'a>, Vec<Figure<'a>>), ()>> {
        let (row, mut values) = after_origin(line, self.separator);
        while values.len() > self.titles.len() && values.pop_if(|value| value.is_empty()).is_some() {}
        let is_blank = |value: &[u8]| matches!(value, b"" | b"nan" | b"-nan" | b"inf");
        let is_figure =
            |value: &&[u8]| is_blank(value) || signed(value).is_some() && value.iter().any(|byte| b".,".contains(byte));
        let has_origin = row.time.is_some() || row.place != Place::Everywhere;
        let fits = values.len() == self.titles.len();
        if !(has_origin || fits && !self.needs_origin) || !values.iter().all(is_figure) {
            return None;
        }
        // perf leaves the row of an idle place empty.
        if !fits && !values.iter().all(|value| is_blank(value)) {
            return Some(Err(()));
        }
        Some(Ok((row, self.titles.iter().zip(values).map(|(title, value)| column(title, value)).collect())))
    }
}

/// Whether `text` has words that only the titles of perf's metrics have.
pub(super) fn is_title(text: &[u8]) -> bool {
    const WORDS: [&str; 7] = ["%  ", "tma_", "%slots ", "%ops ", "percent of", "insn per cycle", "insn_per_cycle"];
    let has = |words: &&str| memmem::find(text, words.as_bytes()).is_some();
    WORDS.iter().any(has) && memmem::find(text, b"perf ").is_none() || text == b"GHz"
}

/// The figure under a table's title. Older versions have prose for titles, and leave out the percent sign.
pub(super) fn column<'a>(title: &'a [u8], value: &[u8]) -> Figure<'a> {
    Figure::titled(title, value).unwrap_or_else(|| {
        let name = title.strip_prefix(b"%").unwrap_or(title).trim_ascii();
        let is_rate =
            ["per ", "GHz", "utilized", "/sec"].iter().any(|word| memmem::find(name, word.as_bytes()).is_some());
        Figure {
            name,
            unit: if is_rate || !name.contains(&b' ') && !name.eq_ignore_ascii_case(b"retiring") { b"" } else { b"%" },
            value: signed(value),
        }
    })
}

/// Parts the titles of a table for people. `words` are those of `line` that belong to them.
fn spaced_titles(line: &[u8], words: &[&[u8]]) -> Vec<Vec<u8>> {
    let start_of = |word: &[u8]| word.as_ptr().addr() - line.as_ptr().addr();
    let gap_before = |word: &[u8]| start_of(word) - line[..start_of(word)].trim_ascii_end().len();
    // Newer titles are `unit  name`, with as little as one space between two titles. Older ones are prose, set wide apart.
    let is_prose = !line.contains(&b'_') && memmem::find(line, b"%  ").is_none();
    let mut titles = Vec::new();
    let mut start = None;
    for (position, word) in words.iter().enumerate() {
        let follows_unit = position > 0 && start.is_some() && (gap_before(word) == 2 || words[position - 1][0] == b'%');
        let first = *start.get_or_insert(start_of(word));
        let is_last = match is_prose {
            true => words.get(position + 1).is_none_or(|next| gap_before(next) > 1),
            false => follows_unit || word.contains(&b'_') && !word.contains(&b'/'),
        };
        if is_last {
            titles.push(line[first..start_of(word) + word.len()].to_vec());
            start = None;
        }
    }
    titles
}
