//! Turns perf's records, already in time order, into ours.

use super::attr::field;
use super::catalog::Catalog;
use super::coverage::Coverage;
use super::gaps::Gaps;
use super::intake::{Entry, too_short};
use super::kind;
use super::off_cpu;
use super::rows::Rows;
use super::sample;
use super::stat::StatRounds;
use crate::order::Batch;
use crate::read::feed::Feed;
use crate::read::fields::{Fields, Order};
use crate::record::{Inode, Mapping, Mode, Nanos, NoteKind, Origin, Record, Run, Task, Wants};
use crate::{Error, Result};

/// Bit 13 of `misc` means one of these, by the record's type.
const MAPS_DATA: u16 = 1 << 13;
const COMM_IS_EXEC: u16 = 1 << 13;
const SWITCHES_OUT: u16 = 1 << 13;
/// Bit 14 means one of these.
const IS_PREEMPTED: u16 = 1 << 14;
const MMAP_HAS_BUILD_ID: u16 = 1 << 14;
/// Samples that a BPF filter rejected on purpose.
const LOST_BY_FILTER: u16 = 1 << 15;

pub struct Decoder {
    catalog: Catalog,
    order: Order,
    rows: Rows,
    gaps: Gaps,
    stat: StatRounds,
    coverage: Coverage,
    warned_of_children: bool,
    /// The first record that was too short.
    pub damage: Option<Error>,
}

impl Decoder {
    pub fn new(catalog: Catalog, order: Order, wants: Wants) -> Self {
        Decoder {
            catalog,
            order,
            rows: Rows::new(wants),
            gaps: Gaps::default(),
            stat: StatRounds::default(),
            coverage: Coverage::default(),
            warned_of_children: false,
            damage: None,
        }
    }

    pub fn decode(&mut self, batch: &Batch, feed: &mut Feed<'_>) -> Result<()> {
        let mut next = 0;
        while let Some(entry) = batch.records(next..next + 1).next().and_then(Entry::parse) {
            if entry.kind == kind::SAMPLE {
                self.catalog.announce(feed)?;
            }
            let is_off_cpu = || self.catalog.declared.get(entry.attr).is_some_and(|declared| declared.is_off_cpu);
            next += if entry.kind == kind::SAMPLE && !is_off_cpu() {
                self.rows.send(self.order, batch, next, &self.catalog, feed)?
            } else {
                self.other(&entry, feed).map(|()| 1)?
            };
        }
        Ok(())
    }

    fn other(&mut self, entry: &Entry<'_>, feed: &mut Feed<'_>) -> Result<()> {
        let body = self.order.fields(entry.body);
        let decoded = if kind::is_description(entry.kind) {
            self.catalog.learn(entry.kind, entry.misc, body).map(Ok)
        } else {
            self.catalog.announce(feed)?;
            self.side_band(entry, body, feed)
        };
        decoded.unwrap_or_else(|| {
            // The records around it were framed correctly, so they still stand.
            self.damage.get_or_insert_with(|| too_short(entry.kind, entry.offset));
            Ok(())
        })
    }

    /// Ends the run. Unless `was_read_to_end`, the caller has a better reason to give for what is missing.
    pub fn finish(mut self, was_read_to_end: bool, feed: &mut Feed<'_>) -> Result<()> {
        self.catalog.announce(feed)?;
        if self.gaps.has_lost_records() || !was_read_to_end {
            // The command's exit may be among the records that are missing.
            self.coverage.excuse_exit();
        }
        self.coverage.shortfall(&self.catalog).map_or(Ok(()), |note| feed.note(note))?;
        self.gaps.finish(&self.catalog, feed)?;
        feed.send(Record::RunEnd(&Run {
            partial: self.coverage.is_partial(&self.catalog),
            command: self.catalog.command,
            exit_status: self.catalog.exit_status,
            elapsed: self.stat.elapsed,
            ..Run::default()
        }))
    }

    pub fn has_events(&self) -> bool {
        !self.catalog.attrs.all.is_empty()
    }

