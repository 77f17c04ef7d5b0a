//! Decides which of a series' timestamps to believe.
//!
//! A time is accepted only once the next record has been seen. That way one
//! wild time in the future is set aside, and does not blank all that follows it.

use crate::record::Nanos;

/// Times are held signed, as viewers hold them, so that those too large for a viewer count as backwards.
const NONE: i64 = -1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    /// The record becomes the candidate, and the previous one is accepted at this time.
    Confirms(Nanos),
    /// The record becomes the candidate, where there was none.
    First,
    /// The record becomes the candidate, in place of one whose time this was and lay beyond it.
    Overrules(Nanos),
    /// The record's time is not believed.
    Rejects(Oddity),
}

/// What can be wrong with a timestamp.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Oddity {
    Backwards,
    Empty,
    Late,
}

#[derive(Debug)]
pub(super) struct Judge {
    accepted: i64,
    candidate: i64,
}

fn known(time: i64) -> Option<Nanos> {
    time.try_into().ok()
}

impl Judge {
    pub fn starting_at(start: Option<Nanos>) -> Self {
        Judge { accepted: start.and_then(|start| start.try_into().ok()).unwrap_or(NONE), candidate: NONE }
    }

    /// Accepts the candidate, if `time` is later.
    #[inline]
    pub fn confirm(&mut self, time: Nanos) -> Option<Verdict> {
        (time as i64 > self.candidate && self.candidate != NONE).then(|| {
            self.accepted = std::mem::replace(&mut self.candidate, time as i64);
            Verdict::Confirms(self.accepted as Nanos)
        })
    }

    pub fn next(&mut self, time: Nanos) -> Verdict {
        if let Some(verdict) = self.confirm(time) {
            return verdict;
        }
        let time = time as i64;
        if time < self.accepted.max(0) {
            return Verdict::Rejects(Oddity::Backwards);
        }
        if time == self.accepted || time == self.candidate {
            return Verdict::Rejects(Oddity::Empty);
        }
        known(std::mem::replace(&mut self.candidate, time)).map_or(Verdict::First, Verdict::Overrules)
    }

    /// The candidate's time, if the next in order would confirm it.
    pub fn candidate(&self) -> Option<Nanos> {
        known(self.candidate)
    }

    /// The newest time that has not been set aside.
    pub fn latest(&self) -> Option<Nanos> {
        known(self.candidate.max(self.accepted))
    }

    /// Accepts the candidate, which nothing follows.
    pub fn close(&mut self) -> Option<Nanos> {
        known(std::mem::replace(&mut self.candidate, NONE))
    }
}
