//! Gives each distinct call stack, frame and module a number, for formats that define them once.
//!
//! Stacks are keyed by places in modules, so processes share them wherever
//! they were loaded, and one that was seen before costs one hash lookup. Past
//! a memory budget they are forgotten, and defined again under new ids.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Location, ModuleIndex, Symbolizer, View};
use crate::record::{Mode, Sample};

/// The words of all remembered stacks. Their index takes about a third as much again.
const MAX_WORDS: usize = (10 << 20) / size_of::<u64>();
/// Just under a size at which their table, of 7 MB, would double.
const MAX_LOCATIONS: usize = 229_000;

/// Names a module. Ids count from 1.
pub type ModuleId = u64;
/// Names a frame. Ids count from 1.
pub type FrameId = u64;
/// Names a call stack. Ids count from 1.
pub type StackId = u64;

/// Something that [`Stacks::intern`] has given an id. It comes before anything that refers to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Definition<'a> {
    /// A file, or a made-up module such as `[unknown]`.
    Module {
        /// Its id.
        id: ModuleId,
        /// Its path on the recorded machine.
        path: &'a str,
        /// Its recorded build id, which may be empty.
        build_id: &'a [u8],
    },
    /// One function at one address. Functions inlined there have frames of their own.
    Frame {
        /// Its id.
        id: FrameId,
        /// The module that holds it.
        module: ModuleId,
        /// The offset in the module: for a caller, that of the last byte of its call.
        offset: u64,
        /// The function's name, or `module+0xoffset`.
        name: &'a str,
    },
    /// A call stack.
    Stack {
        /// Its id.
        id: StackId,
        /// Its frames, outermost first.
        frames: &'a [FrameId],
    },
}

/// Maps lists of words to stacks. It is laid out for few cache misses, which are most of the cost.
#[derive(Default)]
struct ListMap {
    /// Where each entry begins in `words`, and its hash.
    index: HashTable<(u32, u32)>,
    /// Each entry's stack, its length, and its list.
    words: Vec<u64>,
}

impl ListMap {
    /// The table takes its buckets from a hash's lowest bits and its tags from the highest.
    fn widen(hash: u32) -> u64 {
        u64::from(hash) << 32 | u64::from(hash)
    }

    /// The stack, or else the hash to insert it under.
    #[inline]
    fn find(&self, list: &[u64]) -> Result<StackId, u32> {
        let hash = FxBuildHasher.hash_one(list) as u32;
        let is_it = |&(start, its_hash): &(u32, u32)| {
            let entry = &self.words[start as usize..];
            its_hash == hash && entry[1] == list.len() as u64 && entry[2..].iter().zip(list).all(|(a, b)| a == b)
        };
        self.index.find(Self::widen(hash), is_it).map(|&(start, _)| self.words[start as usize]).ok_or(hash)
    }

    fn insert(&mut self, hash: u32, list: &[u64], id: StackId) {
        if self.words.len() + list.len() > MAX_WORDS {
            self.index.clear();
            self.words.clear();
        }
        self.index.insert_unique(Self::widen(hash), (self.words.len() as u32, hash), |&(_, hash)| Self::widen(hash));
        self.words.extend([id, list.len() as u64]);
        self.words.extend_from_slice(list);
    }
}

/// Calls `visit` with where each of a sample's frames is, outermost first.
#[inline]
fn locate_frames(symbolizer: &mut Symbolizer, view: View, sample: &Sample<'_>, mut visit: impl FnMut(Location)) {
    if sample.stack.is_empty() {
        return visit(symbolizer.locate(view, sample.mode, sample.pc));
    }
    let (kernel, user) = match sample.mode {
        Mode::Hypervisor | Mode::GuestKernel | Mode::GuestUser => (sample.mode, sample.mode),
        Mode::User | Mode::Kernel => (Mode::Kernel, Mode::User),
        Mode::Unknown => (Mode::Kernel, Mode::Unknown),
    };
    for (depth, &address) in sample.stack.iter().enumerate().rev() {
        // A return address may belong to the next line or function, but the byte before it is the call's.
        // The first user frame under the kernel's is where the thread was interrupted, not a return address.
        let is_return = depth != 0 && depth != sample.kernel_frames;
        let mode = if depth < sample.kernel_frames { kernel } else { user };
        visit(symbolizer.locate(view, mode, address.saturating_sub(is_return.into())));
    }
}

