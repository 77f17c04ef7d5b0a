//! Decides which of a series' timestamps to believe.
//!
//! A time is accepted only once the next record has been seen. That way one
//! wild time in the future is set aside, and does not blank all that follows it.

use crate::record::Nanos;

/// Viewers hold times as signed numbers.
const LATEST_TIME: Nanos = i64::MAX as Nanos;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    /// The record becomes the candidate. The previous candidate, if any, is accepted at this time.
    InOrder(Option<Nanos>),
    /// The record becomes the candidate, in place of one whose time this was and lay beyond it.
    Overrules(Nanos),
    Backwards,
    Empty,
}

#[derive(Debug, Default)]
pub(super) struct Judge {
    accepted: Option<Nanos>,
    candidate: Option<Nanos>,
}

impl Judge {
    pub fn starting_at(start: Option<Nanos>) -> Self {
        Judge { accepted: start, candidate: None }
    }

    #[inline]
    pub fn next(&mut self, time: Nanos) -> Verdict {
        if time > LATEST_TIME || Some(time) < self.accepted {
            return Verdict::Backwards;
        }
        if Some(time) == self.accepted || Some(time) == self.candidate {
            return Verdict::Empty;
        }
        match self.candidate.replace(time) {
            Some(wild) if wild > time => Verdict::Overrules(wild),
            Some(candidate) => {
                self.accepted = Some(candidate);
                Verdict::InOrder(Some(candidate))
            }
            None => Verdict::InOrder(None),
        }
    }

    /// The newest time that has not been set aside.
    pub fn latest(&self) -> Option<Nanos> {
        self.candidate.or(self.accepted)
    }

    /// Accepts the candidate, which nothing follows, and forgets all times.
    pub fn close(&mut self) -> Option<Nanos> {
        std::mem::take(self).candidate
    }
}
