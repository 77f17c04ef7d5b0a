//! Gives each distinct call stack, frame and module a number, for formats that define them once.
//!
//! Stacks are lists of functions, so processes share them wherever they were
//! loaded. Past a memory budget they are forgotten, and defined again under new ids.

use std::borrow::Cow;
use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::frames::{FrameIndex, Frames, STRAY};
use super::spaces::View;
use super::{ModuleIndex, Scope, Symbolizer, demangle};
use crate::golden;
use crate::record::{Mode, Sample};

/// The frames of all remembered stacks, which take 6 MB.
const MAX_LISTED: usize = 1_500_000;
/// Just under a size at which their table, of 4 MB, would double.
const MAX_STACKS: usize = 229_000;
/// A module that this many different samples end in is worth the cost of its DWARF.
const HOT_STACKS: usize = 200;
/// One with this many is likely to be, so its DWARF is read meanwhile.
const WARM_STACKS: usize = 40;
/// These take 1 MB.
const RECENT_STACKS: usize = 1 << 16;
/// Lone addresses use only so many of them. One is quicker to look up again than to fetch from beyond the core's cache.
const RECENT_ADDRESSES: usize = 1 << 12;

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
    /// A function, or one address that has none. An inlined function has a frame for each of its callers.
    Frame {
        /// Its id.
        id: FrameId,
        /// The module that holds it.
        module: ModuleId,
        /// The offset in the module of the address, or of the start of the function's symbol.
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

/// Maps lists of frames to stacks, without allocating for each.
#[derive(Default)]
struct ListMap {
    /// Where each entry is in `lists`, its hash, and its stack.
    index: HashTable<(u32, u32, StackId)>,
    /// Each entry's length and frames.
    lists: Vec<FrameIndex>,
}

impl ListMap {
    /// The table takes its buckets from a hash's lowest bits and its tags from the highest.
    fn widen(hash: u32) -> u64 {
        u64::from(hash) << 32 | u64::from(hash)
    }

    /// The stack, or else the hash to insert it under.
    #[inline]
    fn find(&self, list: &[FrameIndex]) -> Result<StackId, u32> {
        let hash = FxBuildHasher.hash_one(list) as u32;
        let is_it = |&(start, its_hash, _): &(u32, u32, StackId)| {
            let entry = &self.lists[start as usize..];
            its_hash == hash && entry[0] as usize == list.len() && entry[1..].iter().zip(list).all(|(a, b)| a == b)
        };
        self.index.find(Self::widen(hash), is_it).map(|&(.., id)| id).ok_or(hash)
    }

    fn clear(&mut self) {
        self.index.clear();
        self.lists.clear();
    }

    fn insert(&mut self, hash: u32, list: &[FrameIndex], id: StackId) {
        if self.lists.len() + list.len() > MAX_LISTED || self.index.len() == MAX_STACKS {
            self.clear();
        }
        self.index.insert_unique(Self::widen(hash), (self.lists.len() as u32, hash, id), |entry| Self::widen(entry.1));
        self.lists.push(list.len() as u32);
        self.lists.extend_from_slice(list);
    }
}

/// The ids that are in use. 0 stands for none.
#[derive(Default)]
struct Ids {
    /// Recent samples' fingerprints and stacks, which spare a hot loop the lookup of each address.
    recent: Vec<(u64, StackId)>,
    modules: FxHashMap<ModuleIndex, ModuleId>,
    frames: Vec<FrameId>,
    /// The stacks of one address, by its innermost frame.
    lone_stacks: Vec<StackId>,
    stacks: ListMap,
}

#[inline(always)]
fn recent_slot(fingerprint: u64, sample: &Sample<'_>) -> usize {
    golden::slot(fingerprint, if sample.stack.is_empty() { RECENT_ADDRESSES } else { RECENT_STACKS })
}

/// A frame's entry in a table of ids, which grows to hold it.
fn id_of(ids: &mut Vec<u64>, frame: FrameIndex) -> &mut u64 {
    if ids.len() <= frame as usize {
        ids.resize(frame as usize + 1, 0);
    }
    &mut ids[frame as usize]
}

/// How far a module is from getting its inlined functions.
#[derive(Default)]
enum Heat {
    #[default]
    Unseen,
    /// The fingerprints of the stacks that end in it.
    Warming(FxHashSet<u64>),
    Settled,
}

/// Numbers the call stacks of samples.
#[derive(Default)]
pub struct Stacks {
    leaves_mangled: bool,
    frames: Frames,
    ids: Ids,
    /// By module.
    heat: Vec<Heat>,
    last_module: ModuleId,
    last_frame: FrameId,
    last_stack: StackId,
    /// The innermost frame at each of the current sample's addresses, outermost address first.
    list: Vec<FrameIndex>,
    frame_ids: Vec<FrameId>,
}

impl Stacks {
    /// One that leaves [`demangle`] to whoever takes its definitions, who may have a thread to spare for it.
    pub(crate) fn with_mangled_names() -> Self {
        Stacks { leaves_mangled: true, ..Stacks::default() }
    }

    /// The id of a sample's call stack, or of its address alone if it has none.
    /// `define` is first called for each module, frame and stack that is new.
    /// Every call must pass the same symbolizer.
    #[inline]
    pub fn intern(
        &mut self,
        symbolizer: &mut Symbolizer,
        pid: Option<i32>,
        sample: &Sample<'_>,
        define: &mut impl FnMut(Definition<'_>),
    ) -> StackId {
        self.intern_in(symbolizer, &Scope::new(symbolizer, pid, sample.mode), sample, define)
    }

    /// The same for a process and a level that have been looked up.
    #[inline(always)]
    pub(crate) fn intern_in(
        &mut self,
        symbolizer: &mut Symbolizer,
        scope: &Scope,
        sample: &Sample<'_>,
        define: &mut dyn FnMut(Definition<'_>),
    ) -> StackId {
        let fingerprint = scope.fingerprint(sample);
        match self.ids.recent.get(recent_slot(fingerprint, sample)) {
            Some(&(own, id @ 1..)) if own == fingerprint => id,
            // A copy, so that only this branch needs the sample in memory.
            _ => self.look_up(
                symbolizer,
                scope.view,
                &Sample { data_address: None, weight: None, aspace: None, ..*sample },
                fingerprint,
                define,
            ),
        }
    }

    #[inline(never)]
    fn look_up(
        &mut self,
        symbolizer: &mut Symbolizer,
        view: View,
        sample: &Sample<'_>,
        fingerprint: u64,
        define: &mut dyn FnMut(Definition<'_>),
    ) -> StackId {
        let id = self.find_or_define(symbolizer, view, sample, fingerprint, define);
        if self.ids.recent.is_empty() {
            self.ids.recent = vec![(0, 0); RECENT_STACKS];
        }
        self.ids.recent[recent_slot(fingerprint, sample)] = (fingerprint, id);
        id
    }

    #[inline(always)]
    fn find_or_define(
        &mut self,
        symbolizer: &mut Symbolizer,
        view: View,
        sample: &Sample<'_>,
        fingerprint: u64,
        define: &mut dyn FnMut(Definition<'_>),
    ) -> StackId {
        if self.frames.is_full() {
            (self.frames, self.ids) = Default::default();
        }
        let module = self.list_frames(symbolizer, view, sample);
        if !matches!(self.heat.get(module.index()), Some(Heat::Settled))
            && self.proves_hot(symbolizer, module, fingerprint)
        {
            self.frames.forget_addresses_in(module);
            self.ids.recent.clear();
            self.list_frames(symbolizer, view, sample);
        }
        if let [frame] = self.list[..] {
            if let Some(&id @ 1..) = self.ids.lone_stacks.get(frame as usize) {
                return id;
            }
            let id = self.define_stack(symbolizer, define);
            *id_of(&mut self.ids.lone_stacks, frame) = id;
            return id;
        }
        self.ids.stacks.find(&self.list).unwrap_or_else(|hash| {
            let id = self.define_stack(symbolizer, define);
            self.ids.stacks.insert(hash, &self.list, id);
            id
        })
    }

    /// Counts a stack for the module that it ends in. True if that module's addresses now have other frames.
    #[inline(never)]
    fn proves_hot(&mut self, symbolizer: &mut Symbolizer, module: ModuleIndex, fingerprint: u64) -> bool {
        self.heat.resize_with(self.heat.len().max(module.index() + 1), Heat::default);
        let (heat, binary) = (&mut self.heat[module.index()], symbolizer.sources.binary(module));
        match (binary.filter(|binary| binary.skips_inlined()), &mut *heat) {
            (None, _) => *heat = Heat::Settled,
            (Some(binary), Heat::Warming(stacks)) => {
                match stacks.insert(fingerprint).then_some(stacks.len()) {
                    Some(WARM_STACKS) => binary.start_dwarf(),
                    Some(HOT_STACKS) => binary.show_inlined(),
                    _ => {}
                }
                return !binary.skips_inlined();
            }
            _ => *heat = Heat::Warming(FxHashSet::from_iter([fingerprint])),
        }
        false
    }

    /// Forgets the stacks, which are defined again under new ids. Modules and frames keep theirs.
    pub fn forget_stacks(&mut self) {
        self.ids.recent.clear();
        self.ids.lone_stacks.clear();
        self.ids.stacks.clear();
    }

    /// Forgets every id, and counts from 1 again. What is known of addresses is kept.
    pub fn restart_ids(&mut self) {
        *self = Stacks {
            frames: std::mem::take(&mut self.frames),
            leaves_mangled: self.leaves_mangled,
            ..Stacks::default()
        };
    }

    /// Gives the module that the stack ends in.
    #[inline(always)]
    fn list_frames(&mut self, symbolizer: &mut Symbolizer, view: View, sample: &Sample<'_>) -> ModuleIndex {
        self.list.clear();
        if !sample.stack.is_empty() {
            return self.list_callers(symbolizer, view, sample);
        }
        let location = symbolizer.locate(view, sample.mode, sample.pc);
        self.list.push(self.frames.at(symbolizer, location));
        location.module
    }

    #[inline(never)]
    fn list_callers(&mut self, symbolizer: &mut Symbolizer, view: View, sample: &Sample<'_>) -> ModuleIndex {
        let mut module = ModuleIndex::UNKNOWN;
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
            let location = symbolizer.locate(view, mode, address.saturating_sub(is_return.into()));
            // Code without frame pointers makes the kernel take data for return addresses, each time other data.
            if is_return && mode == Mode::User && location.is_unmapped() && view.has_mappings() {
                self.list.extend((self.list.last() != Some(&STRAY)).then_some(STRAY));
            } else {
                self.list.push(self.frames.at(symbolizer, location));
            }
            module = location.module;
        }
        module
    }

    #[inline(never)]
    fn define_stack(&mut self, symbolizer: &Symbolizer, define: &mut dyn FnMut(Definition<'_>)) -> StackId {
        self.frame_ids.clear();
        for position in (0..self.list.len()).rev() {
            let mut next = Some(self.list[position]);
            while let Some(frame) = next {
                let id = match *id_of(&mut self.ids.frames, frame) {
                    0 => self.define_frame(symbolizer, frame, define),
                    id => id,
                };
                self.frame_ids.push(id);
                next = self.frames.get(frame).caller;
            }
        }
        self.frame_ids.reverse();
        self.last_stack += 1;
        define(Definition::Stack { id: self.last_stack, frames: &self.frame_ids });
        self.last_stack
    }

    fn define_frame(
        &mut self,
        symbolizer: &Symbolizer,
        index: FrameIndex,
        define: &mut dyn FnMut(Definition<'_>),
    ) -> FrameId {
        let frame = self.frames.get(index);
        let module = *self.ids.modules.entry(frame.location.module).or_insert_with(|| {
            let module = symbolizer.module(frame.location.module);
            self.last_module += 1;
            define(Definition::Module { id: self.last_module, path: &module.path, build_id: &module.build_id });
            self.last_module
        });
        let name: Cow<'_, str> = match frame.name.as_deref() {
            Some(name) if self.leaves_mangled => name.into(),
            Some(name) => demangle(name),
            None => symbolizer.placeholder(frame.location).into(),
        };
        self.last_frame += 1;
        define(Definition::Frame { id: self.last_frame, module, offset: frame.location.offset, name: &name });
        *id_of(&mut self.ids.frames, index) = self.last_frame;
        self.last_frame
    }
}
