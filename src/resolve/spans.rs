//! A cache from code addresses to frames, by whole functions.
//!
//! A large program has twenty times as many hot addresses as functions, and only the functions fit the CPU's cache.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::FxBuildHasher;

use super::table::FrameId;
use crate::symbols::{Location, ModuleId};

/// These take 1 MB.
const SETS: usize = 1 << 15;
/// A function is remembered for this many bytes around the address that was hit.
const NEARBY: u64 = 2048;

/// Offsets of a module that all have one frame.
#[derive(Clone, Copy, Default)]
struct Span {
    start: u32,
    length: u32,
    module: ModuleId,
    frame: FrameId,
}

/// The functions that were hit lately: two for each 256 bytes, the latest first.
pub(super) struct RecentSpans(Vec<[Span; 2]>);

impl Default for RecentSpans {
    fn default() -> Self {
        RecentSpans(vec![Default::default(); SETS])
    }
}

impl RecentSpans {
    /// Neighbouring code gets neighbouring sets.
    #[inline]
    fn set(&mut self, Location { module, offset }: Location) -> &mut [Span; 2] {
        &mut self.0[FxBuildHasher.hash_one((module, offset >> 16)).wrapping_add(offset >> 8) as usize % SETS]
    }

    #[inline]
    pub fn get(&mut self, at: Location) -> Option<FrameId> {
        let holds =
            |span: &&Span| span.module == at.module && at.offset.wrapping_sub(span.start.into()) < span.length.into();
        self.set(at).iter().find(holds).map(|span| span.frame)
    }

    /// Returns false if the extent is too far into its module to be cached.
    pub fn insert(&mut self, at: Location, extent: Range<u64>, frame: FrameId) -> bool {
        let (Ok(start), Ok(end)) = (u32::try_from(extent.start), u32::try_from(extent.end)) else { return false };
        let span = Span { start, length: end - start, module: at.module, frame };
        // The rest of the function is likely to be hit too, and its sets lie next to this one.
        let near = extent.start.max(at.offset.saturating_sub(NEARBY))..extent.end.min(at.offset + NEARBY);
        for offset in (near.start >> 8..near.end.div_ceil(256)).map(|number| number << 8) {
            let set = self.set(Location { offset, ..at });
            if (set[0].frame, set[0].start, set[0].length) != (frame, start, span.length) {
                *set = [span, set[0]];
            }
        }
        true
    }
}
