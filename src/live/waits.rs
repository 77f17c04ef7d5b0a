//! Opens the events that say where threads wait and who wakes them, as far as the user's privileges allow.

use super::kernel::Site;
use super::record_options::{Rate, RecordOptions};
use super::samplers::Samplers;
use super::sampling::Sampling;
use crate::Result;
use crate::record::NoteKind;

/// A thread blocks in the C library, which often has no frame pointers. They would then skip the very function that
/// waited. So many bytes of the stack hold that function and its nearest callers.
const DUMP_BYTES: u32 = 2048;

/// Adds to the switch records, which every user may have. `sites` are those of the measured threads.
pub(super) fn add_wait_events(samplers: &mut Samplers<'_>, sampling: &Sampling, sites: &[Site]) -> Result<()> {
    let mut with_stacks = sampling.clone();
    with_stacks.options = RecordOptions {
        call_graph: sampling.options.call_graph,
        rate: Some(Rate::Period(1)),
        ..RecordOptions::default()
    };
    let mut without_stacks = with_stacks.clone();
    without_stacks.options.call_graph = None;
    with_stacks.prefer_stack_dumps(samplers.kernel.architecture(), DUMP_BYTES);
    // Any process or interrupt may wake a measured thread, and the event fires where the waker runs.
    let everywhere: Vec<Site> = samplers.kernel.cpus("online")?.into_iter().map(Site::whole_cpu).collect();
    let mut add = |sampling: &Sampling, name: &str, sites: &[Site]| {
        let is_there = samplers.events.iter().any(|event| event.name == name);
        is_there || samplers.add(sampling, &[name], sites).is_ok()
    };
    let missing = if add(&with_stacks, "sched:sched_switch", sites) {
        if ["sched:sched_waking", "sched:sched_wakeup_new"].iter().all(|name| add(&without_stacks, name, &everywhere)) {
            return Ok(());
        }
        add(&without_stacks, "sched:sched_waking", sites);
        "the wake-ups by other processes and by interrupts"
    } else if sampling.may_sample_kernel && add(&with_stacks, "context-switches", sites) {
        "who woke a thread, and how long it then waited for a CPU"
    } else {
        "a waiting thread's stack, who woke it, and how long it then waited for a CPU"
    };
    samplers.notes.push(
        NoteKind::LeftOut
            .info(format!("the scheduler cannot be traced in full, so waits lack {missing}; run as root for those")),
    );
    Ok(())
}
