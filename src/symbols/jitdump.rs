//! Reads a jitdump file, in which a JIT compiler logs each function with its address, time and source lines.
//!
//! Addresses are reused, so they do not identify code. The functions are laid end to end instead, as if they were a
//! library, and each is mapped into its process at the time that it was logged.

use std::io::{BufReader, Read, Seek};
use std::ops::Range;

use addr2line::gimli::{EndianSlice, Reader, RunTimeEndian};
use object::elf::{EM_386, EM_ARM};
use rustc_hash::FxHashMap;

use super::text::{NamePool, PooledName};
use crate::record::Nanos;

const MAGIC: u32 = 0x4a69_5444;
const FILE_HEADER: usize = 40;
const RECORD_HEADER: usize = 16;
const USES_CYCLE_COUNTER: u64 = 1;

const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;

/// Of a load, which ends in the code itself, only so many bytes are read. They hold the fields and the name.
const MAX_LOAD: u64 = 4096;
/// The source lines past so many bytes of one function's table are left out.
const MAX_DEBUG_INFO: u64 = 16 << 20;
/// Stands for the source file of the entry before.
const SAME_FILE: &[u8] = b"\xff";
/// V8 pads the header with this. It adds the size of an ELF header to the address of each line, for `perf inject`.
const V8_PADDING: u32 = 0xdead_beef;

/// V8 can take a path from memory that it has freed, and the allocator has then overwritten up to so many bytes.
const OVERWRITTEN: usize = 32;

type Fields<'a> = EndianSlice<'a, RunTimeEndian>;

/// A function at one address.
#[derive(Debug, Clone)]
pub(super) struct Function {
    /// When it got there.
    pub time: Nanos,
    pub addresses: Range<u64>,
    /// Where it begins when all are laid end to end.
    pub offset: u64,
    name: PooledName,
    /// Its part of [`Jitdump::lines`].
    lines: Range<usize>,
}

/// The source line of a function's code from `offset` bytes into it.
#[derive(Debug, Clone, Copy)]
struct Line {
    offset: u64,
    file: PooledName,
    number: u32,
}

#[derive(Debug, Default)]
pub(super) struct Jitdump {
    /// In the file's order.
    pub functions: Vec<Function>,
    /// Whether the times are of the monotonic clock, and not of the processor's cycle counter.
    pub is_monotonic: bool,
    /// Whether the file was read to its end without damage.
    pub is_whole: bool,
    lines: Vec<Line>,
    names: NamePool,
}

/// What one record leaves for later ones.
#[derive(Default)]
struct Pending {
    /// The line tables of functions that have yet to be loaded, by address.
    tables: FxHashMap<u64, Vec<u8>>,
    /// Positions in [`Jitdump::functions`], by the compiler's own numbers.
    by_index: FxHashMap<u64, usize>,
    /// What was added to the address of each line. Only V8 adds anything.
    line_bias: u64,
}

impl Jitdump {
    /// `None` if it is no jitdump file. Damage ends the reading, and the functions before it stand.
    pub fn read(file: impl Read + Seek) -> Option<Self> {
        let (mut file, mut header) = (BufReader::with_capacity(64 << 10, file), [0; FILE_HEADER]);
        file.read_exact(&mut header).ok()?;
        let is_its_order = |&endian: &RunTimeEndian| Fields::new(&header, endian).read_u32() == Ok(MAGIC);
        let endian = [RunTimeEndian::Little, RunTimeEndian::Big].into_iter().find(is_its_order)?;
        let at = |offset: usize| Fields::new(&header[offset..], endian);
        let (size, machine, padding) = (at(8).read_u32().ok()?, at(12).read_u32().ok()?, at(16).read_u32().ok()?);
        file.seek_relative(size.checked_sub(FILE_HEADER as u32)?.into()).ok()?;
        let is_32_bit = [EM_386, EM_ARM].iter().any(|own| u32::from(own.0) == machine);
        let elf_header = if is_32_bit { 0x34 } else { 0x40 };
        let pending = Pending { line_bias: if padding == V8_PADDING { elf_header } else { 0 }, ..Pending::default() };
        let mut dump =
            Jitdump { is_monotonic: at(32).read_u64().ok()? & USES_CYCLE_COUNTER == 0, ..Jitdump::default() };
        dump.is_whole = dump.read_records(&mut file, endian, pending).is_some();
        Some(dump)
    }

    fn read_records(
        &mut self,
        file: &mut BufReader<impl Read + Seek>,
        endian: RunTimeEndian,
        mut pending: Pending,
    ) -> Option<()> {
        let mut bytes = Vec::new();
        loop {
            bytes.clear();
            if file.take(RECORD_HEADER as u64).read_to_end(&mut bytes).ok()? == 0 {
                return Some(());
            }
            let mut header = Fields::new(&bytes, endian);
            let (kind, size, time) = (header.read_u32().ok()?, header.read_u32().ok()?, header.read_u64().ok()?);
            let size = u64::from(size).checked_sub(RECORD_HEADER as u64)?;
            let wanted = match kind {
                CODE_LOAD | CODE_MOVE => size.min(MAX_LOAD),
                DEBUG_INFO => size.min(MAX_DEBUG_INFO),
                _ => 0,
            };
            bytes.clear();
            (file.take(wanted).read_to_end(&mut bytes).ok()? as u64 == wanted).then_some(())?;
            file.seek_relative((size - wanted) as i64).ok()?;
            let body = Fields::new(&bytes, endian);
            match kind {
                CODE_LOAD => self.load(time, body, &mut pending)?,
                CODE_MOVE => self.relocate(time, body, &pending)?,
                DEBUG_INFO => drop(pending.tables.insert({ body }.read_u64().ok()?, body.to_vec())),
                _ => {}
            }
        }
    }