    /// Returns `None` if the record is too short, and otherwise the sink's result.
    fn side_band(&mut self, entry: &Entry<'_>, mut body: Fields<'_>, feed: &mut Feed<'_>) -> Option<Result<()>> {
        let trailed = self.catalog.attrs.all.get(entry.attr).and_then(|attr| attr.split_trailer(body));
        let mut origin = trailed.map_or(Origin::default(), |(_, origin)| origin);
        let task = |body: &mut Fields<'_>| Some(Task { pid: body.i32()?, tid: body.i32()? });
        Some(match entry.kind {
            kind::MMAP | kind::MMAP2 => return self.mapping(entry, origin.time, body, feed),
            kind::SAMPLE => {
                let event = self.catalog.declared[entry.attr].event?;
                return off_cpu::send(&self.catalog.attrs.all[entry.attr], event, body, feed);
            }
            kind::KSYMBOL => {
                let (start, length, _kind, is_removed) =
                    (body.u64()?, body.u32()?.into(), body.u16()?, body.u16()? & 1 == 1);
                let path = &format!("[{}]", body.c_string());
                let mapping = Mapping {
                    start,
                    length,
                    path,
                    path_bytes: path.as_bytes(),
                    executable: true,
                    ..Mapping::default()
                };
                if is_removed { Ok(()) } else { feed.send(Record::Mapping(&mapping)) }
            }
            kind::COMM => {
                let (task, name) = (task(&mut body)?, &body.c_string());
                self.coverage.thread_named(task, name);
                feed.send(Record::Thread { task, name, exec: entry.misc & COMM_IS_EXEC != 0, time: origin.time })
            }
            kind::FORK | kind::EXIT => {
                let (pid, parent_pid, tid, parent_tid) = (body.i32()?, body.i32()?, body.i32()?, body.i32()?);
                let (child, parent) = (Task { pid, tid }, Task { pid: parent_pid, tid: parent_tid });
                if entry.kind == kind::EXIT {
                    self.coverage.thread_exited(child);
                    feed.send(Record::Exit { task: child, parent, time: origin.time })
                } else {
                    self.fork(parent, child, origin.time, feed)
                }
            }
            kind::SWITCH | kind::SWITCH_CPU_WIDE => feed.send(Record::Switch {
                origin: &origin,
                on_cpu: entry.misc & SWITCHES_OUT == 0,
                preempted: entry.misc & IS_PREEMPTED != 0,
                cpu_wide: entry.kind == kind::SWITCH_CPU_WIDE,
            }),
            kind::LOST => self.gaps.lost(&origin, body.at(8)?.u64()?, feed),
            kind::LOST_SAMPLES if entry.misc & LOST_BY_FILTER == 0 => {
                self.gaps.lost_samples(&origin, body.u64()?, feed)
            }
            kind::THROTTLE | kind::UNTHROTTLE => {
                let (time, id, stream) = (body.u64()?, body.u64()?, body.u64()?);
                origin.time = origin.time.or(Some(time));
                match self.catalog.attrs.with_id(id).map(|index| self.catalog.declared[index].throttled_with.clone()) {
                    Some(group) if entry.kind == kind::THROTTLE => {
                        let events = self.catalog.declared[group].iter().filter_map(|member| member.event);
                        self.gaps.throttle(stream, origin, events.collect(), feed)
                    }
                    _ => self.gaps.unthrottle(stream, &origin, feed),
                }
            }
            kind::STAT => Ok(self.stat.reading(body, &self.catalog)?),
            kind::STAT_ROUND => self.stat.end_round(body.u64()?, body.u64()?, feed),
            _ => Ok(()),
        })
    }

    fn fork(&mut self, parent: Task, child: Task, time: Option<Nanos>, feed: &mut Feed<'_>) -> Result<()> {
        let misses_children = || {
            self.catalog.attrs.all.iter().any(|attr| attr.has(field::READ) && !attr.inherit)
                && !self.catalog.is_cpu_wide()
        };
        if time.is_some() && !self.warned_of_children && misses_children() {
            self.warned_of_children = true;
            feed.note(NoteKind::PartlyMeasured.warning(
                "the command started threads or processes that were not counted, because this perf turns inheritance off for `:S`; use -a, or a perf newer than 6.12",
            ))?;
        }
        feed.send(Record::Fork { parent, child, time })
    }

    fn mapping(
        &self,
        entry: &Entry<'_>,
        time: Option<Nanos>,
        mut body: Fields<'_>,
        feed: &mut Feed<'_>,
    ) -> Option<Result<()>> {
        let (pid, _tid, start, length, file_offset) = (body.i32()?, body.i32()?, body.u64()?, body.u64()?, body.u64()?);
        let at_file = body;
        let file = if entry.kind == kind::MMAP2 { body.bytes(32)? } else { &[] };
        let path_bytes = body.c_bytes();
        let path = &String::from_utf8_lossy(path_bytes);
        let pid = match sample::mode(entry.misc) {
            Mode::Kernel => None,
            Mode::GuestKernel | Mode::GuestUser => return Some(Ok(())),
            _ => Some(pid),
        };
        let listed = || {
            self.catalog.build_ids.get(if path.starts_with("[kernel.kallsyms]") { "[kernel.kallsyms]" } else { path })
        };
        let build_id = match file {
            [size, _, _, _, id @ ..] if entry.misc & MMAP_HAS_BUILD_ID != 0 => &id[..usize::from(*size).min(20)],
            _ => listed().map_or(&[][..], Vec::as_slice),
        };
        // After the device's two numbers, unless a build id takes their place.
        let inode =
            (!file.is_empty() && entry.misc & MMAP_HAS_BUILD_ID == 0).then_some(at_file).and_then(|mut file| {
                file.u64()?;
                Some(Inode { number: file.u64().filter(|&number| number != 0)?, generation: file.u64()? })
            });
        let mapping = Mapping {
            pid,
            start,
            length,
            file_offset,
            path,
            path_bytes,
            build_id,
            executable: entry.misc & MAPS_DATA == 0,
            inode,
            time: time.filter(|&time| time != 0),
        };
        Some(feed.send(Record::Mapping(&mapping)))
    }
}
