//! What a sample's addresses mean, and a fingerprint that stands for them there.

use std::hash::BuildHasher;

use super::{Symbolizer, View};
use crate::record::{Mode, Sample};

const FINGERPRINT: foldhash::quality::FixedState = foldhash::quality::FixedState::with_seed(1);

/// One process as it is mapped now, and a privilege level.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Scope {
    pub(super) view: View,
    /// The same for equal layouts and levels, and else unrelated.
    salt: u64,
    epoch: u64,
}

impl Scope {
    #[inline(never)]
    pub(super) fn new(symbolizer: &Symbolizer, pid: Option<i32>, mode: Mode) -> Self {
        let view = symbolizer.view(pid);
        Scope { view, salt: FINGERPRINT.hash_one((view.layout, mode)), epoch: symbolizer.epoch }
    }

    /// Brings it up to date. Every call on one scope must pass the same process and mode.
    #[inline(always)]
    pub(crate) fn refresh(&mut self, symbolizer: &Symbolizer, pid: Option<i32>, mode: Mode) {
        if self.epoch != symbolizer.epoch {
            *self = Scope::new(symbolizer, pid, mode);
        }
    }

    /// Two stacks share a fingerprint once in 2^64 pairs, and a lookup compares only one pair.
    #[inline(always)]
    pub(super) fn fingerprint(&self, sample: &Sample<'_>) -> u64 {
        let callers =
            if sample.stack.is_empty() { 0 } else { FINGERPRINT.hash_one((sample.kernel_frames, sample.stack)) };
        self.salt ^ sample.pc ^ callers
    }
}
