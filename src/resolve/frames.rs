//! Finds the frame at a location, and adds it to the table if it is new.
//!
//! All addresses of a function, or of one source line in it, share a frame. That makes stacks far fewer than they
//! would be by address.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::spans::RecentSpans;
use super::table::{FileId, Frame, FrameId, FunctionId, SourceLine, StackTable};
use crate::buffers::grown;
use crate::symbols::{CallId, Detail, Inlined, Location, ModuleId, ModuleKind, SourceFile, Symbols};

/// The cache of addresses starts afresh just under a size at which its table, of 9 MB, would double.
const CACHED_ADDRESSES: usize = 450_000;
const MAX_LASTING_ADDRESSES: usize = 20_000;

/// A table, with the indexes that keep each function and frame in it once.
#[derive(Default)]
pub(super) struct Frames {
    pub table: StackTable,
    functions: HashTable<FunctionId>,
    files: FxHashMap<String, FileId>,
    frames: FxHashMap<FrameKey, FrameId>,
    bare_addresses: FxHashMap<Location, FrameId>,
    /// By module: the frame of its code without a name.
    nameless: Vec<Option<FrameId>>,
    // The rest are caches, which spare a search of the symbols or a hash of a name.
    spans: RecentSpans,
    /// By module. One with source lines has no spans, and is spared the look.
    has_spans: Vec<bool>,
    by_address: HashTable<(u64, ModuleId, Option<FrameId>)>,
    /// By start and end, since newer generated code may start where older code did.
    by_symbol: FxHashMap<(Location, u64), FunctionId>,
    by_call: FxHashMap<(ModuleId, CallId), Option<InlinedCall>>,
    by_source_file: FxHashMap<(ModuleId, SourceFile), Option<FileId>>,
}

/// The function that was inlined, and the line of the call.
type InlinedCall = (FunctionId, Option<SourceLine>);

/// What tells frames apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FrameKey {
    inlined_into: Option<FrameId>,
    function: FunctionId,
    line: Option<SourceLine>,
    /// Perfetto knows a frame by its address, so an innermost frame must not share one with a frame inside it.
    holds_inlined_call: bool,
}

impl Frames {
    /// The innermost frame at a location, if the code there has a name.
    #[inline]
    pub fn named(&mut self, symbols: &mut Symbols, detail: Detail, location: Location) -> Option<FrameId> {
        if self.has_spans.get(location.module.index()) == Some(&true)
            && let Some(frame) = self.spans.get(location)
        {
            return Some(frame);
        }
        let key = (location.offset, location.module);
        match self.by_address.find(FxBuildHasher.hash_one(key), |entry| (entry.0, entry.1) == key) {
            Some(&(.., frame)) => frame,
            None => self.look_up(symbols, detail, location),
        }
    }

    /// The frame that gathers a module's code without a name, such as `[libz.so.1]`.
    #[inline]
    pub fn of_module(&mut self, symbols: &Symbols, module: ModuleId) -> FrameId {
        if let Some(&Some(frame)) = self.nameless.get(module.index()) {
            return frame;
        }
        let name = format!("[{}]", symbols.module(module).name().trim_matches(['[', ']']));
        let frame = self.made_up(symbols, module, &name);
        *grown(&mut self.nameless, module.0).insert(frame)
    }

    /// A frame that stands for no function.
    pub fn made_up(&mut self, symbols: &Symbols, module: ModuleId, name: &str) -> FrameId {
        self.table.add_modules(|id| symbols.module(id), module);
        let function = self.function(module, name);
        self.frame(FrameKey::of(function), Location { module, offset: 0 })
    }

    /// Whether a table that is never emptied can afford a frame for this address.
    pub fn has_room_for(&self, location: Location) -> bool {
        self.bare_addresses.len() < MAX_LASTING_ADDRESSES || self.bare_addresses.contains_key(&location)
    }

    /// The frame of one address alone.
    pub fn of_address(&mut self, symbols: &Symbols, location: Location) -> FrameId {
        *self.bare_addresses.entry(location).or_insert_with(|| {
            self.table.add_modules(|id| symbols.module(id), location.module);
            self.table.add_frame(Frame { function: None, inlined_into: None, line: None, location })
        })
    }

    fn function(&mut self, module: ModuleId, symbol: &str) -> FunctionId {
        let (table, hash) = (&mut self.table, FxBuildHasher.hash_one((module, symbol)));
        self.functions.find(hash, |&id| table.symbol(id) == (module, symbol)).copied().unwrap_or_else(|| {
            let id = table.add_function(module, symbol);
            *self.functions.insert_unique(hash, id, |&id| FxBuildHasher.hash_one(table.symbol(id))).get()
        })
    }

