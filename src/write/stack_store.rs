//! The call stacks that samples refer to by id.

use std::borrow::Cow;
use std::ops::Range;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::symbols::{Definition, StackId, demangle};

/// The definitions that a batch adds to the store.
#[derive(Debug, Default)]
pub(crate) struct NewStacks {
    modules: Vec<(String, Vec<u8>)>,
    /// Each frame's module, offset and mangled name.
    frames: Vec<(u32, u64, Box<str>)>,
    /// Each stack's depth, and then its frames.
    stacks: Vec<u32>,
}

impl NewStacks {
    /// Takes a definition from an interner whose ids began when the store last forgot its frames.
    pub fn define(&mut self, definition: Definition<'_>) {
        match definition {
            Definition::Module { path, build_id, .. } => self.modules.push((path.into(), build_id.into())),
            Definition::Frame { module, offset, name, .. } => {
                self.frames.push((module as u32 - 1, offset, name.into()))
            }
            Definition::Stack { frames, .. } => {
                self.stacks.push(frames.len() as u32);
                self.stacks.extend(frames.iter().map(|&frame| frame as u32 - 1));
            }
        }
    }

    /// Its size, in entries of a few dozen bytes.
    #[inline]
    pub(super) fn length(&self) -> usize {
        self.stacks.len() / 8
    }
}

/// Positions in these tables, plus [`StackStore::first_id`], are unique within a trace.
#[derive(Debug, Default)]
pub(crate) struct StackStore {
    pub(super) modules: Vec<(String, Vec<u8>)>,
    pub(super) names: IndexSet<Box<str>, FxBuildHasher>,
    /// Each mangled name's position in `names`. An inlined function has many frames.
    by_mangled_name: FxHashMap<Box<str>, u32>,
    pub(super) frames: Vec<Frame>,
    stacks: Vec<Range<u32>>,
    stack_frames: Vec<u32>,
    /// How many stacks came before those in `stacks`.
    forgotten_stacks: usize,
    pub(super) first_id: u64,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Frame {
    pub module: u32,
    pub name: u32,
    pub offset: u64,
}

impl StackStore {
    pub(super) fn take(&mut self, new: &mut NewStacks) {
        self.modules.append(&mut new.modules);
        for (module, offset, name) in new.frames.drain(..) {
            let name = match self.by_mangled_name.get(&name) {
                Some(&position) => position,
                None => self.add_name(name),
            };
            self.frames.push(Frame { module, name, offset });
        }
        let mut rest = &new.stacks[..];
        while let Some(frames) = rest.split_off_first().and_then(|&depth| rest.split_off(..depth as usize)) {
            let start = self.stack_frames.len() as u32;
            self.stack_frames.extend_from_slice(frames);
            self.stacks.push(start..self.stack_frames.len() as u32);
        }
        new.stacks.clear();
    }

    fn add_name(&mut self, name: Box<str>) -> u32 {
        let Cow::Owned(demangled) = demangle(&name) else { return self.names.insert_full(name).0 as u32 };
        *self.by_mangled_name.entry(name).or_insert(self.names.insert_full(demangled.into()).0 as u32)
    }

    pub(super) fn forget(&mut self, frames_too: bool) {
        self.forgotten_stacks += self.stacks.len();
        self.stacks.clear();
        self.stack_frames.clear();
        if frames_too {
            let used = self.modules.len().max(self.frames.len()).max(self.forgotten_stacks);
            *self = StackStore { first_id: self.first_id + used as u64, ..StackStore::default() };
        }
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
                let mut new = NewStacks::default();
                let id = stacks.intern(&mut symbolizer, None, &sample, &mut |definition| new.define(definition));
                store.take(&mut new);
                let name = |&frame: &u32| &*store.names[store.frames[frame as usize].name as usize];
                assert_eq!(store.frames_of(id).iter().map(name).collect::<Vec<_>>(), want);
                trace_ids.push(store.first_id + id);
            }
            assert_eq!(store.frames.len(), 2);
            store.forget(round == 1);
            if round == 1 {
                stacks.restart_ids();
            } else {
                stacks.forget_stacks();
            }
        }
        assert!(trace_ids.is_sorted_by(|a, b| a < b), "{trace_ids:?}");
    }
}
