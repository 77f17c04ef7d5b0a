//! Loss and throttling, each counted once.

use std::collections::BTreeMap;

use super::catalog::Catalog;
use crate::Result;
use crate::read::feed::Feed;
use crate::record::{EventId, Gap, Origin, Record};

#[derive(Debug, Default)]
pub struct Gaps {
    /// The sum of the LOST records.
    overflowed: u64,
    /// The total that perf reports at its exit. It repeats the LOST records, and adds the drops after the last of them.
    overflowed_at_exit: u64,
    /// The events that are throttled now, by the stream id of the counter that caused it.
    throttled: BTreeMap<u64, (Origin, Vec<EventId>)>,
}

impl Gaps {
    pub fn lost(&mut self, origin: &Origin, records: u64, feed: &mut Feed<'_>) -> Result<()> {
        self.overflowed = self.overflowed.saturating_add(records);
        feed.send(Record::Gap(origin, Gap::Overflow(records)))
    }

    pub fn lost_samples(&mut self, origin: &Origin, samples: u64, feed: &mut Feed<'_>) -> Result<()> {
        if origin.time.is_some() {
            return feed.send(Record::Gap(origin, Gap::Dropped(samples)));
        }
        self.overflowed_at_exit = self.overflowed_at_exit.saturating_add(samples);
        Ok(())
    }

    pub fn throttle(&mut self, stream: u64, origin: Origin, events: Vec<EventId>, feed: &mut Feed<'_>) -> Result<()> {
        let unpaired = self.throttled.insert(stream, (origin, events));
        unpaired.map_or(Ok(()), |unpaired| send_throttle(&unpaired, &unpaired.0, feed))
    }

    pub fn unthrottle(&mut self, stream: u64, origin: &Origin, feed: &mut Feed<'_>) -> Result<()> {
        self.throttled.remove(&stream).map_or(Ok(()), |throttled| send_throttle(&throttled, origin, feed))
    }

    pub fn has_lost_records(&self) -> bool {
        self.overflowed > 0 || self.overflowed_at_exit > 0
    }

    pub fn finish(self, catalog: &Catalog, feed: &mut Feed<'_>) -> Result<()> {
        for unpaired in self.throttled.values() {
            send_throttle(unpaired, &unpaired.0, feed)?;
        }
        let by_kernel = self.overflowed_at_exit.max(catalog.lost_by_kernel).saturating_sub(self.overflowed);
        match by_kernel.saturating_add(catalog.lost_by_recorder) {
            0 => Ok(()),
            untold => feed.send(Record::Gap(&Origin::default(), Gap::Dropped(untold))),
        }
    }
}

/// The gap belongs to the thread that was stopped, whichever runs when it ends.
fn send_throttle((start, events): &(Origin, Vec<EventId>), end: &Origin, feed: &mut Feed<'_>) -> Result<()> {
    let (origin, since) = (Origin { time: end.time, ..*start }, start.time.unwrap_or(0));
    events.iter().try_for_each(|&event| feed.send(Record::Gap(&origin, Gap::Throttle { event, since })))
}
