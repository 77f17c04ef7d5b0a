//! The functions that addresses are in, as a forest: each inlined function hangs from its caller.
//!
//! All addresses of a function share a frame, which makes stacks far fewer than
//! they would be by address. An address without a name is a frame of its own.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Location, ModuleIndex, Symbolizer};

/// Just under a size at which their table, of 9 MB, would double.
const MAX_ADDRESSES: usize = 450_000;
/// These take 8 MB.
const MAX_FRAMES: usize = 200_000;

/// A frame's position in [`Frames`].
pub(super) type FrameIndex = u32;

pub(super) struct Frame {
    /// The function that it is inlined into.
    pub(super) caller: Option<FrameIndex>,
    /// The start of the function whose symbol holds it, or else its one address.
    pub(super) location: Location,
    pub(super) name: Option<Arc<str>>,
}

#[derive(Default)]
pub(super) struct Frames {
    frames: Vec<Frame>,
    /// The innermost frame at each offset of a module.
    by_address: HashTable<(u64, ModuleIndex, FrameIndex)>,
    /// By start and end: newer generated code may start where older code did.
    by_symbol: FxHashMap<(Location, u64), FrameIndex>,
    /// By caller, and by where the name is in the debug information, which spares hashing it.
    inlined: FxHashMap<(FrameIndex, usize), FrameIndex>,
}

#[inline]
fn hash(offset: u64, module: ModuleIndex) -> u64 {
    FxBuildHasher.hash_one((module, offset))
}

fn push(frames: &mut Vec<Frame>, frame: Frame) -> FrameIndex {
    frames.push(frame);
    frames.len() as FrameIndex - 1
}

impl Frames {
    pub(super) fn get(&self, index: FrameIndex) -> &Frame {
        &self.frames[index as usize]
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.frames.len() >= MAX_FRAMES
    }

    /// The innermost frame at a location.
    #[inline]
    pub(super) fn at(&mut self, symbolizer: &mut Symbolizer, location: Location) -> FrameIndex {
        let Location { module, offset } = location;
        match self.by_address.find(hash(offset, module), |entry| (entry.0, entry.1) == (offset, module)) {
            Some(&(.., frame)) => frame,
            None => self.add(symbolizer, location),
        }
    }

    #[inline(never)]
    fn add(&mut self, symbolizer: &mut Symbolizer, location: Location) -> FrameIndex {
        let (Location { module, offset }, Symbolizer { sources, demangler, .. }) = (location, symbolizer);
        let mut frame = match sources.symbol(location) {
            Some(symbol) => {
                let location = Location { module, offset: symbol.extent.start };
                *self.by_symbol.entry((location, symbol.extent.end)).or_insert_with(|| {
                    push(&mut self.frames, Frame { caller: None, location, name: Some(demangler.symbol(&symbol)) })
                })
            }
            None => push(&mut self.frames, Frame { caller: None, location, name: None }),
        };
        let location = self.get(frame).location;
        for mangled in sources.binary(module).map(|binary| binary.inlined_at(offset)).unwrap_or_default() {
            frame = *self.inlined.entry((frame, mangled.as_ptr().addr())).or_insert_with(|| {
                push(&mut self.frames, Frame { caller: Some(frame), location, name: Some(demangler.name(mangled)) })
            });
        }
        if self.by_address.len() == MAX_ADDRESSES {
            self.by_address.clear();
        }
        self.by_address.insert_unique(hash(offset, module), (offset, module, frame), |entry| hash(entry.0, entry.1));
        frame
    }
}
