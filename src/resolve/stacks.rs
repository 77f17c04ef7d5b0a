//! Turns a sample's addresses into a stack of the table.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::frames::Frames;
use super::gaps::{Chain, StackGaps};
use super::recent::RecentStacks;
use super::spaces::{AddressSpaces, View};
use super::table::{Frame, FrameId, StackId, StackTable, TableSize};
use super::unwind::{Callers, Unwinder};
use super::{Addresses, Request};
use crate::buffers::{self, Recent, grown};
use crate::record::{Mode, Sample, UserState};
use crate::symbols::{Detail, Location, ModuleId};

/// A table is full just under a size at which the index of its stacks would double, or at 6 MB of their frames.
const MAX_STACKS: usize = 229_000;
const MAX_STACK_FRAMES: usize = 1_500_000;
/// With their indexes, these take about 16 MB.
const MAX_FRAMES: usize = 229_000;
/// Stacks of bare addresses can be as many as the samples, so after this many, new ones are named at once.
const MAX_UNNAMED_STACKS: usize = 50_000;
const FINGERPRINT: foldhash::quality::FixedState = foldhash::quality::FixedState::with_seed(1);

pub(super) struct Stacks {
    request: Request,
    frames: Frames,
    /// Each stack with the upper half of its hash.
    index: HashTable<(StackId, u32)>,
    /// The fingerprints of recent samples, which spare a hot loop the lookup of each address.
    recent: RecentStacks,
    /// The frames of recent return addresses, by their fingerprints.
    callers: Recent<FrameId, 4096>,
    /// By frame: the stack of a sample without callers.
    by_leaf: Vec<Option<StackId>>,
    /// The frames of the sample at hand, outermost first.
    list: Vec<FrameId>,
    pub unwinder: Unwinder,
    /// The addresses of the sample at hand, if it had to be unwound.
    unwound: Callers,
    pub gaps: StackGaps,
}

impl Stacks {
    pub fn new(request: Request) -> Self {
        let (frames, index, recent, callers, by_leaf, list, unwinder, unwound, gaps) = Default::default();
        Stacks { request, frames, index, recent, callers, by_leaf, list, unwinder, unwound, gaps }
    }

    pub fn table(&self) -> &StackTable {
        &self.frames.table
    }

    /// A hash of a sample's addresses. With its process's layout, that makes its fingerprint.
    #[inline(always)]
    pub fn hash_of(sample: &Sample<'_>) -> u64 {
        let callers =
            if sample.stack.is_empty() { 0 } else { FINGERPRINT.hash_one((sample.kernel_frames, sample.stack)) };
        (sample.mode as u64).wrapping_mul(buffers::GOLDEN_RATIO) ^ sample.pc ^ callers
    }

    /// The stack of a sample in a process that is mapped as `view` says.
    #[inline(always)]
    pub fn of_sample(&mut self, spaces: &mut AddressSpaces, view: &View, sample: &Sample<'_>, hash: u64) -> StackId {
        if let Some(state) = sample.user {
            return self.of_user_state(spaces, view, sample, state);
        }
        // Two stacks share a fingerprint once in 2^64 pairs, and a lookup compares only a few pairs.
        let fingerprint = view.salt ^ hash;
        let (stack, chain) = self.recent.get(fingerprint).unwrap_or_else(|| {
            let found = match sample.stack {
                [] => (self.of_address(spaces, view, sample.mode, sample.pc), Chain::Absent),
                addresses => self.of_chain(spaces, view, sample.mode, addresses, sample.kernel_frames, None),
            };
            self.recent.insert(fingerprint, found);
            found
        });
        if !sample.stack.is_empty() {
            self.gaps.add_chain(chain);
        }
        stack
    }

    /// Brings a sample's entry of the cache into the CPU's. In a loop of nothing else, those fetches overlap.
    #[inline(always)]
    pub fn warm(&self, view: &View, hash: u64) {
        self.recent.warm(view.salt ^ hash);
    }

