//! The call stacks that samples refer to by id.

use std::ops::Range;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::symbols::{Definition, StackId};

/// Bytes of frames with their names, and of stacks. The interner that feeds it holds about as much again.
const FRAME_BUDGET: usize = 6 << 20;
const STACK_BUDGET: usize = 8 << 20;
/// Writers keep a flag for each stack since the store was cleared.
const MAX_STACKS: usize = 1 << 21;

/// Positions in these tables, plus [`StackStore::first_id`], are unique within a trace.
#[derive(Debug, Default)]
pub(crate) struct StackStore {
    pub(super) modules: Vec<(String, Vec<u8>)>,
    pub(super) names: IndexSet<Box<str>, FxBuildHasher>,
    pub(super) frames: Vec<Frame>,
    stacks: Vec<Range<u32>>,
    stack_frames: Vec<u32>,
    /// How many stacks came before those in `stacks`.
    forgotten_stacks: usize,
    name_bytes: usize,
    pub(super) first_id: u64,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Frame {
    pub module: u32,
    pub name: u32,
    pub offset: u64,
}

impl StackStore {
    /// Takes a definition from an interner that was new when this store was last cleared.
    pub fn define(&mut self, definition: Definition<'_>) {
        match definition {
            Definition::Module { path, build_id, .. } => self.modules.push((path.into(), build_id.into())),
            Definition::Frame { module, offset, name, .. } => {
                let index = self.names.get_index_of(name).unwrap_or_else(|| {
                    self.name_bytes += name.len() + 48;
                    self.names.insert_full(name.into()).0
                });
                self.frames.push(Frame { module: module as u32 - 1, name: index as u32, offset });
            }
            Definition::Stack { frames, .. } => {
                let start = self.stack_frames.len() as u32;
                self.stack_frames.extend(frames.iter().map(|&frame| frame as u32 - 1));
                self.stacks.push(start..self.stack_frames.len() as u32);
            }
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.name_bytes + size_of_val(&self.frames[..]) > FRAME_BUDGET || self.forgotten_stacks > MAX_STACKS
    }

    /// Stacks outgrow their room long before frames do, and are far cheaper to define again.
    #[inline]
    pub fn is_full_of_stacks(&self) -> bool {
        size_of_val(&self.stacks[..]) + size_of_val(&self.stack_frames[..]) > STACK_BUDGET
    }

    pub fn forget_stacks(&mut self) {
        self.forgotten_stacks += self.stacks.len();
        self.stacks.clear();
        self.stack_frames.clear();
    }

    pub fn clear(&mut self) {
        let used = self.modules.len().max(self.frames.len()).max(self.forgotten_stacks + self.stacks.len());
        *self = StackStore { first_id: self.first_id + used as u64, ..StackStore::default() };
    }

    /// A stack's frames as positions in `frames`, outermost first.
    #[inline]
    pub(super) fn frames_of(&self, stack: StackId) -> &[u32] {
        let range = &self.stacks[stack as usize - 1 - self.forgotten_stacks];
        &self.stack_frames[range.start as usize..range.end as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Sample;
    use crate::symbols::{Stacks, SymbolOptions, Symbolizer};

    #[test]
    fn ids_stay_true_and_unique_when_stacks_or_everything_is_forgotten() {
        let (mut store, mut stacks) = (StackStore::default(), Stacks::default());
        let mut symbolizer = Symbolizer::new(SymbolOptions::default());
        let mut trace_ids = Vec::new();
        for round in 0..4 {
            for (stack, want) in [(&[7][..], &["0x7"][..]), (&[7, 9], &["0x8", "0x7"])] {
                let sample = Sample { stack, ..Sample::default() };
                let id = stacks.intern(&mut symbolizer, None, &sample, &mut |definition| store.define(definition));
                let name = |&frame: &u32| &*store.names[store.frames[frame as usize].name as usize];
                assert_eq!(store.frames_of(id).iter().map(name).collect::<Vec<_>>(), want);
                trace_ids.push(store.first_id + id);
            }
            assert_eq!(store.frames.len(), 2);
            if round == 1 {
                store.clear();
                stacks.restart_ids();
            } else {
                store.forget_stacks();
                stacks.forget_stacks();
            }
        }
        assert!(trace_ids.is_sorted_by(|a, b| a < b), "{trace_ids:?}");
    }
}
