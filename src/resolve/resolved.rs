//! Samples that have their threads and stacks.

use super::{StackId, ThreadId};
use crate::record::{EventId, Mode, Nanos};

/// A sample's first selected count, with the thread and the code that it belongs to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ResolvedSample {
    /// 0 if the recording has no times.
    pub time: Nanos,
    pub amount: u64,
    pub stack: StackId,
    pub thread: ThreadId,
    /// [`ResolvedSample::NO_EVENT`] if the sample counts none.
    pub event: EventId,
    /// [`ResolvedSample::NO_CPU`] if it is unknown.
    pub cpu: u16,
    pub mode: Mode,
    /// Whether it adds one to its event's number of samples.
    pub is_sample: bool,
}

/// Millions of samples pass between threads, so they hold these in place of options and fit 32 bytes.
impl ResolvedSample {
    pub const NO_EVENT: EventId = EventId(u32::MAX);
    /// The event of the samples that stand for time off the CPU.
    pub const OFF_CPU: EventId = EventId(u32::MAX - 1);
    pub const NO_CPU: u16 = u16::MAX;

    pub fn cpu(&self) -> Option<u32> {
        (self.cpu != Self::NO_CPU).then_some(self.cpu.into())
    }
}

/// An event's position in a list that begins with the two made-up events of [`ResolvedSample`].
#[inline]
pub(crate) fn event_slot(event: EventId) -> u32 {
    event.0.wrapping_add(2)
}

/// A count that was read together with a sample's own.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Follower {
    pub event: EventId,
    pub amount: u64,
    pub is_sample: bool,
}

/// The selected samples of a block or of a lone record. What only some samples have is in lists of its own.
#[derive(Debug, Default)]
pub(crate) struct Resolved {
    pub samples: Vec<ResolvedSample>,
    /// The other selected counts of all samples' groups, and where each sample's end. The second list may end early.
    followers: Vec<Follower>,
    follower_ends: Vec<usize>,
    /// Fuchsia's address space of each sample. The list may end early.
    pub aspaces: Vec<Option<u64>>,
    /// The samples that have a tracepoint's fields: their positions in `samples`, and their rows in the block.
    pub with_payloads: Vec<(usize, usize)>,
}

impl Resolved {
    pub fn clear(&mut self) {
        self.samples.clear();
        self.followers.clear();
        self.follower_ends.clear();
        self.aspaces.clear();
        self.with_payloads.clear();
    }

    #[inline(always)]
    pub fn push(&mut self, sample: ResolvedSample, followers: &[Follower], aspace: Option<u64>) {
        if !followers.is_empty() {
            self.follower_ends.resize(self.samples.len(), self.followers.len());
            self.followers.extend(followers.iter().copied());
            self.follower_ends.push(self.followers.len());
        }
        if aspace.is_some() {
            self.aspaces.resize(self.samples.len(), None);
            self.aspaces.push(aspace);
        }
        self.samples.push(sample);
    }

    /// The followers of the sample at a position.
    #[inline]
    pub fn followers(&self, position: usize) -> &[Follower] {
        let Some(&end) = self.follower_ends.get(position) else { return &[] };
        &self.followers[position.checked_sub(1).map_or(0, |before| self.follower_ends[before])..end]
    }

    /// A sample's amount of each of these events. Only a damaged recording changes their order, or lacks one.
    #[inline]
    pub fn amounts_of(&self, position: usize, events: &[EventId]) -> impl Iterator<Item = u64> {
        let followers = self.followers(position);
        events.iter().enumerate().map(move |(column, &event)| {
            followers.iter().skip(column).find(|other| other.event == event).map_or(0, |found| found.amount)
        })
    }
}