/// Numbers the call stacks of samples. The ids of one `Stacks` are never reused.
#[derive(Default)]
pub struct Stacks {
    stacks: ListMap,
    /// The frames at a location have consecutive ids, outermost first.
    frames: FxHashMap<Location, Range<FrameId>>,
    modules: FxHashMap<ModuleIndex, ModuleId>,
    last_module: ModuleId,
    last_frame: FrameId,
    last_stack: StackId,
    /// Buffers for the current sample.
    key: Vec<u64>,
    locations: Vec<Location>,
    frame_ids: Vec<FrameId>,
    names: Vec<Arc<str>>,
}

impl Stacks {
    /// The id of a sample's call stack, or of its address alone if it has none.
    /// `define` is first called for each module, frame and stack that is new.
    #[inline]
    pub fn intern(
        &mut self,
        symbolizer: &mut Symbolizer,
        pid: Option<i32>,
        sample: &Sample<'_>,
        define: &mut impl FnMut(Definition<'_>),
    ) -> StackId {
        let view = symbolizer.view(pid);
        self.key.clear();
        locate_frames(symbolizer, view, sample, |location| location.pack(&mut self.key));
        self.stacks.find(&self.key).unwrap_or_else(|hash| {
            let id = self.define_stack(symbolizer, view, sample, define);
            self.stacks.insert(hash, &self.key, id);
            id
        })
    }

    /// Forgets the modules and frames of one [`Symbolizer`], so that another's samples can follow.
    pub fn start_recording(&mut self) {
        let Stacks { last_module, last_frame, last_stack, .. } = *self;
        *self = Stacks { last_module, last_frame, last_stack, ..Stacks::default() };
    }

    fn define_stack(
        &mut self,
        symbolizer: &mut Symbolizer,
        view: View,
        sample: &Sample<'_>,
        define: &mut dyn FnMut(Definition<'_>),
    ) -> StackId {
        self.locations.clear();
        locate_frames(symbolizer, view, sample, |location| self.locations.push(location));
        self.frame_ids.clear();
        for index in 0..self.locations.len() {
            let location = self.locations[index];
            let known = self.frames.get(&location).cloned();
            let frames = known.unwrap_or_else(|| self.define_frames(symbolizer, location, define));
            self.frame_ids.extend(frames);
        }
        self.last_stack += 1;
        define(Definition::Stack { id: self.last_stack, frames: &self.frame_ids });
        self.last_stack
    }

    fn define_frames(
        &mut self,
        symbolizer: &mut Symbolizer,
        location: Location,
        define: &mut dyn FnMut(Definition<'_>),
    ) -> Range<FrameId> {
        let module = *self.modules.entry(location.module).or_insert_with(|| {
            let module = symbolizer.module(location.module);
            self.last_module += 1;
            define(Definition::Module { id: self.last_module, path: &module.path, build_id: &module.build_id });
            self.last_module
        });
        symbolizer.inlined(location, &mut self.names);
        self.names.push(symbolizer.name(location));
        let first = self.last_frame + 1;
        for name in self.names.drain(..).rev() {
            self.last_frame += 1;
            define(Definition::Frame { id: self.last_frame, module, offset: location.offset, name: &name });
        }
        if self.frames.len() == MAX_LOCATIONS {
            self.frames.clear();
        }
        self.frames.insert(location, first..self.last_frame + 1);
        first..self.last_frame + 1
    }
}
