//! The one table of functions, frames and call stacks that resolved samples refer to.
//!
//! A stack is a list of functions and not of addresses, so processes share it wherever they were loaded.

use std::borrow::Cow;
use std::ops::Range;

use crate::symbols::{Location, Module, ModuleId, demangle};

/// A function's position in a [`StackTable`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct FunctionId(pub u32);

/// A frame's position in a [`StackTable`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct FrameId(pub u32);

/// A stack's position in a [`StackTable`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct StackId(pub u32);

/// A source file's position in a [`StackTable`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct FileId(pub u32);

/// A line of a source file, counted from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct SourceLine {
    pub file: FileId,
    pub number: u32,
}

/// A module and a symbol. All of a module's code without a name is one function, such as `[libz.so.1]`.
#[derive(Debug, Clone)]
struct Function {
    module: ModuleId,
    /// Where its mangled name is in [`StackTable::names`].
    symbol: Range<usize>,
}

/// One step of a call stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Frame {
    /// `None` if the frame is a bare address.
    pub function: Option<FunctionId>,
    /// The frame of the caller, if this function was inlined into it.
    pub inlined_into: Option<FrameId>,
    /// The line that ran, or that made the call. Only the two finest kinds of [`Detail`](super::Detail) give lines.
    pub line: Option<SourceLine>,
    /// The first address that was found in this frame.
    pub location: Location,
}

/// How many entries of each kind a table has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct TableSize {
    pub modules: usize,
    pub functions: usize,
    pub files: usize,
    pub frames: usize,
    pub stacks: usize,
    /// The bytes of all names, and the frames of all stacks.
    pub names: usize,
    pub stack_frames: usize,
}

/// Entries are only ever added at the end, so another thread can keep a copy with [`StackTable::append`].
#[derive(Debug, Default)]
pub(crate) struct StackTable {
    modules: Vec<Module>,
    names: String,
    functions: Vec<Function>,
    /// Where each path is in `names`.
    files: Vec<Range<usize>>,
    frames: Vec<Frame>,
    /// Where each stack is in `stack_frames`.
    stacks: Vec<Range<usize>>,
    stack_frames: Vec<FrameId>,
}

impl StackTable {
    pub fn module(&self, id: ModuleId) -> &Module {
        &self.modules[id.index()]
    }

    /// A function's module and mangled name.
    pub fn symbol(&self, id: FunctionId) -> (ModuleId, &str) {
        let function = &self.functions[id.0 as usize];
        (function.module, &self.names[function.symbol.clone()])
    }

    /// A source file's path, as the compiler saw it.
    pub fn file(&self, id: FileId) -> &str {
        &self.names[self.files[id.0 as usize].clone()]
    }

    pub fn frame(&self, id: FrameId) -> &Frame {
        &self.frames[id.0 as usize]
    }

    /// A stack's frames, outermost first. Each stands for one recorded address, and may be inlined into others.
    pub fn stack(&self, id: StackId) -> &[FrameId] {
        &self.stack_frames[self.stacks[id.0 as usize].clone()]
    }

    /// A frame and the frames that it is inlined into, innermost first.
    pub fn with_inliners(&self, id: FrameId) -> impl Iterator<Item = FrameId> {
        std::iter::successors(Some(id), |&id| self.frame(id).inlined_into)
    }

    /// A stack's frames with all inlined functions, innermost first.
    pub fn calls(&self, id: StackId) -> impl Iterator<Item = FrameId> {
        self.stack(id).iter().rev().flat_map(|&frame| self.with_inliners(frame))
    }

    /// What a frame is called: its demangled function, or else `module+0xoffset`.
    pub fn label(&self, id: FrameId) -> Cow<'_, str> {
        let Frame { function, location, .. } = *self.frame(id);
        match function {
            Some(function) => demangle(self.symbol(function).1),
            None => address_label(self.module(location.module), location).into(),
        }
    }

    pub fn size(&self) -> TableSize {
        TableSize {
            modules: self.modules.len(),
            functions: self.functions.len(),
            files: self.files.len(),
            frames: self.frames.len(),
            stacks: self.stacks.len(),
            names: self.names.len(),
            stack_frames: self.stack_frames.len(),
        }
    }

    /// Adds the entries that `source` has gained since it had the size `since`.
    pub fn append(&mut self, source: &StackTable, since: TableSize) {
        self.modules.extend_from_slice(&source.modules[since.modules..]);
        self.names.push_str(&source.names[since.names..]);
        self.functions.extend_from_slice(&source.functions[since.functions..]);
        self.files.extend_from_slice(&source.files[since.files..]);
        self.frames.extend_from_slice(&source.frames[since.frames..]);
        self.stacks.extend_from_slice(&source.stacks[since.stacks..]);
        self.stack_frames.extend_from_slice(&source.stack_frames[since.stack_frames..]);
    }

    /// Drops the entries that came after the table had this size.
    pub fn truncate(&mut self, size: TableSize) {
        self.modules.truncate(size.modules);
        self.names.truncate(size.names);
        self.functions.truncate(size.functions);
        self.files.truncate(size.files);
        self.frames.truncate(size.frames);
        self.stacks.truncate(size.stacks);
        self.stack_frames.truncate(size.stack_frames);
    }

    /// Adds those of a recording's modules that the table lacks.
    pub(super) fn add_modules<'a>(&mut self, module: impl Fn(ModuleId) -> &'a Module, highest: ModuleId) {
        self.modules.extend((self.modules.len() as u32..=highest.0).map(|id| module(ModuleId(id)).clone()));
    }

    pub(super) fn add_function(&mut self, module: ModuleId, symbol: &str) -> FunctionId {
        self.functions.push(Function { module, symbol: self.names.len()..self.names.len() + symbol.len() });
        self.names.push_str(symbol);
        FunctionId(self.functions.len() as u32 - 1)
    }

    pub(super) fn add_file(&mut self, path: &str) -> FileId {
        self.files.push(self.names.len()..self.names.len() + path.len());
        self.names.push_str(path);
        FileId(self.files.len() as u32 - 1)
    }

    pub(super) fn add_frame(&mut self, frame: Frame) -> FrameId {
        self.frames.push(frame);
        FrameId(self.frames.len() as u32 - 1)
    }

    pub(super) fn add_stack(&mut self, frames: &[FrameId]) -> StackId {
        self.stacks.push(self.stack_frames.len()..self.stack_frames.len() + frames.len());
        self.stack_frames.extend_from_slice(frames);
        StackId(self.stacks.len() as u32 - 1)
    }
}

/// `module+0xoffset`, or the bare address if no mapping covers it.
pub(super) fn address_label(module: &Module, location: Location) -> String {
    let offset = location.offset;
    if location.is_unmapped() { format!("{offset:#x}") } else { format!("{}+{offset:#x}", module.name()) }
}
