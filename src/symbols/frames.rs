//! The functions that addresses are in, as a forest: each inlined function hangs from its caller.
//!
//! All addresses of a function share a frame, which makes stacks far fewer than
//! they would be by address. An address without a name is a frame of its own.

use std::hash::BuildHasher;
use std::ops::Range;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::inlined::{CallId, Inlined};
use super::{Location, ModuleIndex, Symbolizer};

/// Just under a size at which their table, of 9 MB, would double.
const MAX_ADDRESSES: usize = 450_000;
/// These take 8 MB.
const MAX_FRAMES: usize = 200_000;
/// These take 1 MB.
const SPAN_SETS: usize = 1 << 15;
/// A function is remembered for this many bytes around the address that was hit.
const NEARBY: u64 = 2048;

/// A frame's position in [`Frames`].
pub(super) type FrameIndex = u32;

/// Stands for any number of callers that are in no code.
pub(super) const STRAY: FrameIndex = 0;

pub(super) struct Frame {
    /// The function that it is inlined into.
    pub(super) caller: Option<FrameIndex>,
    /// The start of the function whose symbol holds it, or else its one address.
    pub(super) location: Location,
    /// Still mangled.
    pub(super) name: Option<Box<str>>,
}

/// Offsets of a module that all have one frame.
#[derive(Clone, Copy, Default)]
struct Span {
    start: u32,
    length: u32,
    module: ModuleIndex,
    frame: FrameIndex,
}

/// The functions without inlined code that were hit lately: two for each 256 bytes, the latest first.
/// A large program has twenty times as many hot addresses as functions, and only the functions fit the CPU's cache.
struct RecentSpans(Vec<[Span; 2]>);

impl Default for RecentSpans {
    fn default() -> Self {
        RecentSpans(vec![Default::default(); SPAN_SETS])
    }
}

impl RecentSpans {
    /// Neighbouring code gets neighbouring sets.
    #[inline]
    fn set(&mut self, Location { module, offset }: Location) -> &mut [Span; 2] {
        &mut self.0[hash(offset >> 16, module).wrapping_add(offset >> 8) as usize % SPAN_SETS]
    }

    #[inline]
    fn get(&mut self, at: Location) -> Option<FrameIndex> {
        let holds =
            |span: &&Span| span.module == at.module && at.offset.wrapping_sub(span.start.into()) < span.length.into();
        self.set(at).iter().find(holds).map(|span| span.frame)
    }

    /// False if the extent is too far into its module.
    fn insert(&mut self, at: Location, extent: Range<u64>, frame: FrameIndex) -> bool {
        let (Ok(start), Ok(end)) = (u32::try_from(extent.start), u32::try_from(extent.end)) else { return false };
        // The rest of the function is likely to be hit too, and its sets lie next to this one.
        let near = extent.start.max(at.offset.saturating_sub(NEARBY))..extent.end.min(at.offset + NEARBY);
        for offset in (near.start >> 8..near.end.div_ceil(256)).map(|number| number << 8) {
            let set = self.set(Location { offset, ..at });
            if set[0].frame != frame {
                *set = [Span { start, length: end - start, module: at.module, frame }, set[0]];
            }
        }
        true
    }
}

pub(super) struct Frames {
    frames: Vec<Frame>,
    spans: RecentSpans,
    /// The innermost frame at the offsets that are in no span.
    by_address: HashTable<(u64, ModuleIndex, FrameIndex)>,
    /// By start and end: newer generated code may start where older code did.
    by_symbol: FxHashMap<(Location, u64), FrameIndex>,
    /// Inlined functions by caller, and by where the name is in the debug information, which spares hashing it.
    by_name: FxHashMap<(FrameIndex, usize), FrameIndex>,
    /// The same by call, which spares finding the name.
    by_call: FxHashMap<(FrameIndex, CallId), FrameIndex>,
}

impl Default for Frames {
    fn default() -> Self {
        let stray = Frame { caller: None, location: Location::raw(0), name: Some("[unknown]".into()) };
        let (spans, by_address, by_symbol, by_name, by_call) = Default::default();
        Frames { frames: vec![stray], spans, by_address, by_symbol, by_name, by_call }
    }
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

    /// Makes it look at a module's addresses anew. Its frames stay.
    pub(super) fn forget_addresses_in(&mut self, module: ModuleIndex) {
        self.spans
            .0
            .as_flattened_mut()
            .iter_mut()
            .filter(|span| span.module == module)
            .for_each(|span| *span = Span::default());
        self.by_address.retain(|entry| entry.1 != module);
    }

    /// The innermost frame at a location.
    #[inline(always)]
    pub(super) fn at(&mut self, symbolizer: &mut Symbolizer, location: Location) -> FrameIndex {
        if let Some(frame) = self.spans.get(location) {
            return frame;
        }
        let Location { module, offset } = location;
        match self.by_address.find(hash(offset, module), |entry| (entry.0, entry.1) == (offset, module)) {
            Some(&(.., frame)) => frame,
            None => self.add(symbolizer, location),
        }
    }

    fn inlined_into(&mut self, caller: FrameIndex, inlined: &Inlined, call: CallId) -> FrameIndex {
        let Frames { frames, by_call, by_name, .. } = self;
        *by_call.entry((caller, call)).or_insert_with(|| {
            let Some(mangled) = inlined.name(call) else { return caller };
            *by_name.entry((caller, mangled.as_ptr().addr())).or_insert_with(|| {
                let (location, name) = (frames[caller as usize].location, String::from_utf8_lossy(mangled).into());
                push(frames, Frame { caller: Some(caller), location, name: Some(name) })
            })
        })
    }

    #[inline(never)]
    fn add(&mut self, symbolizer: &mut Symbolizer, location: Location) -> FrameIndex {
        let (Location { module, offset }, sources) = (location, &mut symbolizer.sources);
        let (mut frame, extent) = match sources.symbol(location) {
            Some(symbol) => {
                let location = Location { module, offset: symbol.extent.start };
                let frame = *self.by_symbol.entry((location, symbol.extent.end)).or_insert_with(|| {
                    push(&mut self.frames, Frame { caller: None, location, name: Some(symbol.name().into()) })
                });
                (frame, Some(symbol.extent))
            }
            None => (push(&mut self.frames, Frame { caller: None, location, name: None }), None),
        };
        let extent = extent.filter(|_| !sources.modules.get(module).is_generated());
        let calls = sources.binary(module).and_then(|binary| {
            let inlined = binary.inlined()?;
            Some((inlined, inlined.at(binary.address_of(offset)?)?))
        });
        if calls.is_none() && extent.is_some_and(|extent| self.spans.insert(location, extent, frame)) {
            return frame;
        }
        if let Some((inlined, calls)) = calls {
            for call in calls {
                frame = self.inlined_into(frame, inlined, call);
            }
        }
        if self.by_address.len() == MAX_ADDRESSES {
            self.by_address.clear();
            self.by_call.clear();
        }
        self.by_address.insert_unique(hash(offset, module), (offset, module, frame), |entry| hash(entry.0, entry.1));
        frame
    }
}
