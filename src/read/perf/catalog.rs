//! Gathers what a recording says of itself, and declares its events.

use std::ops::{Range, RangeInclusive};

use rustc_hash::FxHashMap;

use super::attr::{Attr, Attrs, field, read_format};
use super::{groups, off_cpu};
use crate::Result;
use crate::events::kind::TRACEPOINT;
use crate::events::{name_of_attr, vendor_name};
use crate::read::feed::Feed;
use crate::record::{
    About, Event, EventId, Format, Method, Nanos, NoteKind, Record, Status, Timing, TracepointFormat, Wants,
};

/// PMUs whose events carry trace bytes, and count nothing.
const TRACE_PMUS: [&str; 6] = ["intel_pt", "intel_bts", "cs_etm", "cs-etm", "arm_spe", "hisi_ptt"];
/// A PMU's interrupt can be this late, so samples that come quicker are joined as if they were this far apart.
const INTERRUPT_JITTER: Nanos = 10_000;
/// For scales that are no power of ten, such as that of Joules.
const SCALED_DECIMALS: u8 = 6;

#[derive(Debug, Clone, Default)]
pub struct Details {
    pub name: Option<String>,
    pub unit: Option<String>,
    pub scale: Option<f64>,
    pub timing: Option<Timing>,
}

/// How an attr was declared to the sink.
#[derive(Debug, Clone)]
pub struct Declared {
    /// `None` for attrs that count nothing.
    pub event: Option<EventId>,
    /// What a sample without a period stands for.
    pub period: u64,
    /// Turns a `perf stat` count into an amount, where its decimals alone cannot.
    pub factor: Option<f64>,
    /// The attrs that stop when the kernel throttles this one.
    pub throttled_with: Range<usize>,
    pub is_off_cpu: bool,
}

#[derive(Debug, Default)]
pub struct Catalog {
    pub attrs: Attrs,
    pub about: About,
    pub details: FxHashMap<usize, Details>,
    /// Names by type and config, for recordings that do not name each attr.
    pub names_by_code: FxHashMap<(u32, u64), String>,
    /// By tracepoint id.
    pub formats: FxHashMap<u64, TracepointFormat>,
    /// The times of the first and last sample, if the header gives them.
    pub sample_times: Option<RangeInclusive<Nanos>>,
    pub pmus: FxHashMap<u32, String>,
    pub build_ids: FxHashMap<String, Vec<u8>>,
    pub cpu_count: u32,
    /// The groups of attrs that the header lists, in order.
    pub groups: Vec<Range<usize>>,
    /// The CPUs that `perf stat` counted on. A task's counters are on none.
    pub counted_cpus: Vec<Option<u32>>,
    /// The recorder's own arguments, up to any `--`.
    pub flags: Vec<String>,
    /// The samples that simpleperf says it dropped itself, and the records that it says the kernel lost.
    pub lost_by_recorder: u64,
    pub lost_by_kernel: u64,
    pub command: Option<String>,
    pub exit_status: Option<i32>,
    /// The measured threads. A single -1 stands for whole CPUs.
    pub threads: Vec<(i32, String)>,
    pub is_stream: bool,
    pub is_stat: bool,
    pub is_simpleperf: bool,
    /// One for each attr that has been declared.
    pub declared: Vec<Declared>,
    announced: bool,
}

impl Catalog {
    /// Whether the counters belong to CPUs, not to tasks.
    pub fn is_cpu_wide(&self) -> bool {
        matches!(self.threads[..], [(-1, _)])
    }

    /// Whether the counters belong to a command that the recorder started.
    pub fn starts_at_exec(&self) -> bool {
        self.attrs.all.iter().any(|attr| attr.starts_at_exec)
    }

    /// Whether the recorder was given one of these flags, with or without a value.
    pub fn has_flag(&self, spellings: &[&str]) -> bool {
        self.flags.iter().any(|word| spellings.iter().any(|flag| word.starts_with(flag)))
    }

    /// Marks the attrs of whose samples the sink wants only the counts.
    pub fn learn_wants(&mut self, wants: Wants) {
        for index in 0..self.attrs.all.len() {
            self.attrs.all[index].wants_only_counts = !(wants.of_event)(&self.event(index, index).0.name);
        }
    }

    /// Tells the sink of the recording, and of any attrs that it has not heard of.
    #[inline]
    pub fn announce(&mut self, feed: &mut Feed<'_>) -> Result<()> {
        if self.announced && self.declared.len() == self.attrs.all.len() { Ok(()) } else { self.announce_new(feed) }
    }

    #[cold]
    fn announce_new(&mut self, feed: &mut Feed<'_>) -> Result<()> {
        if !std::mem::replace(&mut self.announced, true) {
            self.about.format = if self.is_stat { Format::PerfStat } else { Format::PerfData };
            self.about.clock_id = self.attrs.all.first().and_then(|attr| attr.clock_id);
            self.about.build_ids = self.build_ids.iter().map(|(path, id)| (path.clone(), id.clone())).collect();
            feed.send(Record::About(&self.about))?;
            self.about.kallsyms = None;
            self.explain(feed)?;
        }
        let stops_groups = groups::throttles_whole_groups(self.about.kernel_release.as_deref());
        for group in groups::find(&self.attrs.all, self.declared.len(), &self.groups) {
            let reads_group = |attr: &Attr| attr.has(field::READ) && attr.read_format & read_format::GROUP != 0;
            let sampler = group.clone().find(|&index| self.attrs.all[index].takes_samples()).unwrap_or(group.start);
            let sampler = Some(sampler).filter(|&index| reads_group(&self.attrs.all[index]));
            for index in group.clone() {
                let attr = &self.attrs.all[index];
                let (mut event, factor) = self.event(index, sampler.unwrap_or(index));
                event.group = (group.len() > 1).then_some(group.start as u32);
                let id = (!self.counts_nothing(attr, &event.name)).then(|| feed.declare_event(&event)).transpose()?;
                let has_fields = attr.code.kind == TRACEPOINT && attr.has(field::RAW) && feed.wants().payloads;
                if let Some(id) = id.filter(|_| has_fields) {
                    match self.formats.get(&attr.code.config) {
                        Some(format) => feed.send(Record::Format(id, &event, format))?,
                        None => feed.note(NoteKind::Damaged.warning(format!(
                            "the description of {} is missing or damaged, so its fields are left out",
                            event.name
                        )))?,
                    }
                }
                self.declared.push(Declared {
                    event: id,
                    period: attr.fixed_period().unwrap_or(1),
                    factor,
                    throttled_with: if stops_groups || sampler.is_some() { group.clone() } else { index..index + 1 },
                    is_off_cpu: attr.is_bpf_output() && event.name == off_cpu::EVENT,
                });
            }
        }
        Ok(())
    }

