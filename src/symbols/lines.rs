//! The line table of one DWARF unit.

use std::ops::Range;

use addr2line::gimli;

use super::dwarf::UnitRef;

/// A place in the source, by the number that its unit has for the file. Line 0 means that the code has no line.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct FileLine {
    pub file: u32,
    pub line: u32,
}

const STRETCH: usize = 16;
/// A line program has at least about so many bytes for each row that is kept.
const BYTES_PER_ROW: usize = 8;

#[derive(Default)]
pub(super) struct LineTable {
    /// The addresses at which the source line changes, as the program gives them.
    rows: Vec<(u64, FileLine)>,
    /// Stretches of rows, in order of their first addresses. A search of all rows would miss the CPU's cache at most steps.
    stretches: Vec<(u64, Range<u32>)>,
}

impl LineTable {
    pub fn of(unit: UnitRef<'_>) -> Self {
        let Some(program) = unit.line_program.clone() else { return LineTable::default() };
        let mut all = Vec::<(u64, FileLine)>::with_capacity(program.header().raw_program_buf().len() / BYTES_PER_ROW);
        let (mut rows, mut sequences, mut start) = (program.rows(), Vec::new(), 0);
        // Damage ends the table, and the whole sequences before it stand.
        while let Ok(Some((_, row))) = rows.next_row() {
            let line = row.line().filter(|_| !row.end_sequence()).map_or(0, |line| line.get() as u32);
            let place = FileLine { file: row.file_index() as u32, line };
            match all[start..].last_mut() {
                Some(last) if last.0 == row.address() => last.1 = place,
                Some(last) if last.1 == place => {}
                _ => all.push((row.address(), place)),
            }
            if row.end_sequence() {
                sequences.push(std::mem::replace(&mut start, all.len())..all.len());
            }
        }
        // Linkers leave the code that they have dropped at 0.
        sequences.retain(|sequence| all[sequence.start].0 != 0);
        sequences.sort_by_key(|sequence| all[sequence.start].0);
        let stretches = sequences.into_iter().flat_map(|sequence| {
            sequence.clone().step_by(STRETCH).map(move |first| first as u32..sequence.end.min(first + STRETCH) as u32)
        });
        LineTable { stretches: stretches.map(|rows| (all[rows.start as usize].0, rows)).collect(), rows: all }
    }

    pub fn at(&self, address: u64) -> Option<FileLine> {
        let (_, rows) = self.stretches[..self.stretches.partition_point(|(start, _)| *start <= address)].last()?;
        let rows = &self.rows[rows.start as usize..rows.end as usize];
        let before = rows.iter().filter(|&&(start, _)| start <= address).count();
        rows[..before].last().map(|&(_, place)| place).filter(|place| place.line != 0)
    }
}

/// The path of one of a unit's source files, as the compiler saw it.
pub(super) fn source_path(unit: UnitRef<'_>, file: u32) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let entry = header.file(file.into())?;
    let text = |value: gimli::AttributeValue<_>| unit.attr_string(value).ok();
    // Folder 0 is the one that the compiler ran in.
    let folder = entry.directory(header).filter(|_| entry.directory_index() != 0).and_then(text);
    let mut path = String::new();
    for part in [unit.comp_dir, folder, Some(text(entry.path_name())?)].into_iter().flatten() {
        let part = part.to_string_lossy();
        if part.starts_with('/') {
            path.clear();
        } else if !path.is_empty() && !path.ends_with('/') {
            path.push('/');
        }
        path += &part;
    }
    Some(path)
}
