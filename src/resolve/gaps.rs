//! Counts the stacks that lack callers, and says how to record whole ones.

use super::unwind::Cut;
use crate::record::{Note, NoteKind};

/// Fewer call chains than this say little about how a program was built.
const ENOUGH_CHAINS: u64 = 20;

impl Cut {
    const ALL: [Cut; 4] = [Cut::SmallDump, Cut::MissingFile, Cut::NoTable, Cut::Architecture];

    /// The name of the frame that stands for the missing callers.
    pub(super) fn frame_name(self) -> &'static str {
        match self {
            Cut::SmallDump => "[stack cut: dump too small]",
            Cut::MissingFile => "[stack cut: missing file]",
            Cut::NoTable => "[stack cut: no unwind table]",
            Cut::Architecture => "[stack cut: unknown architecture]",
        }
    }

    fn cause_and_remedy(self) -> String {
        match self {
            Cut::SmallDump => {
                "at the end of the stack dump (`perf record --call-graph dwarf,65528` records the largest)".into()
            }
            Cut::MissingFile => format!("in a file that is not here ({} names a copy)", crate::setting("symfs")),
            Cut::NoTable => "in code without an unwind table (compile with `-fasynchronous-unwind-tables`)".into(),
            Cut::Architecture => {
                "because only x86-64 and arm64 programs are unwound (use `perf record --call-graph fp`)".into()
            }
        }
    }
}

/// What the kernel's walk of a thread's frame pointers found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Chain {
    /// There was no such walk.
    Absent,
    WithCaller,
    /// No caller, or one that is not code.
    Broken,
}

#[derive(Default)]
pub(super) struct StackGaps {
    dumps: u64,
    /// By [`Cut`].
    cuts: [u64; Cut::ALL.len()],
    /// By [`Chain`].
    chains: [u64; 3],
}

impl StackGaps {
    pub fn add_dump(&mut self, cut: Option<Cut>) {
        self.dumps += 1;
        cut.into_iter().for_each(|cut| self.cuts[cut as usize] += 1);
    }

    #[inline]
    pub fn add_chain(&mut self, chain: Chain) {
        self.chains[chain as usize] += 1;
    }

    /// Stack dumps cannot be unwound unless the caller `reads_files`, and then their cuts are no news.
    pub fn notes(&self, reads_files: bool) -> Vec<Note> {
        let share = |part: u64, whole: u64| format!("{:.1}%", (100.0 * part as f64 / whole as f64).max(0.1));
        let causes = Cut::ALL.into_iter().zip(self.cuts).filter(|(_, number)| *number > 0);
        let causes: Vec<_> =
            causes.map(|(cut, number)| share(number, self.dumps) + " " + &cut.cause_and_remedy()).collect();
        let mut notes = Vec::new();
        let cut: u64 = self.cuts.iter().sum();
        // The loader and `clone` cut a few stacks of nearly every recording.
        if reads_files && cut * 100 > self.dumps {
            let all = if causes.len() > 1 { share(cut, self.dumps) + " of the" } else { "some".into() };
            notes.push(NoteKind::MissingCallers.info(format!("{all} stacks are cut short: {}", causes.join(", "))));
        }
        let [_, with_caller, broken] = self.chains;
        if broken > with_caller && broken >= ENOUGH_CHAINS {
            notes.push(NoteKind::MissingCallers.info(format!(
                "{} of the user stacks have no caller, because frame pointers are missing; \
                 use `perf record --call-graph dwarf`, or compile with `-fno-omit-frame-pointer`",
                share(broken, broken + with_caller)
            )));
        }
        notes
    }
}
