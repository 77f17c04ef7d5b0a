//! Finds a vendor's event by perf's spelling or libpfm4's, and applies its modifiers.

use super::code::AttrCode;
use super::machine::{Core, Vendor};
use super::offcore;
use super::pmu::Pmu;
use super::syntax::{Modifiers, is_spelled, pairs, parse_number};
use super::table::Row;
use crate::{Error, Result};

/// libpfm4's names for the events that all Intel cores or all Zen cores have, each with the vendors' names.
const ARCHITECTURAL: [(&[&str], &[&str]); 15] = [
    (&["CYCLES_NOT_IN_HALT"], &["ls_not_halted_cyc"]),
    (&["RETIRED_INSTRUCTIONS"], &["ex_ret_instr"]),
    (&["RETIRED_OPS", "RETIRED_UOPS"], &["ex_ret_ops", "ex_ret_cops"]),
    (&["RETIRED_BRANCH_INSTRUCTIONS"], &["ex_ret_brn"]),
    (&["RETIRED_BRANCH_INSTRUCTIONS_MISPREDICTED"], &["ex_ret_brn_misp"]),
    (&["RETIRED_TAKEN_BRANCH_INSTRUCTIONS"], &["ex_ret_brn_tkn"]),
    (&["RETIRED_CONDITIONAL_BRANCH_INSTRUCTIONS"], &["ex_ret_cond"]),
    (&["RETIRED_NEAR_RETURNS"], &["ex_ret_near_ret"]),
    (&["UNHALTED_CORE_CYCLES"], &["CPU_CLK_UNHALTED.THREAD", "CPU_CLK_UNHALTED.CORE"]),
    (&["UNHALTED_REFERENCE_CYCLES"], &["CPU_CLK_UNHALTED.REF_TSC", "CPU_CLK_UNHALTED.REF"]),
    (&["INSTRUCTION_RETIRED", "INSTRUCTIONS_RETIRED"], &["INST_RETIRED.ANY_P"]),
    (&["BRANCH_INSTRUCTIONS_RETIRED"], &["BR_INST_RETIRED.ALL_BRANCHES"]),
    (&["MISPREDICTED_BRANCH_RETIRED"], &["BR_MISP_RETIRED.ALL_BRANCHES"]),
    (&["LLC_REFERENCES", "LAST_LEVEL_CACHE_REFERENCES"], &["LONGEST_LAT_CACHE.REFERENCE"]),
    (&["LLC_MISSES", "LAST_LEVEL_CACHE_MISSES"], &["LONGEST_LAT_CACHE.MISS"]),
];

/// Names that libpfm4 keeps for events that Intel calls otherwise on some models.
const RENAMED: [(&str, &str); 9] = [
    ("CPU_CLK_THREAD_UNHALTED", "CPU_CLK_UNHALTED"),
    ("FP_ARITH", "FP_ARITH_INST_RETIRED"),
    ("MEM_LOAD_UOPS_L3_HIT_RETIRED", "MEM_LOAD_L3_HIT_RETIRED"),
    ("MEM_LOAD_UOPS_L3_MISS_RETIRED", "MEM_LOAD_L3_MISS_RETIRED"),
    ("MEM_LOAD_UOPS_RETIRED", "MEM_LOAD_RETIRED"),
    ("MEM_UOPS_RETIRED", "MEM_INST_RETIRED"),
    ("SW_PREFETCH", "SW_PREFETCH_ACCESS"),
    ("UOPS_DISPATCHED", "UOPS_DISPATCHED_PORT"),
    ("UOPS_DISPATCHED_PORT", "UOPS_EXECUTED_PORT"),
];

/// The unit masks that an event's bare name stands for, best first.
const DEFAULT_MASKS: [&str; 6] = ["ANY_P", "THREAD_P", "CORE_P", "ALL_BRANCHES", "ANY", "ALL"];

/// The load-latency thresholds that Intel's manual allows.
pub(super) const LATENCIES: std::ops::RangeInclusive<u64> = 3..=0xffff;

/// The low byte of the frontend register when it selects stalls of some length.
const FRONTEND_STALLS: u64 = 6;

/// AMD samples these two codes precisely, through IBS: cycles and retired micro-operations.
const IBS_CODES: [u64; 2] = [0x76, 0xc1];

/// An event from a table, with the terms that modifiers may still change.
#[derive(Debug, Clone)]
pub(super) struct TableEvent<'a> {
    pub row: Row<'a>,
    pub terms: Vec<(&'a str, u64)>,
}

impl<'a> TableEvent<'a> {
    pub fn of(row: Row<'a>) -> Result<Self> {
        let terms = pairs(row.terms).map(|(term, value)| Ok((term, parse_number(value)?)));
        Ok(TableEvent { row, terms: terms.collect::<Result<_>>()? })
    }

    pub fn term(&self, name: &str) -> Option<u64> {
        self.terms.iter().find(|(term, _)| *term == name).map(|(_, value)| *value)
    }

    fn with(mut self, name: &'a str, value: u64) -> Self {
        self.terms.retain(|(term, _)| *term != name);
        self.terms.push((name, value));
        self
    }

