//! How reports show a place in the code.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::spaces::{AddressSpaces, View};
use super::table::address_label;
use crate::record::Mode;
use crate::symbols::{Location, demangle, file_name, short_name};

/// The cache of names starts afresh just under a size at which its table, of 8 MB, would double.
const CACHED_NAMES: usize = 229_000;

/// An address, written in hexadecimal: a JSON number could not hold the kernel's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address(pub u64);

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// What is known of the code at an address.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Code {
    /// The module's path on the recorded machine.
    pub module: String,
    /// The offset in the module's file, or from the kernel's start.
    pub module_offset: Address,
    /// The function whose symbol covers it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// How many bytes into the function it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function_offset: Option<u64>,
    /// Its source, as `file:line`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<String>,
}

impl fmt::Display for Code {
    /// `function+0x1c (file.c:12)`, with the module in place of what is not known.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.function, self.function_offset) {
            (Some(function), Some(offset)) => {
                write!(f, "{function}+{offset:#x} ({})", file_name(self.line.as_ref().unwrap_or(&self.module)))
            }
            _ => write!(f, "{}+{}", file_name(&self.module), self.module_offset),
        }
    }
}

/// A function as its symbol table has it.
pub(crate) struct Function {
    pub name: Arc<str>,
    /// The offsets that it covers in its module.
    pub extent: Range<u64>,
}

impl AddressSpaces {
    /// The function whose symbol covers a location. Inlined code belongs to the function that holds it.
    pub(crate) fn function(&mut self, location: Location) -> Option<Function> {
        let symbol = self.symbols.symbol(location)?;
        let key = (Location { offset: symbol.extent.start, ..location }, symbol.extent.end);
        let name = self.demangled.entry(key).or_insert_with(|| demangle(&symbol.name()).into());
        Some(Function { name: name.clone(), extent: symbol.extent })
    }

    /// The name of the function at an address, or else `module+0xoffset`. Answers are cached.
    #[inline]
    pub(crate) fn name_at(&mut self, view: &View, mode: Mode, address: u64) -> &str {
        let location = self.locate(view, mode, address);
        if !self.names.contains_key(&location) {
            if self.names.len() == CACHED_NAMES {
                self.names.clear();
            }
            let name = self.function(location).map(|function| function.name);
            let name = name.unwrap_or_else(|| address_label(self.symbols.module(location.module), location).into());
            self.names.insert(location, name);
        }
        &self.names[&location]
    }

    /// The address that a disassembly shows.
    pub(crate) fn address(&mut self, location: Location) -> Address {
        Address(self.symbols.address(location))
    }

    /// `None` if nothing is known but the address.
    pub(crate) fn describe(&mut self, location: Location) -> Option<Code> {
        let function = self.function(location);
        (function.is_some() || !location.is_unmapped()).then(|| Code {
            module: self.symbols.module(location.module).path.clone(),
            module_offset: Address(location.offset),
            function_offset: function.as_ref().map(|function| location.offset - function.extent.start),
            function: function.map(|function| function.name.to_string()),
            line: match self.symbols.generated_line(location) {
                Some((file, number)) => Some(format!("{file}:{number}")),
                None => self.symbols.binary(location.module).and_then(|binary| binary.line_at(location.offset)),
            },
        })
    }
}

/// A table's cell for a place in the code. The address beside it tells overloads apart.
pub(crate) fn code_cell(code: Option<&Code>) -> String {
    let shortened = |code: &Code| {
        Code { function: code.function.as_deref().map(|name| short_name(name).into()), ..code.clone() }.to_string()
    };
    code.map(shortened).unwrap_or_default()
}

/// A table's cell for a share.
pub(crate) fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}
