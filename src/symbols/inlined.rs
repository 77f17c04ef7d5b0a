//! Finds the inlined functions and source lines at an address, reading only the units that are asked about.
//!
//! addr2line can say this too, but first parses every unit's abbreviations, and then a unit's every entry and its
//! line table. That was a third of the time to convert a recording of Python. A test holds this to its answers.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use addr2line::gimli::{self, AttributeValue, DebugInfoOffset, DwTag, UnitOffset};

use super::dwarf::{Contents, Section, UnitRef};
use super::elf::ElfFile;
use super::lines::{LineTable, source_path};
use super::split::{SplitFiles, SplitPlaces, SplitUnit};

#[cfg(all(test, target_os = "linux"))]
mod tests;

type Entry = gimli::DebuggingInformationEntry<Section>;

/// A name is usually one or two references away.
const MAX_REFERENCES: usize = 16;
/// A unit with so many bytes of code is read ahead, until they add up to the second figure. That takes about 20 ms.
const LARGE_UNIT: u64 = 16 << 10;
const READ_AHEAD: u64 = 2 << 20;

pub(crate) struct Inlined {
    own: Units,
    supplement: Option<Units>,
    /// The positions of its own units.
    by_address: Extents<usize>,
    /// The units borrow from these two, which are therefore declared, and dropped, last.
    split_files: SplitFiles,
    _contents: Contents,
}

struct Units {
    dwarf: Arc<gimli::Dwarf<Section>>,
    /// In order of offset.
    list: Vec<Unit>,
}

struct Unit {
    header: gimli::UnitHeader<Section>,
    parsed: OnceLock<Option<Box<gimli::Unit<Section>>>>,
    split: OnceLock<Option<Box<SplitUnit>>>,
    /// Those at its top level, and then also those within types and other functions, which are rare.
    functions: [OnceLock<Extents<Function>>; 2],
    lines: OnceLock<LineTable>,
}

struct Function {
    entry: UnitOffset,
    /// In order of depth and address. All of a function's ranges share them.
    calls: Arc<OnceLock<Vec<Call>>>,
}

/// One range of an inlined function's code.
struct Call {
    /// How many others it is inlined into.
    depth: usize,
    range: Range<u64>,
    entry: UnitOffset,
}

/// An inlined call, which has the same id at each of its addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CallId(usize, UnitOffset);

/// A source file, as one unit knows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct SourceFile {
    unit: usize,
    number: u32,
}

impl Inlined {
    /// `None` if the file has no DWARF. `supplement` is the file in which `dwz` has put what it shares with others.
    pub(super) fn load(file: &ElfFile, supplement: Option<&ElfFile>, split: SplitPlaces) -> Option<Self> {
        let mut contents = Contents::default();
        let dwarf = Arc::new(contents.dwarf(file, supplement)?);
        let own = Units::new(dwarf.clone());
        let (mut extents, mut is_listed) = (Vec::new(), vec![false; own.list.len()]);
        for list in dwarf.debug_aranges.headers().map_while(Result::ok) {
            let Some(index) = own.holding(list.debug_info_offset()) else { continue };
            is_listed[index] = true;
            extents.extend(list.entries().flatten().map(|entry| (entry.range(), index)));
        }
        // Clang writes no such lists.
        for index in (0..own.list.len()).filter(|&index| !is_listed[index]) {
            let ranges = own.parse(index).and_then(|unit| unit.unit_ranges().ok());
            extents.extend(ranges.into_iter().flatten().map_while(Result::ok).map(|range| (range, index)));
        }
        Some(Inlined {
            by_address: Extents::new(extents),
            own,
            supplement: dwarf.sup.clone().map(Units::new),
            split_files: SplitFiles::new(split),
            _contents: contents,
        })
    }

    /// Reads the largest units before they are asked about, for as long as `is_wanted` says.
    /// They take longest, and are the likeliest to be.
    pub(super) fn read_ahead(&self, with_lines: bool, is_wanted: impl Fn() -> bool) {
        let mut sizes: Vec<(usize, u64)> = (0..self.own.list.len()).map(|index| (index, 0)).collect();
        for &(range, _, index) in &self.by_address.0 {
            sizes[index].1 = sizes[index].1.saturating_add(range.end.saturating_sub(range.begin));
        }
        sizes.retain(|&(_, size)| size >= LARGE_UNIT);
        sizes.sort_by_key(|&(_, size)| Reverse(size));
        let mut left = READ_AHEAD;
        for (index, size) in sizes {
            let Some(rest) = left.checked_sub(size).filter(|_| is_wanted()) else { return };
            left = rest;
            self.functions(index, false);
            with_lines.then(|| self.lines(index));
        }
    }

