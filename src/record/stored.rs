//! The symbols that a recording carries for the files that it mapped.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// The functions that simpleperf's samples hit, by the recorded path of their file.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StoredFiles(Arc<BTreeMap<String, StoredFile>>);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct StoredFile {
    /// Whether it holds Dalvik bytecode.
    pub is_bytecode: bool,
    /// The address that the linker gave to the start of the code.
    pub code_address: u64,
    /// The file offset of the same. Old recordings lack it, and then it is that of the file's mapping.
    pub code_offset: Option<u64>,
    /// Each function's linked addresses and name.
    pub functions: Vec<(Range<u64>, String)>,
}

impl StoredFiles {
    pub(crate) fn get(&self, path: &str) -> Option<&StoredFile> {
        self.0.get(path)
    }

    pub(crate) fn insert(&mut self, path: String, file: StoredFile) {
        Arc::make_mut(&mut self.0).insert(path, file);
    }
}
