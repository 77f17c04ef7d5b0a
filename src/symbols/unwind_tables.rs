//! A file's call frame information, which says how to find the caller at each address.
//!
//! framehop applies the rules, but where there is no rule it silently follows the frame pointer, which may
//! hold anything. So the tables also say whether they have a rule at all.

use std::num::NonZeroU16;
use std::ops::Range;
use std::sync::Arc;

use addr2line::gimli::{self, BaseAddresses, CfaRule, EndianSlice, LittleEndian, RegisterRule, UnwindSection, X86_64};
use framehop::ExplicitModuleSectionInfo;
use object::{Architecture, Object, ObjectSection};

use super::elf::ElfFile;

/// A table as framehop takes it. Its addresses are those that the linker gave.
pub(crate) type UnwindModule = Arc<framehop::Module<Arc<[u8]>>>;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The two sections that hold such tables. Programs use the first for exceptions, and the second is for debuggers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Section {
    EhFrame,
    DebugFrame,
}

pub(super) struct UnwindTable {
    section: Section,
    bytes: Arc<[u8]>,
    bases: BaseAddresses,
    is_arm64: bool,
    /// Each function's addresses and the offset of its entry, in order.
    functions: Vec<(Range<u64>, usize)>,
    pub module: UnwindModule,
}

/// Runs `body` with `$name` bound to the gimli type of a table's section.
macro_rules! with_section {
    ($section:expr, $bytes:expr, $is_arm64:expr, |$name:ident| $body:expr) => {{
        let vendor = if $is_arm64 { gimli::Vendor::AArch64 } else { gimli::Vendor::Default };
        if $section == Section::EhFrame {
            let mut $name = gimli::EhFrame::new($bytes, LittleEndian);
            $name.set_address_size(8);
            $name.set_vendor(vendor);
            $body
        } else {
            let mut $name = gimli::DebugFrame::new($bytes, LittleEndian);
            $name.set_address_size(8);
            $name.set_vendor(vendor);
            $body
        }
    }};
}

impl UnwindTable {
    pub fn read(file: &ElfFile, section: Section) -> Option<Self> {
        let elf = file.parse()?;
        let addresses =
            |name: &str| elf.section_by_name(name).map(|it| it.address()..it.address().saturating_add(it.size()));
        let bytes = |name: &str| file.section(name).filter(|bytes| !bytes.is_empty()).map(Arc::<[u8]>::from);
        let lowest = file.segments.iter().map(|segment| segment.address).min()?;
        let mut info = ExplicitModuleSectionInfo { base_svma: lowest, ..Default::default() };
        let mut bases = BaseAddresses::default();
        let bytes = if section == Section::EhFrame {
            (info.eh_frame_svma, info.eh_frame_hdr_svma) = (addresses(".eh_frame"), addresses(".eh_frame_hdr"));
            info.eh_frame_hdr = bytes(".eh_frame_hdr");
            bases = bases.set_eh_frame(info.eh_frame_svma.as_ref()?.start);
            info.eh_frame.insert(bytes(".eh_frame")?).clone()
        } else {
            info.debug_frame.insert(bytes(".debug_frame")?).clone()
        };
        let is_arm64 = elf.architecture() == Architecture::Aarch64;
        let mut functions = with_section!(section, &bytes, is_arm64, |section| functions_of(&section, &bases));
        functions.sort_unstable_by_key(|(range, _)| range.start);
        let module = framehop::Module::new(String::new(), lowest..lowest.checked_add(u32::MAX.into())?, lowest, info);
        Some(UnwindTable { section, bytes, bases, is_arm64, functions, module: Arc::new(module) })
    }

    /// `None` unless it has a rule for an address that framehop can apply, and then the rule itself if it is a plain one.
    /// Past the first frame of an x86-64 stack, framehop knows only the stack pointer and the frame pointer.
    pub fn rule(&self, address: u64, is_first_frame: bool) -> Option<Option<PlainFrame>> {
        let before = &self.functions[..self.functions.partition_point(|(range, _)| range.start <= address)];
        let &(_, offset) = before.last().filter(|(range, _)| range.contains(&address))?;
        let mut context = gimli::UnwindContext::new();
        let row = with_section!(self.section, &self.bytes, self.is_arm64, |section| {
            let function = section.fde_from_offset(&self.bases, offset.into(), UnwindSection::cie_from_offset).ok()?;
            let is_signal_frame = function.is_signal_trampoline();
            Some(function.unwind_info_for_address(&section, &self.bases, &mut context, address).ok()?)
                .filter(|_| !(is_signal_frame || is_first_frame || self.is_arm64))
        });
        match row.map(|row| (row, row.cfa())) {
            Some((row, &CfaRule::RegisterAndOffset { register, offset })) => {
                [X86_64::RSP, X86_64::RBP].contains(&register).then(|| PlainFrame::of(row, register, offset))
            }
            _ => Some(None),
        }
    }
}

/// The frame of an x86-64 function during a call, as nearly all are: its return address is its highest word.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PlainFrame {
    /// How far the frame's top is above the frame pointer if `uses_frame_pointer`, and else above the stack pointer.
    pub size: u32,
    pub uses_frame_pointer: bool,
    /// How far below the top the caller's frame pointer is, if the function has saved it.
    pub saved_frame_pointer: Option<NonZeroU16>,
}

impl PlainFrame {
    fn of(row: &gimli::UnwindTableRow<usize>, register: gimli::Register, offset: i64) -> Option<Self> {
        (row.register(X86_64::RA) == Some(RegisterRule::Offset(-8)) && row.register(X86_64::RSP).is_none())
            .then_some(())?;
        let saved_frame_pointer = match row.register(X86_64::RBP) {
            None | Some(RegisterRule::SameValue) => None,
            Some(RegisterRule::Offset(offset)) => Some(NonZeroU16::new(offset.checked_neg()?.try_into().ok()?)?),
            Some(_) => return None,
        };
        Some(PlainFrame {
            size: offset.try_into().ok()?,
            uses_frame_pointer: register == X86_64::RBP,
            saved_frame_pointer,
        })
    }
}

/// Damage ends the list, and the entries before it stand.
fn functions_of<'a, S: UnwindSection<Bytes<'a>>>(section: &S, bases: &BaseAddresses) -> Vec<(Range<u64>, usize)> {
    let (mut entries, mut functions) = (section.entries(bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let gimli::CieOrFde::Fde(partial) = entry
            && let Ok(function) = partial.parse(S::cie_from_offset)
            // Linkers leave the code that they have dropped at 0.
            && function.initial_address() != 0
        {
            functions.push((function.initial_address()..function.end_address(), function.offset()));
        }
    }
    functions
}