    fn functions(&self, index: usize, goes_deep: bool) -> Option<(UnitRef<'_>, &Extents<Function>)> {
        let unit = self.entries(&self.own, index)?;
        Some((unit, self.own.list[index].functions[usize::from(goes_deep)].get_or_init(|| functions(unit, goes_deep))))
    }

    fn lines(&self, index: usize) -> Option<&LineTable> {
        let unit = self.own.parse(index)?;
        Some(self.own.list[index].lines.get_or_init(|| LineTable::of(unit)))
    }

    /// A unit's entries, which with split DWARF are in another file than its lines.
    fn entries<'a>(&'a self, file: &'a Units, index: usize) -> Option<UnitRef<'a>> {
        let unit = file.parse(index)?;
        let split = file.list[index].split.get_or_init(|| self.split_files.unit(unit).map(Box::new));
        Some(split.as_ref().map_or(unit, |split| split.entries()))
    }

    /// The calls that are inlined at an address, outermost first. `None` if its function has none anywhere.
    pub fn at(&self, address: u64) -> Option<impl Iterator<Item = CallId>> {
        let function_in = |index: usize, goes_deep: bool| {
            let (unit, functions) = self.functions(index, goes_deep)?;
            let function = functions.holding(address).next()?;
            Some((index, function.calls.get_or_init(|| calls(unit, function.entry))))
        };
        let search = |goes_deep| self.by_address.holding(address).find_map(|&index| function_in(index, goes_deep));
        let (index, calls) = search(false).or_else(|| search(true)).filter(|(_, calls)| !calls.is_empty())?;
        Some((0..).map_while(move |depth| {
            let after = calls.partition_point(|call| (call.depth, call.range.start) <= (depth, address));
            let call = calls[..after].last().filter(|call| call.depth == depth && address < call.range.end)?;
            Some(CallId(index, call.entry))
        }))
    }

    /// Whether any unit describes the code at an address.
    pub fn covers(&self, address: u64) -> bool {
        self.by_address.holding(address).next().is_some()
    }

    /// The source line at an address, which is in the innermost function there.
    pub fn line_at(&self, address: u64) -> Option<(SourceFile, u32)> {
        self.by_address.holding(address).find_map(|&index| {
            let found = self.lines(index)?.at(address)?;
            Some((SourceFile { unit: index, number: found.file }, found.line))
        })
    }

    /// The source line in the caller at which a call was inlined.
    pub fn call_site(&self, CallId(unit, offset): CallId) -> Option<(SourceFile, u32)> {
        let entry = self.entries(&self.own, unit)?.entry(offset).ok()?;
        let AttributeValue::FileIndex(number) = entry.attr_value(gimli::DW_AT_call_file)? else { return None };
        let line = entry.attr_value(gimli::DW_AT_call_line)?.udata_value().filter(|&line| line != 0)?;
        Some((SourceFile { unit, number: number as u32 }, line as u32))
    }

    pub fn path(&self, file: SourceFile) -> Option<String> {
        source_path(self.own.parse(file.unit)?, file.number)
    }

    /// The mangled name of the function that was inlined, or else its plain one.
    pub fn name(&self, CallId(mut index, mut offset): CallId) -> Option<&[u8]> {
        let mut file = &self.own;
        for _ in 0..MAX_REFERENCES {
            let unit = self.entries(file, index)?;
            let entry = unit.entry(offset).ok()?;
            let first_of = |names: &[gimli::DwAt]| names.iter().find_map(|&name| entry.attr_value(name));
            if let Some(name) =
                first_of(&[gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name, gimli::DW_AT_name])
            {
                return unit.attr_string(name).ok().map(|name| name.slice());
            }
            let target = match first_of(&[gimli::DW_AT_abstract_origin, gimli::DW_AT_specification])? {
                AttributeValue::UnitRef(target) => {
                    offset = target;
                    continue;
                }
                // A split unit's offsets are not those of the program's own sections.
                AttributeValue::DebugInfoRef(target) if unit.dwo_id.is_none() => target,
                AttributeValue::DebugInfoRefSup(target) => {
                    file = self.supplement.as_ref()?;
                    target
                }
                _ => return None,
            };
            index = file.holding(target)?;
            offset = target.to_unit_offset(&file.list[index].header)?;
        }
        None
    }
}

impl Units {
    fn new(dwarf: Arc<gimli::Dwarf<Section>>) -> Self {
        let unit = |header| Unit {
            header,
            parsed: OnceLock::new(),
            split: OnceLock::new(),
            functions: Default::default(),
            lines: OnceLock::new(),
        };
        let list = dwarf.units().map_while(Result::ok).map(unit).collect();
        Units { dwarf, list }
    }

    fn holding(&self, offset: DebugInfoOffset) -> Option<usize> {
        self.list.partition_point(|unit| unit.header.debug_info_offset() <= Some(offset)).checked_sub(1)
    }