    /// Names the bare addresses of a stack.
    pub fn name(&mut self, spaces: &mut AddressSpaces, stack: StackId) -> StackId {
        self.request.addresses = Addresses::None;
        self.list.clear();
        for depth in 0..self.table().stack(stack).len() {
            let frame = self.table().stack(stack)[depth];
            match *self.table().frame(frame) {
                Frame { function: None, location, .. } => _ = self.push(spaces, location, false),
                _ => self.list.push(frame),
            }
        }
        self.intern_list()
    }

    /// The stack of a sample whose user callers are not all in its call chain.
    #[inline(never)]
    fn of_user_state(
        &mut self,
        spaces: &mut AddressSpaces,
        view: &View,
        sample: &Sample<'_>,
        state: &UserState<'_>,
    ) -> StackId {
        let mut callers = std::mem::take(&mut self.unwound);
        sample.stack.clone_into(&mut callers.addresses);
        callers.kernel_frames = sample.kernel_frames;
        if sample.stack.is_empty() {
            callers.addresses.push(sample.pc);
            callers.kernel_frames = (sample.mode == Mode::Kernel).into();
        }
        let cut = self.unwinder.complete(spaces, view, state, &mut callers);
        let root = cut.map(|cut| self.frames.made_up(&spaces.symbols, ModuleId::UNKNOWN, cut.frame_name()));
        let (stack, chain) = self.of_chain(spaces, view, sample.mode, &callers.addresses, callers.kernel_frames, root);
        match state.stack {
            Some(_) => self.gaps.add_dump(cut),
            None if sample.stack.is_empty() => {}
            None => self.gaps.add_chain(chain),
        }
        self.unwound = callers;
        stack
    }

    /// The stack of the counts that came without a sample.
    pub fn of_no_address(&mut self, spaces: &AddressSpaces) -> StackId {
        self.list.clear();
        self.push_module(spaces, ModuleId::NO_ADDRESS);
        self.intern_list()
    }

    pub fn into_table(self) -> StackTable {
        self.frames.table
    }

    /// Empties a table that has outgrown its memory budget, and returns what is left of it.
    /// Stacks fill their room long before frames do, and are far cheaper to find again.
    pub fn make_room(&mut self) -> Option<TableSize> {
        let size = self.table().size();
        if size.frames >= MAX_FRAMES {
            (self.frames, self.callers) = Default::default();
        } else if size.stacks >= MAX_STACKS - crate::record::Block::ROWS || size.stack_frames >= MAX_STACK_FRAMES {
            self.frames.table.truncate(TableSize { stacks: 0, stack_frames: 0, ..size });
        } else {
            return None;
        }
        self.index.clear();
        self.by_leaf.clear();
        self.recent.clear();
        Some(self.table().size())
    }

    #[inline(never)]
    fn of_address(&mut self, spaces: &mut AddressSpaces, view: &View, mode: Mode, address: u64) -> StackId {
        let location = spaces.locate(view, mode, address);
        self.list.clear();
        let (FrameId(leaf), _) = self.push(spaces, location, true);
        let stack = grown(&mut self.by_leaf, leaf).unwrap_or_else(|| self.intern_list());
        *self.by_leaf[leaf as usize].insert(stack)
    }

