//! Declares the event behind each id: its name, its kind, and the period of its samples.

use super::names::{self, ARM64, ListedEvent};
use super::side_files::Spec;
use super::survey::{IdUse, Survey};
use crate::read::feed::Feed;
use crate::read::{IdRevision, Period};
use crate::record::{Event, EventId, EventKind, GroupId, Method, NoteKind, Split};
use crate::{Error, Result, setting};

/// In tally mode a tick means that the counter wrapped. Intel's have 48 bits; the buffers do not say.
const COUNTER_WRAP: u64 = 1 << 48;

#[derive(Debug, Clone, Copy)]
pub struct Declared {
    pub event: EventId,
    pub kind: EventKind,
    /// How many occurrences a TICK or PC record stands for, if that is known.
    pub period: Option<u64>,
    pub takes_samples: bool,
    /// Set for events of the whole package.
    pub group: Option<GroupId>,
    /// Whether each TICK or PC is just one sample on its CPU.
    pub fits_block: bool,
}

pub struct Declarations<'a> {
    survey: &'a Survey,
    revision: IdRevision,
    spec: Option<&'a Spec>,
    periods: &'a [Period],
    package: Option<GroupId>,
    /// A recording has at most a few dozen events, so a search beats hashing.
    ids: Vec<u16>,
    declared: Vec<Declared>,
}

impl<'a> Declarations<'a> {
    /// Declares the events that the survey saw.
    pub fn new(
        survey: &'a Survey,
        revision: IdRevision,
        spec: Option<&'a Spec>,
        periods: &'a [Period],
        feed: &mut Feed<'_>,
    ) -> Result<Self> {
        let mut declarations =
            Declarations { survey, revision, spec, periods, package: None, ids: Vec::new(), declared: Vec::new() };
        let names: Vec<String> = survey.ids.keys().map(|&id| declarations.name(id)).collect();
        if let Some(name) = periods
            .iter()
            .filter_map(|period| period.event.as_ref())
            .find(|name| !names.iter().any(|own| own.eq_ignore_ascii_case(name)))
        {
            return Err(Error::Usage(format!(
                "{} names {name}, but its events are {}",
                setting("periods"),
                names.join(", ")
            )));
        }
        for (&id, &seen) in &survey.ids {
            declarations.declare(id, seen, feed)?;
        }
        Ok(declarations)
    }

    /// The event of `id`. An id that the survey missed is declared as `seen` describes it.
    #[inline]
    pub fn of(&mut self, id: u16, seen: impl FnOnce(&mut IdUse), feed: &mut Feed<'_>) -> Result<Declared> {
        if let Some(&declared) = self.declared(id) {
            return Ok(declared);
        }
        let mut id_use = IdUse::default();
        seen(&mut id_use);
        self.declare(id, id_use, feed)
    }

    #[inline(always)]
    pub fn declared(&self, id: u16) -> Option<&Declared> {
        self.declared.get(self.ids.iter().position(|&own| own == id)?)
    }

    fn known(&self, id: u16) -> Option<ListedEvent> {
        names::look_up(self.survey.arch, self.revision, id)
    }

    fn name(&self, id: u16) -> String {
        let Some(known) = self.known(id) else { return format!("event_{id:#06x}") };
        // The fixed counters share their names with three programmable events.
        let has_twin = known.group != "fixed"
            && self
                .survey
                .ids
                .keys()
                .any(|&other| other != id && self.known(other).is_some_and(|other| other.name == known.name));
        if has_twin { format!("{}/{}/", known.group, known.name) } else { known.name.into() }
    }

    #[cold]
    fn declare(&mut self, id: u16, seen: IdUse, feed: &mut Feed<'_>) -> Result<Declared> {
        // Fuchsia records at most 32.
        if self.ids.len() == 256 {
            return Err(Error::Unusable("it has more than 256 events, so it is corrupt".into()));
        }
        let (known, name) = (self.known(id), self.name(id));
        let in_spec = self.spec.zip(known).and_then(|(spec, known)| Some((spec, known.position_in(spec)?)));
        let named = self
            .periods
            .iter()
            .rev()
            .find(|period| period.event.as_ref().is_some_and(|event| event.eq_ignore_ascii_case(&name)));
        let given = named
            .or(self.periods.iter().rev().find(|period| period.event.is_none() && seen.is_sampled))
            .map(|period| period.occurrences);
        let mut period = given.or(in_spec.map(|(spec, index)| spec.period(index)).filter(|&period| period > 0));
        let is_tally = in_spec.is_some_and(|(spec, _)| (0..spec.events.len()).all(|index| spec.period(index) == 0));
        let method = match period {
            Some(_) => Method::Sampled { spacing: None },
            None if seen.is_sampled && is_tally => {
                feed.note(
                    NoteKind::Assumed
                        .warning(format!("the counter of {name} wrapped; each wrap is taken as 2^48 occurrences")),
                )?;
                period = Some(COUNTER_WRAP);
                Method::Counted
            }
            None if seen.is_sampled => {
                feed.note(NoteKind::NotCounted.info(format!(
                    "the buffers do not say the period of {name}, so it shows in samples and has no total; give {} or {}", setting("periods"), setting("spec")
                )))?;
                Method::PeriodUnknown
            }
            None => Method::Counted,
        };
        if known.is_none() {
            feed.note(
                NoteKind::Assumed
                    .warning(format!("event id {id:#06x} is not in Fuchsia's table, and is called {name}")),
            )?;
        }
        let mut event = Event::new(name, method);
        // Fuchsia's table swaps the codes of these two events.
        event.alias = match &event.name[..] {
            "l1d_cache" if self.survey.arch == ARM64 => Some("l1d_cache_refill".into()),
            "l1d_cache_refill" if self.survey.arch == ARM64 => Some("l1d_cache".into()),
            _ => None,
        };
        event.kind = known.map_or(if seen.is_value { EventKind::Value } else { EventKind::Count }, |known| known.kind);
        event.unit = known.and_then(|known| known.unit).map(String::from);
        let is_only_sampler = self.survey.ids.iter().all(|(&other, seen)| other == id || !seen.is_sampled);
        if is_only_sampler || in_spec.is_some_and(|(spec, index)| spec.timebase() == Some(index)) {
            event.read_with = Some(0);
        }
        if method == Method::Counted && !seen.is_follower && !is_only_sampler {
            // It is read only when counting stops, and not at the timebase's samples.
            event.read_with = Some(1);
        }
        let is_package_wide = self.revision.group_of(id) == Some("misc");
        if let Some((spec, index)) = in_spec.filter(|_| !is_package_wide) {
            event.modifiers = spec.events[index].modifier().map(String::from);
        }
        if is_package_wide && self.package.is_none() {
            self.package = Some(feed.declare_group(Split::Package, "")?);
        }
        let group = self.package.filter(|_| is_package_wide);
        let declared = Declared {
            event: feed.declare_event(&event)?,
            kind: event.kind,
            period,
            takes_samples: method.is_sampled(),
            group,
            // A sample with id 0 counts no event, even where a branch record has had that id declared.
            fits_block: method.is_sampled() && event.kind == EventKind::Count && group.is_none() && id != 0,
        };
        self.ids.push(id);
        self.declared.push(declared);
        Ok(declared)
    }
}
