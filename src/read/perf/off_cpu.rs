//! The samples of `perf record --off-cpu`, which perf makes up from what a BPF program saw.
//!
//! A long wait is one sample at its end. Short waits are summed by thread and stack, and have no time.
//! Since perf 6.16 the real thread, period and stack are in the raw payload, and the usual fields are filler.

use super::attr::{Attr, field};
use super::sample;
use crate::Result;
use crate::read::feed::Feed;
use crate::read::fields::Fields;
use crate::record::{Count, EventId, Mode, Nanos, Origin, Record, Sample, Task};

/// The name that perf gives the event.
pub const EVENT: &str = "offcpu-time";
/// Sums get times from here up, so that perf sorts them last.
const FIRST_PLACEHOLDER: Nanos = u64::MAX << 32;

/// Sends one sample. Returns `None` if the sample is too short, and otherwise the sink's result.
pub fn send(attr: &Attr, event: EventId, body: Fields<'_>, feed: &mut Feed<'_>) -> Option<Result<()>> {
    let head = body.order.words(body.rest());
    let mut rest = attr.read.rest(body)?;
    let mut chain = sample::call_chain(attr, &mut rest)?;
    let (mut ids, mut waited) = (head.halves(attr.head.task), head.get(attr.head.period));
    if attr.has(field::RAW) {
        let _payload_size = rest.u32()?;
        ids = Some((rest.u32()?, rest.u32()?));
        waited = Some(rest.u64()?);
        let length = rest.u64()?;
        chain = rest.words(length)?;
    }
    let frames = chain.iter().map(|word| body.order.word(*word));
    let stack: Vec<u64> = frames.filter(|frame| (1..sample::FIRST_MARKER).contains(frame)).collect();
    let time = head.get(attr.head.time).filter(|&time| time < FIRST_PLACEHOLDER);
    // A waiting thread is on no CPU.
    let origin =
        Origin { time, task: ids.map(|(pid, tid)| Task { pid: pid as i32, tid: tid as i32 }), ..Origin::default() };
    let waited = waited?;
    let count = Count { since: time.map(|time| time.saturating_sub(waited)), ..Count::sample(event, waited) };
    let pc = stack.first().copied().unwrap_or(0);
    let stack = if feed.wants().stacks { &stack[..] } else { &[] };
    Some(feed.send(Record::Counts(
        &origin,
        &[count],
        Some(&Sample { pc, mode: Mode::User, stack, ..Sample::default() }),
    )))
}