    /// Applies modifiers such as `c=1`. A modifier that contradicts the event's own definition is refused.
    pub fn modified(mut self, fields: &[(&'static str, u64)], vendor: Vendor) -> Result<Self> {
        let refuse = |cause: String| Err(Error::Usage(cause));
        for &(term, value) in fields {
            self = match (term, self.term(term), self.term("frontend")) {
                ("ldlat", None, _) => return refuse("ldlat applies only to load-latency events".into()),
                ("ldlat", ..) if !LATENCIES.contains(&value) => {
                    return refuse(format!(
                        "ldlat={value} is out of range: it takes {} to {}",
                        LATENCIES.start(),
                        LATENCIES.end()
                    ));
                }
                ("fe_thres", ..) if !(1..=0xfff).contains(&value) => {
                    return refuse(format!("fe_thres={value} is out of range: it takes 1 to 4095"));
                }
                ("fe_thres", _, Some(frontend)) if frontend & 0xff == FRONTEND_STALLS => {
                    self.with("frontend", frontend & !0xf_ff00 | value << 8)
                }
                ("fe_thres", ..) => return refuse("fe_thres applies only to frontend latency events".into()),
                (_, Some(own), _) if own != value && term != "ldlat" => {
                    return refuse(format!(
                        "{} is defined with {term}={own}, so it cannot take {value}",
                        self.row.name
                    ));
                }
                // Zero is the default, so it is allowed even where the PMU lacks the field.
                _ if value == 0 => self,
                _ => self.with(term, value),
            };
        }
        if vendor == Vendor::Intel
            && self.row.is_core()
            && fields.contains(&("edge", 1))
            && self.term("cmask").is_none()
        {
            return refuse("edge detection needs a counter mask; add c=1".into());
        }
        Ok(self)
    }

    pub fn apply(&self, pmu: &Pmu, code: &mut AttrCode) -> Result<()> {
        self.terms.iter().try_for_each(|&(term, value)| pmu.set(code, term, value))
    }

    pub fn check_precision(&self, core: &Core, wanted: u64) -> Result<()> {
        let cause = match self.max_precision(core) {
            most if wanted <= most || wanted > 3 => return Ok(()),
            0 => "has no precise sampling (PEBS on Intel, IBS on AMD)".into(),
            most => format!("allows a precision of {most} at most"),
        };
        Err(Error::Usage(format!("{} {cause} on {}", self.row.name, core.table.model)))
    }

    /// The highest precision that the event can be sampled with.
    pub fn max_precision(&self, core: &Core) -> u64 {
        match core.vendor {
            _ if !self.row.is_core() => 0,
            Vendor::Intel if self.row.note("pebs").is_some() || !core.table.limits_precise_events() => 3,
            Vendor::Amd
                if self.terms.len() == 1 && self.term("event").is_some_and(|code| IBS_CODES.contains(&code)) =>
            {
                2
            }
            _ => 0,
        }
    }
}

/// Looks names up among the events of one PMU.
pub(super) struct Lookup<'a> {
    rows: Vec<Row<'a>>,
    model: &'a str,
}

impl Core {
    pub fn lookup<'a>(&'a self, rows: impl Iterator<Item = Row<'a>>) -> Lookup<'a> {
        Lookup { rows: rows.collect(), model: &self.table.model }
    }
}

impl<'a> Lookup<'a> {
    /// Resolves a name and the words that followed it, each a unit mask or a modifier.
    pub fn find(&self, event: &str, words: &[&str]) -> Result<Option<(TableEvent<'a>, Modifiers)>> {
        let (mut masks, mut modifiers) = (Vec::new(), Modifiers::default());
        for word in words {
            // Some unit masks are spelled like modifiers: L2_LINES_IN:E.
            let is_mask = masks.is_empty() && self.row(&format!("{event}.{word}")).is_some();
            if is_mask || !modifiers.take(word)? {
                masks.push(word.to_ascii_uppercase());
            }
        }
        let event = event.to_ascii_uppercase();
        let found = match self.row(&[std::slice::from_ref(&event), &masks].concat().join(".")) {
            Some(row) => Some(TableEvent::of(row)?),
            None => self.find_as_libpfm4(&event, masks)?,
        };
        Ok(found.map(|entry| (entry, modifiers)))
    }

    /// libpfm4 writes `_` for the second dot of a name, so dots and underscores are alike if nothing else fits.
    fn row(&self, name: &str) -> Option<Row<'a>> {
        let exact = self.rows.iter().find(|row| row.name.eq_ignore_ascii_case(name));
        exact.or_else(|| self.rows.iter().find(|row| is_spelled(row.name, name))).copied()
    }