    fn explain(&self, feed: &mut Feed<'_>) -> Result<()> {
        let sampling = || self.attrs.all.iter().filter(|attr| !attr.is_dummy() && !self.is_stat);
        if self.details.values().any(|details| details.timing.is_some()) {
            feed.note(NoteKind::Estimated.warning(
                "its events took turns on the PMU, so their samples miss part of the run; a tally gives the shares",
            ))?;
        }
        if sampling().any(|attr| !attr.has(field::TIME)) {
            feed.note(
                NoteKind::OddTimes
                    .info("its samples have no times, so it has totals but no timeline; record with `perf record -T`"),
            )?;
        }
        if sampling().any(|attr| {
            !attr.has(field::PERIOD | field::READ) && attr.fixed_period().is_none() && !attr.is_bpf_output()
        }) {
            feed.note(NoteKind::NotCounted.warning(
                "it was sampled by frequency without periods, so totals are unknown; record with `perf record -P`",
            ))?;
        }
        Ok(())
    }

    fn counts_nothing(&self, attr: &Attr, name: &str) -> bool {
        let pmu = self.pmus.get(&attr.code.kind).map_or(name, String::as_str);
        attr.is_dummy() || TRACE_PMUS.iter().any(|trace| pmu.starts_with(trace) || name.starts_with(trace))
    }

    fn event(&self, index: usize, leader: usize) -> (Event, Option<f64>) {
        let (attr, details) = (&self.attrs.all[index], self.details.get(&index).cloned().unwrap_or_default());
        let leading = &self.attrs.all[leader];
        let method = match attr {
            _ if self.is_stat => Method::Counted,
            _ if leading.has(field::READ) => Method::Read { spacing: leading.spacing() },
            attr if attr.is_bpf_output() => Method::Sampled { spacing: None },
            attr if attr.has(field::PERIOD) || attr.fixed_period().is_some() => {
                Method::Sampled { spacing: attr.spacing().or((!attr.is_software()).then_some(INTERRUPT_JITTER)) }
            }
            _ => Method::PeriodUnknown,
        };
        let mut event =
            Event::new(details.name.filter(|name| !name.is_empty()).unwrap_or_else(|| self.name_by_code(attr)), method);
        event.timing = details.timing;
        let is_raw = event.name.contains("event=") || event.name.contains("config=") || is_raw_code(&event.name);
        if is_raw && let Some(cpuid) = &self.about.cpuid {
            event.alias = vendor_name(cpuid, self.pmus.get(&attr.code.kind).map(String::as_str), &attr.code);
        }
        if matches!(method, Method::Read { .. }) {
            event.read_with = Some(leader as u32);
        }
        // Under `perf record -n` nothing reports the event, and its silence must not pass for a count of 0.
        let reporter = if matches!(method, Method::Read { .. }) { leading } else { attr };
        if !reporter.takes_samples() && event.name != off_cpu::EVENT {
            event.status_if_silent = Status::NotCounted;
        }
        // Periods are never scaled, so the unit is only that of `perf stat`.
        if !self.is_stat {
            event.unit = (attr.is_clock() || event.name == off_cpu::EVENT).then(|| "ns".into());
            return (event, None);
        }
        let scale = details.scale.unwrap_or(1.0);
        let power_of_ten = (0..=9u8).find(|&decimals| (scale * 10f64.powi(decimals.into()) - 1.0).abs() < 1e-9);
        (event.unit, event.decimals) = (details.unit, power_of_ten.unwrap_or(SCALED_DECIMALS));
        (event, power_of_ten.is_none().then(|| scale * 10f64.powi(SCALED_DECIMALS.into())))
    }

    fn name_by_code(&self, attr: &Attr) -> String {
        let Some(name) = self.names_by_code.get(&(attr.code.kind, attr.code.config)) else {
            return name_of_attr(&attr.code);
        };
        let modifier = match (attr.code.exclude_user, attr.code.exclude_kernel) {
            (false, true) => ":u",
            (true, false) => ":k",
            _ => "",
        };
        format!("{}{modifier}", name.trim_end_matches(modifier))
    }
}

/// Whether a name is perf's `r20c4` or `raw 0x20c4`, with or without a PMU and modifiers.
fn is_raw_code(name: &str) -> bool {
    let code = name.split('/').nth(1).unwrap_or(name).split(':').next().unwrap_or(name);
    let digits = code.strip_prefix("raw 0x").or(code.strip_prefix("r0x")).or(code.strip_prefix('r'));
    digits.is_some_and(|digits| u64::from_str_radix(digits, 16).is_ok())
}
