//! Builds a table from code that arrives already named, as Valgrind's does.

use rustc_hash::FxHashMap;

use super::table::{FileId, Frame, FrameId, FunctionId, SourceLine, StackId, StackTable};
use crate::symbols::{Location, Module, ModuleId, ModuleKind};

/// A table in which each frame is a stack by itself.
#[derive(Default)]
pub(crate) struct NamedCode {
    pub table: StackTable,
    /// Each module's id and functions, by their names.
    modules: FxHashMap<String, (ModuleId, FxHashMap<String, FunctionId>)>,
    files: FxHashMap<String, FileId>,
    frames: FxHashMap<(FunctionId, Option<SourceLine>), (FrameId, StackId)>,
}

impl NamedCode {
    /// The frame of a function or of one of its lines, and the stack that holds only that frame.
    pub fn add(&mut self, module: &str, function: &str, line: Option<(&str, u32)>) -> (FrameId, StackId) {
        let (table, next_module) = (&mut self.table, ModuleId(self.modules.len() as u32));
        let (module, functions) = entry(&mut self.modules, module, || {
            let added = Module::new(module, &[], ModuleKind::Unknown);
            table.add_modules(|_| &added, next_module);
            (next_module, FxHashMap::default())
        });
        let function = *entry(functions, function, || table.add_function(*module, function));
        let line = line
            .map(|(path, number)| SourceLine { file: *entry(&mut self.files, path, || table.add_file(path)), number });
        *self.frames.entry((function, line)).or_insert_with(|| {
            let location = Location { module: *module, offset: 0 };
            let frame = table.add_frame(Frame { function: Some(function), inlined_into: None, line, location });
            (frame, table.add_stack(&[frame]))
        })
    }
}

/// Copies the name only if it is new.
fn entry<'a, T>(map: &'a mut FxHashMap<String, T>, name: &str, make: impl FnOnce() -> T) -> &'a mut T {
    if !map.contains_key(name) {
        map.insert(name.into(), make());
    }
    map.get_mut(name).expect("the name has just been found or added")
}
