//! The modules of one recording, gathered from its mappings.

use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::apk::{self, Library};
use super::finder::Finder;
use super::kernel::RecordedKernel;
use super::machine::is_other_file;
use super::modules::{FirstMapping, KernelPart, Module, ModuleId, ModuleKind, Process, file_name};
use crate::record::{Inode, Mapping};

pub(super) const KERNEL: &str = "[kernel.kallsyms]";
/// How the kernel's names begin for the functions that it generates.
const KERNEL_GENERATED: [&str; 5] =
    ["bpf_prog_", "bpf_trampoline_", "bpf_dispatcher_", "ftrace_trampoline", "kprobe_insn_page"];
/// A file is looked for in the containers of the first so many processes that map it.
const MAX_PIDS: usize = 8;

#[derive(Default)]
pub(super) struct RecordedModules {
    modules: IndexMap<Module, FirstMapping, FxBuildHasher>,
    pub kernel: RecordedKernel,
    /// The libraries of each APK, by its recorded path.
    archives: FxHashMap<String, Vec<Library>>,
    /// Whether the build id that was recorded for an inode is that of another file.
    wrong_ids: FxHashMap<(Vec<u8>, Option<Inode>), bool>,
}

impl RecordedModules {
    pub fn new() -> Self {
        let mut modules = RecordedModules::default();
        modules.add(Module::new("[unknown]", &[], ModuleKind::Unknown));
        modules.add(Module::new("[kernel]", &[], ModuleKind::Kernel { part: KernelPart::Unmapped, base: 0 }));
        modules.add(Module::new("[no address]", &[], ModuleKind::Unknown));
        modules
    }

    pub fn len(&self) -> usize {
        self.modules.len()
    }

    pub fn get(&self, id: ModuleId) -> (&Module, &FirstMapping) {
        self.modules.get_index(id.index()).expect("only `add` makes an id")
    }

    pub fn iter(&self) -> impl Iterator<Item = (ModuleId, &Module)> {
        (0..).map(ModuleId).zip(self.modules.keys())
    }

    pub fn add(&mut self, module: Module) -> ModuleId {
        let entry = self.modules.entry(module);
        let id = ModuleId(entry.index() as u32);
        entry.or_default();
        id
    }

    pub fn add_generated(&mut self, process: Process, from_jitdump: bool) -> ModuleId {
        self.add(Module::new("[jit]", &[], ModuleKind::Generated { process, from_jitdump }))
    }

    fn add_mapped(&mut self, module: Module, mapping: FirstMapping) -> ModuleId {
        let entry = self.modules.entry(module);
        let id = ModuleId(entry.index() as u32);
        let pid = mapping.pids.first().copied();
        let pids = &mut entry.or_insert(mapping).pids;
        pids.extend(pid.filter(|pid| pids.len() < MAX_PIDS && !pids.contains(pid)));
        id
    }

    /// The module of a file that a process mapped, and the offset in that module at which the mapping starts.
    pub fn add_file(&mut self, finder: &Finder, mapping: &Mapping<'_>) -> (ModuleId, u64) {
        let in_archive = self.library_in_archive(finder, mapping);
        let (path, file_offset) = match &in_archive {
            Some((path, offset)) => (path.as_bytes(), *offset),
            None => (mapping.path_bytes, mapping.file_offset),
        };
        let mut first = FirstMapping::of(&Mapping { file_offset, ..*mapping });
        let inode = mapping.inode.filter(|_| mapping.build_id.is_empty());
        let mut module = Module::new(path, mapping.build_id, ModuleKind::File(inode));
        let key = (module.build_id.clone(), mapping.inode);
        if *self.wrong_ids.entry(key).or_insert_with(|| finder.has_hosts_id(&module, &first)) {
            module = Module::new(path, &[], ModuleKind::File(mapping.inode));
            first.had_wrong_id = true;
        }
        (self.add_mapped(module, first), file_offset)
    }

    /// The path of the library that a mapping of an APK shows, and the mapping's offset in that library.
    fn library_in_archive(&mut self, finder: &Finder, mapping: &Mapping<'_>) -> Option<(String, u64)> {
        (finder.options.enabled && mapping.path.ends_with(".apk") && mapping.executable).then_some(())?;
        let libraries = self.archives.entry(mapping.path.into()).or_insert_with(|| {
            let place = finder.rooted(mapping.path.as_ref());
            let is_replaced =
                finder.options.symfs.is_none() && mapping.inode.is_some_and(|own| is_other_file(&place, own));
            if finder.has_recorded_files() && !is_replaced { apk::libraries(&place) } else { Vec::new() }
        });
        let library = libraries.iter().find(|library| library.bytes.contains(&mapping.file_offset))?;
        let path = [mapping.path, apk::SEPARATOR, &library.name].concat();
        Some((path, mapping.file_offset - library.bytes.start))
    }

    /// The module of a part of the kernel, and its addresses. `None` if they were hidden from the recorder.
    pub fn add_kernel(&mut self, mapping: &Mapping<'_>) -> Option<(ModuleId, Range<u64>)> {
        let mut range = mapping.start..mapping.start.saturating_add(mapping.length);
        let name = file_name(mapping.path).trim_matches(['[', ']']);
        let (path, part) = if let Some(symbol) = mapping.path.strip_prefix(KERNEL) {
            self.kernel.build_id = mapping.build_id.into();
            let is_given = !symbol.is_empty() && mapping.file_offset != 0;
            self.kernel.reference = is_given.then(|| (symbol.into(), mapping.file_offset));
            // Old versions of perf let the kernel's mapping begin at 0, over every process.
            if range.start < mapping.file_offset / 2 {
                range.start = mapping.file_offset;
            }
            (KERNEL, KernelPart::Core)
        } else if mapping.path.starts_with('[') && KERNEL_GENERATED.iter().any(|start| name.starts_with(start)) {
            (mapping.path, KernelPart::Function { name: name.into(), length: mapping.length })
        } else {
            (mapping.path, KernelPart::Loadable { name: name.split(".ko").next().unwrap_or(name).replace('-', "_") })
        };
        (range.start != 0).then_some(())?;
        Some((self.add(Module::new(path, mapping.build_id, ModuleKind::Kernel { part, base: range.start })), range))
    }
}
