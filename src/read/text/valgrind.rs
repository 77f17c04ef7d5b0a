//! Reads the totals of a Cachegrind or Callgrind file.
//!
//! Both end with their totals. The cost lines are summed as well, to tell a last
//! line that is cut short from a whole one, and to salvage a file that lacks it.

use super::lines::{Line, Lines};
use crate::read::feed::Feed;
use crate::record::Format;
use crate::tally::{EventTotal, Tally};
use crate::{Error, Place, Result};

/// Callgrind has about 25 with every option on.
const MAX_EVENTS: usize = 256;

/// Whether `events:` comes among header lines that only these files have.
pub(super) fn recognises(head: &[u8]) -> bool {
    let has = |keys: &[&str]| {
        let mut lines = head.split(|byte| matches!(byte, b'\n' | b'\r')).map(<[u8]>::trim_ascii_start);
        lines.any(|line| keys.iter().any(|key| line.starts_with(key.as_bytes())))
    };
    has(&["events:"]) && has(&["cmd:", "# callgrind format", "positions:", "fl=", "fn="])
}

pub(super) fn read(mut lines: Lines, feed: &mut Feed<'_>) -> Result<()> {
    let mut profile = Profile { positions: 1, ..Profile::default() };
    let mut last_line = 0;
    let mut read_all = || {
        while let Some(line) = lines.next()? {
            last_line = line.number;
            profile.line(&line).map_err(|cause| Error::Damaged { place: Place::Line(line.number), cause })?;
        }
        Ok(())
    };
    let mut outcome = read_all();
    if outcome.is_ok() && (profile.has_open_costs || profile.parts == 0) {
        let cause = "it ends before its totals; copy it again, or let Valgrind finish".into();
        outcome = Err(Error::Damaged { place: Place::Line(last_line), cause });
    }
    if profile.has_open_costs || profile.parts > 0 {
        let totals = profile.totals.iter().zip(&profile.costs).map(|(total, cost)| total.saturating_add(*cost));
        let events = profile.events.iter().zip(totals).map(|(name, total)| EventTotal::counted(name, total)).collect();
        super::send_totals(Format::Valgrind, &Tally { command: profile.command, ..Tally::of(events) }, feed)?;
    }
    outcome
}

#[derive(Default)]
struct Profile {
    command: Option<String>,
    events: Vec<String>,
    /// How many columns precede the costs.
    positions: usize,
    /// The sum of the finished parts. `--combine-dumps=yes` puts several in a file.
    totals: Vec<u64>,
    parts: u64,
    /// The sum of the cost lines since then.
    costs: Vec<u64>,
    has_open_costs: bool,
    /// Callgrind's `summary:` is a header. Its `totals:` is what Valgrind reports as collected.
    is_callgrind: bool,
    /// The line after `calls=` is a call's inclusive cost, which is counted where it was spent.
    follows_call: bool,
}

impl Profile {
    fn line(&mut self, line: &Line<'_>) -> Result<(), String> {
        let text = line.text.trim_ascii();
        match text {
            [b'0'..=b'9' | b'+' | b'-' | b'*', ..] if !self.events.is_empty() => {
                if !std::mem::take(&mut self.follows_call) && line.is_whole {
                    self.has_open_costs = true;
                    return add(&mut self.costs, words(text).skip(self.positions));
                }
            }
            [b'c', b'a', b'l', b'l', b's', b'=', ..] => self.follows_call = true,
            [b'f' | b'c' | b'o', _, b'=', ..] | [b'c', _, _, b'=', ..] => {}
            _ => {
                if let Some(colon) = memchr::memchr(b':', text) {
                    return self.header(&text[..colon], text[colon + 1..].trim_ascii(), line.is_whole);
                }
            }
        }
        Ok(())
    }

    fn header(&mut self, key: &[u8], value: &[u8], is_whole: bool) -> Result<(), String> {
        match key {
            b"cmd" => self.command = Some(String::from_utf8_lossy(value).into()),
            b"version" | b"creator" | b"part" => self.is_callgrind = true,
            b"positions" => (self.positions, self.is_callgrind) = (words(value).count(), true),
            b"events" => {
                let events: Vec<String> =
                    words(value).take(MAX_EVENTS + 1).map(|name| String::from_utf8_lossy(name).into()).collect();
                if events.len() > MAX_EVENTS {
                    return Err(format!("it has more than {MAX_EVENTS} events, which is the limit"));
                } else if self.events.is_empty() {
                    (self.totals, self.costs) = (vec![0; events.len()], vec![0; events.len()]);
                    self.events = events;
                } else if self.events != events {
                    return Err("this part has other events than the one before".into());
                }
            }
            b"summary" if self.is_callgrind => self.has_open_costs = true,
            b"summary" | b"totals" => {
                let mut stated = vec![0; self.events.len()];
                add(&mut stated, words(value))?;
                if is_whole || stated == self.costs {
                    add(&mut self.totals, words(value))?;
                    self.costs.fill(0);
                    self.has_open_costs = false;
                    self.parts += 1;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// Adds a line's costs to `sums`. Costs of 0 may be left out at the end, or be written as a dot.
fn add<'a>(sums: &mut [u64], costs: impl Iterator<Item = &'a [u8]>) -> Result<(), String> {
    for (at, word) in costs.enumerate().filter(|(_, word)| *word != b".") {
        let sum = sums.get_mut(at).ok_or("the line has more costs than there are events")?;
        let cost = str::from_utf8(word).ok().and_then(|word| word.parse().ok());
        *sum = cost.and_then(|cost| sum.checked_add(cost)).ok_or("a cost is negative, too large or no number")?;
    }
    Ok(())
}
