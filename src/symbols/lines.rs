//! The line table of one DWARF unit.

use addr2line::gimli;

use super::dwarf::UnitRef;

/// A place in the source, by the number that its unit has for the file. Line 0 means that the code has no line.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct FileLine {
    pub file: u32,
    pub line: u32,
}

/// The addresses at which the source line changes, in order.
#[derive(Default)]
pub(super) struct LineTable(Vec<(u64, FileLine)>);

impl LineTable {
    pub fn of(unit: UnitRef<'_>) -> Self {
        let Some(program) = unit.line_program.clone() else { return LineTable::default() };
        let (mut rows, mut all, mut sequences) = (program.rows(), Vec::<(u64, FileLine)>::new(), Vec::new());
        let mut start = 0;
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
        LineTable(sequences.into_iter().flat_map(|sequence| all[sequence].iter().copied()).collect())
    }

    pub fn at(&self, address: u64) -> Option<FileLine> {
        let before = &self.0[..self.0.partition_point(|&(start, _)| start <= address)];
        before.last().map(|&(_, place)| place).filter(|place| place.line != 0)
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
