//! Gives each distinct call stack, frame and module a number, for formats that define them once.
//!
//! A sample whose addresses were seen before costs one hash lookup. Past a
//! memory budget everything is forgotten, and defined again under new ids.

use std::hash::{BuildHasher, Hash};
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::spaces::Layout;
use super::{Location, ModuleIndex, Symbolizer};
use crate::record::{Mode, Sample};

/// Bytes of entries. The tables' spare room can double it.
const BUDGET: usize = 12 << 20;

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

/// Maps a tag and a list of numbers to a stack, without allocating for each.
struct ListMap<Tag> {
    entries: HashTable<ListEntry<Tag>>,
    numbers: Vec<u64>,
}

struct ListEntry<Tag> {
    hash: u64,
    tag: Tag,
    numbers: Range<u32>,
    id: StackId,
}

impl<Tag> Default for ListMap<Tag> {
    fn default() -> Self {
        ListMap { entries: HashTable::new(), numbers: Vec::new() }
    }
}

impl<Tag: Copy + Eq + Hash> ListMap<Tag> {
    /// The stack, or else the hash to insert it under.
    #[inline]
    fn find(&self, tag: Tag, list: &[u64]) -> Result<StackId, u64> {
        let hash = FxBuildHasher.hash_one((tag, list));
        let is_it = |entry: &ListEntry<Tag>| {
            let stored = &self.numbers[entry.numbers.start as usize..entry.numbers.end as usize];
            entry.hash == hash && entry.tag == tag && stored == list
        };
        self.entries.find(hash, is_it).map(|entry| entry.id).ok_or(hash)
    }

    fn insert(&mut self, hash: u64, tag: Tag, list: &[u64], id: StackId) {
        let start = self.numbers.len() as u32;
        self.numbers.extend_from_slice(list);
        let entry = ListEntry { hash, tag, numbers: start..self.numbers.len() as u32, id };
        self.entries.insert_unique(hash, entry, |entry| entry.hash);
    }

    fn bytes(&self) -> usize {
        self.entries.len() * size_of::<ListEntry<Tag>>() + size_of_val(&self.numbers[..])
    }

    fn clear(&mut self) {
        self.entries.clear();
        self.numbers.clear();
    }
}

/// Numbers the call stacks of samples. The ids of one `Stacks` are never reused.
#[derive(Default)]
pub struct Stacks {
    /// By recorded addresses, with the sample's mode and its number of kernel frames.
    recorded: ListMap<(Layout, Mode, u32)>,
    /// By the ids of its frames, so that processes share their stacks.
    defined: ListMap<()>,
    /// An address's frames have consecutive ids, outermost first.
    by_address: FxHashMap<(Layout, Mode, u64), Range<FrameId>>,
    by_location: FxHashMap<Location, Range<FrameId>>,
    modules: FxHashMap<ModuleIndex, ModuleId>,
    last_module: ModuleId,
    last_frame: FrameId,
    last_stack: StackId,
    frames: Vec<FrameId>,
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
        let addresses = if sample.stack.is_empty() { std::slice::from_ref(&sample.pc) } else { sample.stack };
        let tag = (symbolizer.layout(pid), sample.mode, sample.kernel_frames as u32);
        self.recorded.find(tag, addresses).unwrap_or_else(|hash| {
            if self.bytes() > BUDGET {
                self.forget_stacks();
            }
            let id = self.resolve(symbolizer, pid, sample, addresses, define);
            self.recorded.insert(hash, tag, addresses, id);
            id
        })
    }

    /// Forgets the modules and frames of one [`Symbolizer`], so that another's samples can follow.
    pub fn start_recording(&mut self) {
        let Stacks { last_module, last_frame, last_stack, .. } = *self;
        *self = Stacks { last_module, last_frame, last_stack, ..Stacks::default() };
    }

    fn bytes(&self) -> usize {
        self.recorded.bytes() + self.defined.bytes() + self.frame_bytes()
    }

    fn frame_bytes(&self) -> usize {
        (self.by_address.len() + self.by_location.len()) * size_of::<((Layout, Mode, u64), Range<FrameId>)>()
    }

    fn forget_stacks(&mut self) {
        self.recorded.clear();
        self.defined.clear();
        // Frames are far dearer to find again, so they go only when they are the trouble.
        if self.frame_bytes() > BUDGET / 2 {
            self.by_address.clear();
        }
        if self.frame_bytes() > BUDGET / 2 {
            self.by_location.clear();
        }
    }

    fn resolve(
        &mut self,
        symbolizer: &mut Symbolizer,
        pid: Option<i32>,
        sample: &Sample<'_>,
        addresses: &[u64],
        define: &mut dyn FnMut(Definition<'_>),
    ) -> StackId {
        let layout = symbolizer.layout(pid);
        self.frames.clear();
        for (depth, &address) in addresses.iter().enumerate().rev() {
            let mode = match sample.mode {
                Mode::Hypervisor | Mode::GuestKernel | Mode::GuestUser => sample.mode,
                _ if depth < sample.kernel_frames => Mode::Kernel,
                _ if sample.stack.is_empty() => sample.mode,
                _ => Mode::Unknown,
            };
            // A return address may belong to the next line or function, but the byte before it is the call's.
            // The first user frame under the kernel's is where the thread was interrupted, not a return address.
            let is_return = depth != 0 && depth != sample.kernel_frames;
            let inside = address.saturating_sub(is_return.into());
            let frames = self.by_address.get(&(layout, mode, inside)).cloned().unwrap_or_else(|| {
                let location = symbolizer.locate(pid, mode, inside);
                let frames = self.frames_at(symbolizer, location, define);
                self.by_address.insert((layout, mode, inside), frames.clone());
                frames
            });
            self.frames.extend(frames);
        }
        self.defined.find((), &self.frames).unwrap_or_else(|hash| {
            self.last_stack += 1;
            self.defined.insert(hash, (), &self.frames, self.last_stack);
            define(Definition::Stack { id: self.last_stack, frames: &self.frames });
            self.last_stack
        })
    }

    fn frames_at(
        &mut self,
        symbolizer: &mut Symbolizer,
        location: Location,
        define: &mut dyn FnMut(Definition<'_>),
    ) -> Range<FrameId> {
        if let Some(frames) = self.by_location.get(&location) {
            return frames.clone();
        }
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
        self.by_location.insert(location, first..self.last_frame + 1);
        first..self.last_frame + 1
    }
}