    fn parse(&self, index: usize) -> Option<UnitRef<'_>> {
        let Unit { header, parsed, .. } = &self.list[index];
        Some(parsed.get_or_init(|| self.dwarf.unit(*header).ok().map(Box::new)).as_ref()?.unit_ref(&self.dwarf))
    }
}

fn functions(unit: UnitRef<'_>, goes_deep: bool) -> Extents<Function> {
    let mut extents = Vec::new();
    let enters = |tag| goes_deep || [gimli::DW_TAG_namespace, gimli::DW_TAG_module].contains(&tag);
    // Damage ends the walk, and what came before it stands.
    let _ = walk(unit, unit.header.root_offset(), gimli::DW_TAG_subprogram, enters, |entry, _, ranges| {
        let calls = Arc::default();
        extents.extend(ranges.map(|range| (range, Function { entry, calls: Arc::clone(&calls) })));
    });
    Extents::new(extents)
}

fn calls(unit: UnitRef<'_>, function: UnitOffset) -> Vec<Call> {
    let mut calls = Vec::new();
    let enters = |tag| {
        [
            gimli::DW_TAG_inlined_subroutine,
            gimli::DW_TAG_lexical_block,
            gimli::DW_TAG_try_block,
            gimli::DW_TAG_catch_block,
        ]
        .contains(&tag)
    };
    let _ = walk(unit, function, gimli::DW_TAG_inlined_subroutine, enters, |entry, depth, ranges| {
        calls.extend(ranges.map(|range| Call { depth, range: range.begin..range.end, entry }));
    });
    calls.sort_unstable_by_key(|call| (call.depth, call.range.start));
    calls
}

/// Visits each `wanted` entry under `root` that has code, with how many such it lies within.
/// An entry that it need not enter is stepped over, if it says where it ends.
fn walk(
    unit: UnitRef<'_>,
    root: UnitOffset,
    wanted: DwTag,
    enters: impl Fn(DwTag) -> bool,
    mut visit: impl FnMut(UnitOffset, usize, &mut dyn Iterator<Item = gimli::Range>),
) -> gimli::Result<()> {
    let (mut entries, mut entry) = (unit.entries_raw(Some(root))?, Entry::null());
    entries.read_entry(&mut entry)?;
    // The depth that `entries` counts from, and those of the wanted entries that are open.
    let (mut base, mut open) = (0, Vec::new());
    while let depth @ 1.. = base + entries.next_depth() {
        let mut before = entries.clone();
        let Some(kind) = entries.read_abbreviation()? else { continue };
        while open.pop_if(|&mut open| open >= depth).is_some() {}
        let place_of = |names: &[gimli::DwAt]| kind.attributes().iter().position(|spec| names.contains(&spec.name()));
        if kind.tag() == wanted && place_of(&[gimli::DW_AT_low_pc, gimli::DW_AT_ranges]).is_some() {
            before.read_entry(&mut entry)?;
            let mut ranges = unit.die_ranges(&entry)?.map_while(Result::ok).filter(|range| range.begin < range.end);
            visit(entry.offset(), open.len(), &mut ranges);
            open.push(depth);
        }
        let mut specs = kind.attributes();
        if let Some(place) =
            (kind.has_children() && !enters(kind.tag())).then(|| place_of(&[gimli::DW_AT_sibling])).flatten()
        {
            entries.skip_attributes(&specs[..place])?;
            if let AttributeValue::UnitRef(next) = entries.read_attribute(specs[place])?.raw_value()
                && next >= entries.next_offset()
            {
                (entries, base) = (unit.entries_raw(Some(next))?, depth);
                continue;
            }
            specs = &specs[place + 1..];
        }
        entries.skip_attributes(specs)?;
    }
    Ok(())
}

/// Address ranges that seldom overlap, in order. Each has the highest end so far, which says how far back to look.
struct Extents<T>(Vec<(gimli::Range, u64, T)>);

impl<T> Extents<T> {
    fn new(mut extents: Vec<(gimli::Range, T)>) -> Self {
        // Linkers leave the code that they have dropped at 0.
        extents.retain(|(range, _)| range.begin != 0);
        extents.sort_by_key(|(range, _)| range.begin);
        let with_reach = |reach: &mut u64, (range, value): (gimli::Range, T)| {
            *reach = range.end.max(*reach);
            Some((range, *reach, value))
        };
        Extents(extents.into_iter().scan(0, with_reach).collect())
    }

    fn holding(&self, address: u64) -> impl Iterator<Item = &T> {
        let before = &self.0[..self.0.partition_point(|(range, ..)| range.begin <= address)];
        let reaching = before.iter().rev().take_while(move |(_, reach, _)| address < *reach);
        reaching.filter(move |(range, ..)| address < range.end).map(|(.., value)| value)
    }
}
