//! What threads did, held until the recording ends.
//!
//! Leaving out some of a thread's runs would show it as waiting when it ran. So either all runs are drawn, or none is,
//! and then the longest waits become slices on the threads' tracks.

use std::cmp::Reverse;
use std::sync::Arc;

use indexmap::IndexMap;

use crate::buffers::GOLDEN_RATIO;
use crate::convert::write::ThreadSlice;
use crate::resolve::{Activity, ThreadId, WaitState};

/// Perfetto loads so many runs and waits, or so many slices, in about a tenth of a second.
const MOST_ACTIVITIES: usize = 100_000;
const TARGET_SLICES: usize = 20_000;
const LEAST_OF_NAME: usize = 50;

/// The longest slices of each name. Instants are kept evenly.
#[derive(Default)]
pub(in crate::convert) struct HeldSlices {
    /// Each slice with a number that breaks ties.
    by_name: IndexMap<Arc<str>, Vec<(u64, ThreadSlice)>>,
    pub seen: u64,
    held: usize,
}

impl HeldSlices {
    pub fn add(&mut self, slice: ThreadSlice) {
        self.seen += 1;
        self.held += 1;
        self.by_name.entry(slice.name.clone()).or_default().push((self.seen.wrapping_mul(GOLDEN_RATIO), slice));
        if self.held > 2 * TARGET_SLICES.max(LEAST_OF_NAME * self.by_name.len()) {
            self.thin();
        }
    }

    fn thin(&mut self) {
        let part = (TARGET_SLICES / self.by_name.len()).max(LEAST_OF_NAME);
        for slices in self.by_name.values_mut().filter(|slices| slices.len() > part) {
            slices.select_nth_unstable_by_key(part, |(tie, slice)| (Reverse(slice.span.end - slice.span.start), *tie));
            slices.truncate(part);
        }
        self.held = self.by_name.values().map(Vec::len).sum();
    }

    /// Those that stay, with each span before those that lie within it.
    pub fn kept(mut self) -> Vec<ThreadSlice> {
        // After one thinning, later slices would be denser than earlier ones without another.
        if self.seen > TARGET_SLICES as u64 {
            self.thin();
        }
        let mut slices: Vec<_> = self.by_name.into_values().flatten().map(|(_, slice)| slice).collect();
        slices.sort_by_key(|slice| (slice.span.start, Reverse(slice.span.end)));
        slices
    }
}

#[derive(Default)]
pub(in crate::convert) struct HeldActivities {
    /// All of them, until they are too many.
    all: Vec<Activity>,
    are_too_many: bool,
    waits: HeldSlices,
    /// What the slices of each [`WaitState`] are called.
    names: Option<[Arc<str>; 3]>,
}

impl HeldActivities {
    pub fn add(&mut self, activity: Activity) {
        if let Activity::Waited(wait) = &activity
            && let Some(state) = wait.state
        {
            let [runnable, sleeping, io] =
                self.names.get_or_insert_with(|| ["runnable", "sleeping", "in I/O"].map(Arc::from));
            let name = match state {
                WaitState::Runnable => runnable,
                WaitState::Sleeping => sleeping,
                WaitState::Io => io,
            };
            self.waits.add(ThreadSlice {
                thread: wait.thread,
                span: wait.span.clone(),
                name: name.clone(),
                arguments: Vec::new(),
            });
        }
        self.are_too_many |= self.all.len() == MOST_ACTIVITIES;
        if self.are_too_many { self.all = Vec::new() } else { self.all.push(activity) }
    }

    /// The threads that ran, as far as they are still known.
    pub fn threads(&self) -> impl Iterator<Item = ThreadId> {
        let waits = self.waits.by_name.values().flatten().map(|(_, slice)| slice.thread);
        waits.chain(
            self.all
                .iter()
                .filter_map(|activity| if let Activity::Ran(run) = activity { Some(run.thread) } else { None }),
        )
    }

    /// All activities if they are few enough, and else the waits.
    pub fn kept(self) -> Result<Vec<Activity>, HeldSlices> {
        if self.are_too_many { Err(self.waits) } else { Ok(self.all) }
    }
}
