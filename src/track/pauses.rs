//! The stretches in which a counter stood still, because its thread was off the CPU or the kernel throttled it.

use std::cmp::Reverse;
use std::ops::Range;

use crate::record::Nanos;

/// A rare event on a thread that switches often would otherwise collect pauses without bound.
const MAX_PAUSES: usize = 512;

#[derive(Debug, Clone, Default)]
pub(super) struct Pauses {
    /// In order of time.
    ended: Vec<Range<Nanos>>,
    /// The start of the pause that is going on.
    since: Option<Nanos>,
}

impl Pauses {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ended.is_empty()
    }

    /// Whether a few more pauses would make it forget the shortest ones.
    pub fn is_crowded(&self) -> bool {
        self.ended.len() >= MAX_PAUSES / 2
    }

    /// Takes a context switch, and returns whether the thread resumed without having been seen to stop.
    /// Only the part of a pause after `latest` is kept, and nothing if `latest` is unknown.
    pub fn switch(&mut self, time: Nanos, on_cpu: bool, latest: Option<Nanos>) -> bool {
        match std::mem::replace(&mut self.since, (!on_cpu).then_some(time)) {
            Some(since) if on_cpu => self.add(since..time, latest),
            since => return on_cpu && since.is_none(),
        }
        false
    }

    /// A thread is still sampled for a moment after its switch is recorded, so its pause begins after that sample.
    #[inline]
    pub fn sampled_at(&mut self, time: Nanos) {
        if let Some(since) = &mut self.since {
            *since = time.max(*since);
        }
    }

    /// Adds the part of `span` after `latest`.
    pub fn add(&mut self, span: Range<Nanos>, latest: Option<Nanos>) {
        let Some(latest) = latest else { return };
        let start = span.start.max(latest).max(self.ended.last().map_or(0, |pause| pause.end));
        if start >= span.end {
            return;
        }
        if self.ended.len() == MAX_PAUSES {
            self.ended.sort_unstable_by_key(|pause| (Reverse(pause.end - pause.start), pause.start));
            self.ended.truncate(MAX_PAUSES / 2);
            self.ended.sort_unstable_by_key(|pause| pause.start);
        }
        self.ended.push(start..span.end);
    }

    #[inline]
    pub fn retain(&mut self, keeps: impl FnMut(&Range<Nanos>) -> bool) {
        self.ended.retain(keeps);
    }

    /// The parts of `span` between the pauses, in order.
    pub fn running_parts(&self, span: Range<Nanos>) -> impl Iterator<Item = Range<Nanos>> {
        let mut start = span.start;
        let parts = self.ended.iter().cloned().chain(std::iter::once(span.end..span.end)).map(move |pause| {
            let part = start..pause.start.min(span.end);
            start = start.max(pause.end);
            part
        });
        parts.filter(|part| !part.is_empty())
    }

    /// How long the counter ran within `span`.
    #[inline]
    pub fn running_time(&self, span: &Range<Nanos>) -> Nanos {
        let paused = |pause: &Range<Nanos>| pause.end.min(span.end).saturating_sub(pause.start.max(span.start));
        span.end - span.start - self.ended.iter().map(paused).sum::<Nanos>()
    }
}
