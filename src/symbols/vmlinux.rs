//! The kernel's ELF image, which unlike kallsyms also has inlined functions and source lines.

use std::path::{Path, PathBuf};

use object::read::elf::{FileHeader, SectionHeader, Sym};

use super::binary::Binary;
use super::elf::{Bytes, ElfFile, for_class};
use super::finder::{Finder, same_build};
use super::kernel::RecordedKernel;
use super::snapshot::Snapshot;

/// Where distributions and `make install` put it.
const USUAL_PLACES: [&str; 5] = [
    "/usr/lib/debug/boot/vmlinux-RELEASE",
    "/usr/lib/debug/lib/modules/RELEASE/vmlinux",
    "/boot/vmlinux-RELEASE",
    "/lib/modules/RELEASE/build/vmlinux",
    "/vmlinux",
];

/// Where the image may be on the recorded machine, or on one with the same kernel.
pub(super) fn usual_places(finder: &Finder) -> Vec<PathBuf> {
    let release = finder.kernel_release.as_deref().filter(|release| !release.contains('/')).unwrap_or_default();
    USUAL_PLACES.iter().map(|place| place.replace("RELEASE", release).into()).collect()
}

/// The image at `path`, if it has the recorded build id, for a kernel that was mapped at `base`.
/// Where no id was recorded, only the user's choice will do.
pub(super) fn open(finder: &Finder, path: &Path, kernel: &RecordedKernel, base: u64) -> Option<Binary> {
    let file = ElfFile::open(path)?;
    let is_vouched_for = kernel.build_id.is_empty() && finder.options.vmlinux.as_deref() == Some(path);
    (is_vouched_for || same_build(&kernel.build_id, &file.build_id)).then_some(())?;
    let (reference, recorded) = kernel.reference.as_ref()?;
    let linked = for_class!(file, address_of_symbol, (&file.snapshot, reference.as_bytes()))?;
    let mut binary = finder.with_debug_file(file, path);
    binary.linked_base = Some(base.wrapping_sub(*recorded).wrapping_add(linked));
    Some(binary)
}

fn address_of_symbol<'a, Elf: FileHeader>(
    elf: &object::read::elf::ElfFile<'a, Elf, Bytes<'a>>,
    (file, name): (&Snapshot, &[u8]),
) -> Option<u64> {
    let (endian, table) = (elf.endian(), elf.elf_symbol_table());
    let (offset, size) = elf.elf_section_table().section(table.string_section()).ok()?.file_range(endian)?;
    let (strings, name) = (file.copy(offset, size)?, [name, b"\0"].concat());
    let is_named =
        |symbol: &&Elf::Sym| strings.get(symbol.st_name(endian) as usize..).is_some_and(|own| own.starts_with(&name));
    Some(table.symbols().iter().find(is_named)?.st_value(endian).into())
}