    /// The stack of a call chain, beneath `root` if the chain is cut.
    #[inline(never)]
    fn of_chain(
        &mut self,
        spaces: &mut AddressSpaces,
        view: &View,
        mode: Mode,
        addresses: &[u64],
        kernel_frames: usize,
        root: Option<FrameId>,
    ) -> (StackId, Chain) {
        if self.request.addresses == Addresses::UntilNamed && self.table().size().stacks >= MAX_UNNAMED_STACKS {
            (self.request.addresses, self.callers) = (Addresses::None, Recent::default());
        }
        self.list.clear();
        self.list.extend(root);
        let mut chain =
            if addresses.len() > kernel_frames && view.has_mappings() { Chain::Broken } else { Chain::Absent };
        let (kernel, user) = match mode {
            Mode::Hypervisor | Mode::GuestKernel | Mode::GuestUser => (mode, mode),
            Mode::User | Mode::Kernel => (Mode::Kernel, Mode::User),
            Mode::Unknown => (Mode::Kernel, Mode::Unknown),
        };
        for (depth, &address) in addresses.iter().enumerate().rev() {
            // A return address may belong to the next line or function, but the byte before it is the call's.
            // The first user frame under the kernel's is where the thread was interrupted, not a return address.
            let is_return = depth != 0 && depth != kernel_frames;
            let mode = if depth < kernel_frames { kernel } else { user };
            let fingerprint = view.salt ^ Self::hash_of(&Sample { pc: address, mode, ..Sample::default() });
            if let Some(frame) = self.callers.get(fingerprint).filter(|_| is_return) {
                self.list.push(frame);
            } else {
                let location = spaces.locate(view, mode, address.saturating_sub(is_return.into()));
                // Code without frame pointers makes the kernel take data for return addresses, each time other data.
                if is_return && mode == Mode::User && location.is_unmapped() && view.has_mappings() {
                    self.push_module(spaces, ModuleId::UNKNOWN);
                    continue;
                }
                if let (frame, true) = self.push(spaces, location, depth == 0)
                    && is_return
                {
                    self.callers.insert(fingerprint, frame);
                }
            }
            if depth == kernel_frames + 1 && chain == Chain::Broken {
                chain = Chain::WithCaller;
            }
        }
        (self.intern_list(), chain)
    }

    /// Adds the frames of one address to the list, and returns the innermost.
    /// Also says whether that frame is all that the address adds to any list.
    #[inline(always)]
    fn push(&mut self, spaces: &mut AddressSpaces, location: Location, is_leaf: bool) -> (FrameId, bool) {
        let Request { detail, addresses, .. } = self.request;
        let wants_name = detail > Detail::Modules && addresses != Addresses::UntilNamed;
        let named = wants_name.then(|| self.frames.named(&mut spaces.symbols, detail, location));
        let (frame, is_all) = match named.flatten() {
            Some(frame) => (frame, true),
            // Fuchsia records no mappings, so its addresses are all that tells its code apart.
            None if addresses == Addresses::None && (spaces.has_mappings() || !self.frames.has_room_for(location)) => {
                return (self.push_module(spaces, location.module), false);
            }
            None if addresses == Addresses::UntilNamed => {
                spaces.symbols.expect(location.module);
                (self.frames.of_address(&spaces.symbols, location), true)
            }
            // There is no module to gather these under.
            None if location.is_unmapped() => (self.frames.of_address(&spaces.symbols, location), true),
            None => match self.push_module(spaces, location.module) {
                _ if is_leaf || addresses == Addresses::All => {
                    (self.frames.of_address(&spaces.symbols, location), false)
                }
                frame => return (frame, false),
            },
        };
        self.list.push(frame);
        (frame, is_all)
    }

    /// Adds the frame of a module's nameless code, unless the list already ends in such code.
    fn push_module(&mut self, spaces: &AddressSpaces, module: ModuleId) -> FrameId {
        let frame = self.frames.of_module(&spaces.symbols, module);
        let is_within = |&last: &FrameId| {
            let outer = self.frames.table.frame(last);
            last == frame
                || (outer.function.is_none() && outer.location.module == module && module != ModuleId::UNKNOWN)
        };
        if !self.list.last().is_some_and(is_within) {
            self.list.push(frame);
        }
        frame
    }

    fn intern_list(&mut self) -> StackId {
        // The index takes its buckets from a hash's lowest bits and its tags from the highest.
        let widened = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let (table, hash) = (&mut self.frames.table, FxBuildHasher.hash_one(&self.list) as u32);
        let is_same = |&(stack, its_hash): &(StackId, u32)| its_hash == hash && table.stack(stack) == self.list;
        if let Some(&(stack, _)) = self.index.find(widened(hash), is_same) {
            return stack;
        }
        let stack = table.add_stack(&self.list);
        self.index.insert_unique(widened(hash), (stack, hash), |&(_, hash)| widened(hash));
        stack
    }
}