    fn load(&mut self, time: Nanos, mut body: Fields<'_>, pending: &mut Pending) -> Option<()> {
        let [_task, _virtual_address, address, size, index] = words(&mut body)?;
        let name = body.read_null_terminated_slice().unwrap_or(body);
        let addresses = address..address.checked_add(size)?;
        let first_line = self.lines.len();
        // V8 marks its baseline code with `^`, and gives it the lines of the bytecode, whose offsets are not the code's.
        let is_baseline =
            pending.line_bias != 0 && name.splitn(2, |&byte| byte == b':').any(|part| part.starts_with(b"^"));
        if let Some(table) = pending.tables.remove(&address).filter(|_| !is_baseline) {
            self.read_lines(Fields::new(&table, body.endian()), &addresses, &name, pending.line_bias);
            self.lines[first_line..].sort_by_key(|line| line.offset);
        }
        let name = self.names.add(&name);
        pending.by_index.insert(index, self.functions.len());
        self.add(time, addresses, name, first_line..self.lines.len())
    }

    fn relocate(&mut self, time: Nanos, mut body: Fields<'_>, pending: &Pending) -> Option<()> {
        let [_task, _virtual_address, _old_address, address, size, index] = words(&mut body)?;
        let Function { name, lines, .. } = self.functions[*pending.by_index.get(&index)?].clone();
        self.add(time, address..address.checked_add(size)?, name, lines)
    }

    fn add(&mut self, time: Nanos, addresses: Range<u64>, name: PooledName, lines: Range<usize>) -> Option<()> {
        let offset = self.functions.last().map_or(0, |last| last.extent().end);
        offset.checked_add(addresses.end - addresses.start)?;
        self.functions.push(Function { time, addresses, offset, name, lines });
        Some(())
    }

    /// Adds the lines of the function `name`, up to any damage.
    fn read_lines(&mut self, mut table: Fields<'_>, function: &Range<u64>, name: &[u8], bias: u64) -> Option<()> {
        let [_function, count] = words(&mut table)?;
        let offset_of = |address: u64| address.checked_sub(bias)?.checked_sub(function.start);
        let is_entry = |mut rest: Fields<'_>| {
            rest.read_u64().ok().and_then(offset_of).is_some_and(|offset| offset <= function.end - function.start)
        };
        let mut file = self.lines.last().map(|line| line.file).unwrap_or_default();
        for _ in 0..count {
            let (address, number, _column) = (table.read_u64().ok()?, table.read_u32().ok()?, table.read_u32().ok()?);
            // An overwritten path has zeros in it, so V8's paths end only where the next entry or the padding begins.
            let mut ends = memchr::memchr_iter(0, &table);
            let end = ends.find(|&end| bias == 0 || is_entry(table.range_from(end + 1..)));
            let end = end.or_else(|| Some(table.iter().rposition(|&byte| byte != 0)? + 1))?;
            let mut path = table.split(end).ok()?.slice();
            table.skip(1).ok()?;
            if path.contains(&0) {
                path = path_in_name(name, path).unwrap_or_default();
            }
            if path != SAME_FILE && path != self.names.get(file) {
                file = self.names.add(path);
            }
            self.lines.push(Line { offset: offset_of(address).unwrap_or(0), file, number });
        }
        Some(())
    }

    fn at(&self, offset: u64) -> Option<&Function> {
        let before = &self.functions[..self.functions.partition_point(|function| function.offset <= offset)];
        before.last().filter(|function| function.extent().contains(&offset))
    }

    pub fn function_at(&self, offset: u64) -> Option<(Range<u64>, &[u8])> {
        self.at(offset).map(|function| (function.extent(), self.names.get(function.name)))
    }

    /// The address at which the code ran.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.at(offset).map(|function| function.addresses.start + (offset - function.offset))
    }

    /// The source file and line.
    pub fn line_at(&self, offset: u64) -> Option<(&[u8], u32)> {
        let function = self.at(offset)?;
        let lines = &self.lines[function.lines.clone()];
        let line = lines[..lines.partition_point(|line| line.offset <= offset - function.offset)].last()?;
        Some((self.names.get(line.file), line.number)).filter(|(file, number)| !file.is_empty() && *number != 0)
    }
}

impl Function {
    fn extent(&self) -> Range<u64> {
        self.offset..self.offset + (self.addresses.end - self.addresses.start)
    }
}

/// The path in a name such as `JS:*parse /app/index.js:1:2`, if it is what remains of `overwritten`.
fn path_in_name<'a>(name: &'a [u8], overwritten: &[u8]) -> Option<&'a [u8]> {
    let up_to_path = name.rsplitn(3, |&byte| byte == b':').nth(2)?;
    let (before, path) = up_to_path.split_at(up_to_path.len().checked_sub(overwritten.len())?);
    (before.ends_with(b" ") && path.get(OVERWRITTEN..) == overwritten.get(OVERWRITTEN..)).then_some(path)
}

fn words<const N: usize>(fields: &mut Fields<'_>) -> Option<[u64; N]> {
    let mut words = [0; N];
    for word in &mut words {
        *word = fields.read_u64().ok()?;
    }
    Some(words)
}