    fn named(&self, event: &str, mask: &str) -> Result<Option<TableEvent<'a>>> {
        self.row(&format!("{event}.{mask}")).map(TableEvent::of).transpose()
    }

    /// The event's variants: all rows whose name is `event`, a dot, and more.
    fn family(&self, event: &str) -> Result<Vec<TableEvent<'a>>> {
        let in_family =
            |row: &&Row<'_>| row.name.split_once('.').is_some_and(|(head, _)| head.eq_ignore_ascii_case(event));
        self.rows.iter().filter(in_family).map(|row| TableEvent::of(*row)).collect()
    }

    fn find_as_libpfm4(&self, name: &str, mut masks: Vec<String>) -> Result<Option<TableEvent<'a>>> {
        let mut parts = name.split('.');
        let event = parts.next().unwrap_or_default();
        masks.splice(..0, parts.map(String::from));
        if let Some((_, names)) = ARCHITECTURAL.iter().find(|(aliases, _)| aliases.contains(&event) && masks.is_empty())
        {
            return names.iter().find_map(|name| self.row(name)).map(TableEvent::of).transpose();
        }
        if matches!(event, "OFFCORE_RESPONSE" | "OFFCORE_RESPONSE_0" | "OFFCORE_RESPONSE_1" | "OCR") {
            return self.find_offcore(event.ends_with('1'), &masks);
        }
        let renamed = RENAMED.iter().find(|(old, _)| *old == event).map(|(_, new)| *new);
        let event = renamed.filter(|_| self.family(event).is_ok_and(|family| family.is_empty())).unwrap_or(event);
        let family = self.family(event)?;
        let with_term = |term: &str| family.iter().find(|entry| entry.term(term).is_some()).cloned();
        Ok(match &masks.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [] if family.len() == 1 => family.first().cloned(),
            [] => DEFAULT_MASKS.iter().find_map(|mask| self.named(event, mask).transpose()).transpose()?,
            ["LOAD_LATENCY" | "LATENCY_ABOVE_THRESHOLD"] => {
                with_term("ldlat").map(|entry| entry.with("ldlat", *LATENCIES.start()))
            }
            [mask @ ("IDQ_1_BUBBLE" | "IDQ_2_BUBBLES" | "IDQ_3_BUBBLES" | "IDQ_4_BUBBLES")] => {
                let bubbles = parse_number(&mask[4..5])?;
                with_term("frontend").map(|entry| entry.with("frontend", bubbles << 20 | 1 << 8 | FRONTEND_STALLS))
            }
            [number] if number.starts_with("0X") => {
                let umask = parse_number(number)?;
                let code =
                    family.first().filter(|first| family.iter().all(|all| all.term("event") == first.term("event")));
                code.cloned().map(|mut entry| {
                    entry.terms.retain(|(term, _)| *term == "event");
                    entry.with("umask", umask)
                })
            }
            masks => match masks.iter().map(|mask| self.named(event, mask)).collect::<Result<Option<Vec<_>>>>()? {
                Some(variants) => Some(combined(variants, self.model)?),
                None => None,
            },
        })
    }

    fn find_offcore(&self, second: bool, masks: &[String]) -> Result<Option<TableEvent<'a>>> {
        let mut events = self.family("OCR")?;
        if events.is_empty() {
            events = self.family("OFFCORE_RESPONSE")?;
        }
        let wanted = masks.join(".");
        let listed = events
            .iter()
            .find(|entry| entry.row.name.split_once('.').is_some_and(|(_, rest)| is_spelled(rest, &wanted)));
        let entry = match (listed, events.first()) {
            (Some(entry), _) => entry.clone(),
            (None, None) => return Ok(None),
            (None, Some(any)) => {
                let value = match masks {
                    [number] if number.starts_with("0X") => Some(parse_number(number)?),
                    _ => {
                        let listed =
                            events.iter().filter_map(|event| Some((event.row.name, event.term("offcore_rsp")?)));
                        offcore::compose(self.model, listed, masks).transpose()?
                    }
                };
                let Some(value) = value else { return Ok(None) };
                any.clone().with("offcore_rsp", value)
            }
        };
        // Where the table lists one code, the kernel picks the free register by itself.
        Ok(Some(match entry.row.note("second").filter(|_| second) {
            Some(code) => entry.with("event", parse_number(code)?),
            None => entry,
        }))
    }
}

/// Combines unit masks. They must belong to the same event, and share no bits.
fn combined<'a>(variants: Vec<TableEvent<'a>>, model: &str) -> Result<TableEvent<'a>> {
    let mut all = variants[0].clone();
    for entry in &variants[1..] {
        let (mask, more) = (all.term("umask").unwrap_or(0), entry.term("umask").unwrap_or(0));
        let same_event = all.clone().with("umask", 0).terms == entry.clone().with("umask", 0).terms;
        let is_numbered = model.starts_with("amdzen") && amd_numbers_masks(all.term("event"), mask | more);
        if !same_event || is_numbered || mask & more != 0 || mask == 0 || more == 0 {
            let cause = format!("{} and {} cannot be counted as one event", all.row.name, entry.row.name);
            return Err(Error::Usage(cause));
        }
        all = all.with("umask", mask | more);
    }
    Ok(all)
}

/// Whether a Zen event's unit masks are numbers and not bits: scalar adds (1) with subtractions (2) would count multiplies (3).
fn amd_numbers_masks(event: Option<u64>, mask: u64) -> bool {
    matches!((event, mask), (Some(0x0a..=0x0d | 0xab | 0xd6 | 0x1a0), _) | (Some(0x03), 0x20..))
}
