//! Follows which function, file and line the cost lines of a profile belong to.
//!
//! Callgrind writes a name once, as `fn=(7) main`, and later only as `fn=(7)`. It writes a line's
//! number relative to that of the cost line before.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::Result;
use crate::read::feed::Feed;
use crate::read::text::number;
use crate::record::{Callee, CodeCost, Record};

/// The names of one kind, by their numbers.
#[derive(Default)]
struct Names(FxHashMap<u64, Rc<str>>);

impl Names {
    fn resolve(&mut self, text: &[u8]) -> Result<Rc<str>, &'static str> {
        let name = |text: &[u8]| Rc::from(if text == b"???" { "".into() } else { String::from_utf8_lossy(text) });
        match text.strip_prefix(b"(").and_then(number::integer) {
            Some((id, b")")) => self.0.get(&id).cloned().ok_or("the line refers to a name that no line has defined"),
            Some((id, [b')', text @ ..])) => {
                Ok(self.0.entry(id).insert_entry(name(text.trim_ascii_start())).get().clone())
            }
            _ => Ok(name(text)),
        }
    }
}

/// What the lines before a call's cost line say. A callee's module and file default to the caller's.
#[derive(Default)]
struct Call {
    module: Option<Rc<str>>,
    file: Option<Rc<str>>,
    count: Option<u64>,
}

pub(super) struct Location {
    /// Which of the columns before the costs is the line's number, if any is.
    pub line_column: Option<usize>,
    modules: Names,
    files: Names,
    functions: Names,
    module: Rc<str>,
    function: Rc<str>,
    function_file: Rc<str>,
    file: Rc<str>,
    line: u64,
    callee: Rc<str>,
    call: Call,
}

impl Default for Location {
    fn default() -> Self {
        Location {
            line_column: Some(0),
            modules: Names::default(),
            files: Names::default(),
            functions: Names::default(),
            module: Rc::default(),
            function: Rc::default(),
            function_file: Rc::default(),
            file: Rc::default(),
            line: 0,
            callee: Rc::default(),
            call: Call::default(),
        }
    }
}

impl Location {
    /// Takes a line of the form `key=value`.
    pub fn set(&mut self, key: &[u8], value: &[u8]) -> Result<(), &'static str> {
        match key {
            b"ob" => self.module = self.modules.resolve(value)?,
            b"fl" => {
                self.file = self.files.resolve(value)?;
                self.function_file = self.file.clone();
            }
            b"fi" | b"fe" => self.file = self.files.resolve(value)?,
            b"fn" => {
                self.function = self.functions.resolve(value)?;
                self.function_file = self.file.clone();
            }
            b"cob" => self.call.module = Some(self.modules.resolve(value)?),
            b"cfi" | b"cfl" => self.call.file = Some(self.files.resolve(value)?),
            b"cfn" => self.callee = self.functions.resolve(value)?,
            b"calls" => self.call.count = Some(number::integer(value).ok_or("the number of calls is missing")?.0),
            // The target of a jump may define a name that later lines use.
            b"jfi" => drop(self.files.resolve(value)?),
            b"jfn" | b"frfn" => drop(self.functions.resolve(value)?),
            _ => {}
        }
        Ok(())
    }

    /// Takes the columns of a cost line.
    pub fn move_to<'a>(&mut self, mut columns: impl Iterator<Item = &'a [u8]>) -> Result<(), &'static str> {
        let Some(position) = self.line_column.and_then(|column| columns.nth(column)) else { return Ok(()) };
        let value = |text: &[u8]| match text.strip_prefix(b"0x") {
            Some(hex) => u64::from_str_radix(str::from_utf8(hex).ok()?, 16).ok(),
            None => number::integer(text).map(|(value, _)| value),
        };
        let line = match position {
            b"*" => Some(self.line),
            [b'+', step @ ..] => value(step).map(|step| self.line.saturating_add(step)),
            [b'-', step @ ..] => value(step).map(|step| self.line.saturating_sub(step)),
            _ => value(position),
        };
        self.line = line.ok_or("the line's position is no number")?;
        Ok(())
    }

    pub fn send(&mut self, costs: &[u64], feed: &mut Feed<'_>) -> Result<()> {
        let call = if self.call.count.is_some() { std::mem::take(&mut self.call) } else { Call::default() };
        let callee = call.count.map(|calls| Callee {
            module: call.module.as_ref().unwrap_or(&self.module),
            file: call.file.as_ref().unwrap_or(&self.file),
            function: &self.callee,
            calls,
        });
        if costs.is_empty() && callee.is_none() {
            return Ok(());
        }
        feed.send(Record::Cost(&CodeCost {
            module: &self.module,
            function: &self.function,
            function_file: &self.function_file,
            file: &self.file,
            line: self.line.try_into().unwrap_or(0),
            callee,
            costs,
        }))
    }
}