    fn frame(&mut self, key: FrameKey, location: Location) -> FrameId {
        let frame = Frame { function: Some(key.function), inlined_into: key.inlined_into, line: key.line, location };
        *self.frames.entry(key).or_insert_with(|| self.table.add_frame(frame))
    }

    fn line(&mut self, inlined: &Inlined, module: ModuleId, (file, number): (SourceFile, u32)) -> Option<SourceLine> {
        let file = self.by_source_file.entry((module, file)).or_insert_with(|| {
            Some(*self.files.entry(inlined.path(file)?).or_insert_with_key(|path| self.table.add_file(path)))
        });
        Some(SourceLine { file: (*file)?, number })
    }

    #[inline(never)]
    fn look_up(&mut self, symbols: &mut Symbols, detail: Detail, location: Location) -> Option<FrameId> {
        self.table.add_modules(|id| symbols.module(id), location.module);
        // Newer generated code may lie inside older code, so there a function's extent promises nothing.
        let is_generated = matches!(symbols.module(location.module).kind, ModuleKind::Generated { .. });
        let (detail, mut frame) = (detail.of(symbols.module(location.module)), None);
        if let Some(symbol) = symbols.symbol(location) {
            let start = Location { offset: symbol.extent.start, ..location };
            let function = self.by_symbol.get(&(start, symbol.extent.end)).copied().unwrap_or_else(|| {
                let function = self.function(location.module, &symbol.name());
                self.by_symbol.insert((start, symbol.extent.end), function);
                function
            });
            let extent = symbol.extent;
            let binary = symbols.binary(location.module).filter(|_| detail >= Detail::Inlined);
            let dwarf = binary.and_then(|binary| Some((binary.inlined()?, binary.address_of(location.offset)?)));
            frame = dwarf.and_then(|(inlined, address)| self.within(function, inlined, address, detail, location));
            if let Some((path, number)) = symbols.generated_line(location).filter(|_| detail == Detail::Lines) {
                let file = *self.files.entry(path.into()).or_insert_with_key(|path| self.table.add_file(path));
                let key = FrameKey { line: Some(SourceLine { file, number }), ..FrameKey::of(function) };
                frame = Some(self.frame(key, location));
            }
            if frame.is_none() {
                let whole = *frame.insert(self.frame(FrameKey::of(function), start));
                if !is_generated && self.spans.insert(location, extent, whole) {
                    *grown(&mut self.has_spans, location.module.0) = true;
                    return frame;
                }
            }
        }
        if self.by_address.len() == CACHED_ADDRESSES {
            self.by_address.clear();
            self.by_call.clear();
        }
        let entry = (location.offset, location.module, frame);
        let hash = |entry: &(u64, ModuleId, Option<FrameId>)| FxBuildHasher.hash_one((entry.0, entry.1));
        self.by_address.insert_unique(hash(&entry), entry, hash);
        frame
    }

    /// The innermost frame at an address in `function`. `None` if all of the function is one frame.
    fn within(
        &mut self,
        function: FunctionId,
        inlined: &Inlined,
        address: u64,
        detail: Detail,
        location: Location,
    ) -> Option<FrameId> {
        let has_lines = detail == Detail::Lines && inlined.covers(address);
        let calls = inlined.at(address);
        (calls.is_some() || has_lines).then_some(())?;
        let (mut key, module) = (FrameKey::of(function), location.module);
        for call in calls.into_iter().flatten() {
            let known = self.by_call.get(&(module, call)).copied().unwrap_or_else(|| {
                let function = inlined.name(call).map(|name| self.function(module, &String::from_utf8_lossy(name)));
                let site = has_lines.then(|| self.line(inlined, module, inlined.call_site(call)?)).flatten();
                *self.by_call.entry((module, call)).or_insert(function.map(|function| (function, site)))
            });
            if let Some((function, line)) = known {
                let caller = self.frame(FrameKey { line, holds_inlined_call: has_lines, ..key }, location);
                key = FrameKey { inlined_into: Some(caller), ..FrameKey::of(function) };
            }
        }
        key.line = has_lines.then(|| self.line(inlined, module, inlined.line_at(address)?)).flatten();
        Some(self.frame(key, location))
    }
}

impl FrameKey {
    fn of(function: FunctionId) -> Self {
        FrameKey { inlined_into: None, function, line: None, holds_inlined_call: false }
    }
}
