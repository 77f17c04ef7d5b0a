//! The stubs through which a file calls into libraries. No symbol table lists them.

use std::ops::Range;

use object::elf::SHF_ALLOC;
use object::read::elf::{ElfFile, FileHeader, Rel, Rela, SectionHeader};
use object::{Architecture, Object, ObjectSection};

use super::elf::{Bytes, Parsed};

/// Where a stub leads.
#[derive(Debug)]
pub(super) enum Target<'a> {
    Named(&'a [u8]),
    /// To the variant of a function that the resolver at this address picks.
    ChosenBy(u64),
}

/// Each stub's extent, and the address of the slot that it jumps through. Sorted.
#[derive(Debug, Default)]
pub(super) struct Stubs(Vec<(Range<u64>, u64)>);

impl Stubs {
    pub(super) fn of(elf: &Parsed<'_>) -> Self {
        let mut stubs = match elf.architecture() {
            Architecture::X86_64 => decoded(elf),
            _ => in_slot_order(elf).unwrap_or_default(),
        };
        stubs.sort_unstable_by_key(|(extent, _)| extent.start);
        Stubs(stubs)
    }

    pub(super) fn at(&self, address: u64) -> Option<(Range<u64>, u64)> {
        let after = self.0.partition_point(|(extent, _)| extent.start <= address);
        self.0[..after].last().filter(|(extent, _)| extent.contains(&address)).cloned()
    }
}

/// What the loader puts in a slot. Linkers put those relocations after the others, of which there may be millions.
pub(super) fn target<'a, Elf: FileHeader>(elf: &ElfFile<'a, Elf, Bytes<'a>>, slot: u64) -> Option<Target<'a>> {
    let (endian, bytes, symbols) = (elf.endian(), elf.data(), elf.elf_dynamic_symbol_table());
    let mut sections =
        elf.elf_section_table().iter().rev().filter(|section| section.sh_flags(endian).contains(SHF_ALLOC));
    let (symbol, addend) = sections.find_map(|section| match section.rela(endian, bytes).ok()? {
        Some((entries, _)) => {
            let entry = entries.iter().rfind(|entry| entry.r_offset(endian).into() == slot)?;
            Some((entry.symbol(endian, false), entry.r_addend(endian).into()))
        }
        None => {
            let (entries, _) = section.rel(endian, bytes).ok()??;
            Some((entries.iter().rfind(|entry| entry.r_offset(endian).into() == slot)?.symbol(endian), 0))
        }
    })?;
    let Some(index) = symbol else { return Some(Target::ChosenBy(addend as u64)) };
    symbols.symbol_name(endian, symbols.symbol(index).ok()?).ok().map(Target::Named)
}

/// Linkers lay x86-64 stubs out in many ways, but each is a `jmp *slot(%rip)` after optional prefixes.
fn decoded(elf: &Parsed<'_>) -> Vec<(Range<u64>, u64)> {
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    let mut stubs = Vec::new();
    for name in [".plt", ".plt.sec", ".plt.got", ".iplt"] {
        let Some(section) = elf.section_by_name(name) else { continue };
        let code = section.data().unwrap_or_default();
        // A static program's stubs are a jump and a `nop`, like those of `.plt.got`.
        let is_short = matches!(code, [0xff, 0x25, _, _, _, _, 0x66, 0x90, ..])
            || name == ".plt.got" && !code.starts_with(ENDBR64);
        let size = if is_short { 8 } else { 16 };
        for (index, stub) in code.chunks_exact(size).enumerate() {
            let jump = stub.strip_prefix(ENDBR64).unwrap_or(stub);
            if let [0xff, 0x25, a, b, c, d, rest @ ..] | [0xf2, 0xff, 0x25, a, b, c, d, rest @ ..] = jump {
                let start = section.address().wrapping_add((index * size) as u64);
                let after_jump = start.wrapping_add((size - rest.len()) as u64);
                let slot = after_jump.wrapping_add_signed(i32::from_le_bytes([*a, *b, *c, *d]).into());
                stubs.push((start..start.wrapping_add(size as u64), slot));
            }
        }
    }
    stubs
}

/// Elsewhere, stubs of one size follow a header in the order of their slots. Any other layout gets no names.
fn in_slot_order(elf: &Parsed<'_>) -> Option<Vec<(Range<u64>, u64)>> {
    let (header, size, reserved_slots) = match elf.architecture() {
        Architecture::Aarch64 => (32, 16, 3),
        Architecture::I386 => (16, 16, 3),
        Architecture::Riscv64 => (32, 16, 2),
        _ => return None,
    };
    let word = if elf.is_64() { 8 } else { 4 };
    let (code, table) =
        (elf.section_by_name(".plt")?, elf.section_by_name(".got.plt").or(elf.section_by_name(".got"))?);
    let (relocations, words) = if elf.is_64() { (".rela.plt", 3) } else { (".rel.plt", 2) };
    let count = elf.section_by_name(relocations)?.data().ok()?.len() as u64 / (words * word);
    let stub = |index: u64| {
        let start = code.address().wrapping_add(header + index * size);
        (start..start.wrapping_add(size), table.address().wrapping_add((reserved_slots + index) * word))
    };
    (code.size() == header + count * size).then(|| (0..count).map(stub).collect())
}
