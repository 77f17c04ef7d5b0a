//! A function's source, with the counts and metrics of each line beside it.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use indexmap::IndexMap;

use super::ranking::Column;
use super::{By, Tally};
use crate::report::{Document, Sheet, cell};

/// So many lines without a cost are shown before and after each line that has one.
const CONTEXT: u32 = 4;
/// A recording can name any file, so no more than this is read.
const MAX_SOURCE_BYTES: u64 = 32 << 20;
const LINE_WIDTH: usize = 120;
const MAX_COLUMNS: usize = 6;

impl Tally {
    /// Adds a listing for each file that the split `by` has lines of. Files are looked for under `folder` first.
    pub(super) fn add_source(&self, document: &mut Document, by: By, folder: &Path) {
        let columns: Vec<Column<'_>> = self.columns().filter(|column| column.is_split(by)).take(MAX_COLUMNS).collect();
        let mut files: IndexMap<&str, BTreeMap<u32, &str>> = IndexMap::new();
        for label in self.events.iter().filter_map(|event| event.shares(by)).flat_map(|shares| shares.keys()) {
            let name = self.name_and_path(label).0;
            let line = name.rsplit_once(':').and_then(|(file, number)| Some((file, number.parse().ok()?)));
            let (file, number) = line.filter(|_| self.line_functions.contains_key(label)).unwrap_or((name, 0));
            files.entry(file).or_default().entry(number).or_insert(label);
        }
        for (file, costly) in files {
            let has_lines = !costly.contains_key(&0);
            let text = has_lines.then(|| read_source(file, folder)).flatten();
            document.lines([match &text {
                Some(_) => file.into(),
                None if has_lines => format!("{file} is not here; {} names its folder", crate::setting("source_dir")),
                None => format!("{file} has no line numbers; build it with -g"),
            }]);
            let source: Vec<&str> = text.iter().flat_map(|text| text.lines()).collect();
            let around = |&number: &u32| {
                number.saturating_sub(CONTEXT).max(1)..=number.saturating_add(CONTEXT).min(source.len() as u32)
            };
            let mut numbers: Vec<u32> = costly.keys().flat_map(around).chain(costly.keys().copied()).collect();
            numbers.sort_unstable();
            numbers.dedup();
            let mut sheet = Sheet::default().figures(["share"]).figures(columns.iter().map(|column| column.title()));
            sheet = sheet.figures(["line"]).text([""]);
            for (position, &number) in numbers.iter().enumerate() {
                if position > 0 && numbers[position - 1] + 1 < number && !source.is_empty() {
                    sheet.row(vec![String::new(); columns.len() + 1].into_iter().chain(["...".into()]));
                }
                let label = costly.get(&number);
                let share = cell(label.and_then(|label| columns[0].percent(by, label)), |share| format!("{share:.2}%"));
                let figures = columns.iter().map(|column| cell(label, |label| column.cell(by, label)));
                let code = source.get((number as usize).wrapping_sub(1)).map(|line| line.replace('\t', "    "));
                let words = [
                    cell(has_lines.then_some(number), |n| n.to_string()),
                    cell(code, |code| format!("{:.LINE_WIDTH$}", code.trim_end())),
                ];
                sheet.row([share].into_iter().chain(figures).chain(words));
            }
            document.sheet(sheet);
        }
    }
}

/// Tries `folder` with ever shorter ends of the recorded path, and the path itself if no folder was given.
fn read_source(recorded: &str, folder: &Path) -> Option<String> {
    let ends = recorded.match_indices('/').map(|(at, _)| &recorded[at + 1..]);
    let ends = [recorded.trim_start_matches('/')].into_iter().chain(ends).map(|end| folder.join(end));
    let own = folder.as_os_str().is_empty().then(|| recorded.into());
    let path =
        own.into_iter().chain(ends).find(|path| path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0))?;
    let mut bytes = Vec::new();
    std::fs::File::open(path).ok()?.take(MAX_SOURCE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}
