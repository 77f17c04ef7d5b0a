//! Reports for people, laid out once and printed for a terminal or as Markdown.

use comfy_table::{CellAlignment, Table, presets};

use super::wording::{grouped, printable};

/// GitHub drops a step summary of more than 1 MiB, and refuses a comment of more than 65,536 characters.
const MARKDOWN_BUDGET: usize = 60_000;

/// Paragraphs and tables. All text in it is plain; printing escapes it.
#[derive(Debug, Default)]
pub(crate) struct Document {
    blocks: Vec<Block>,
}

#[derive(Debug)]
enum Block {
    Heading(String),
    Lines(Vec<String>),
    Sheet(Sheet),
}

/// A table. Columns that no row fills are left out.
#[derive(Debug, Default)]
pub(crate) struct Sheet {
    columns: Vec<(String, CellAlignment)>,
    rows: Vec<Vec<String>>,
}

impl Sheet {
    /// Adds columns of words.
    pub(crate) fn text(self, titles: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.columns(titles, CellAlignment::Left)
    }

    /// Adds columns of numbers.
    pub(crate) fn figures(self, titles: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.columns(titles, CellAlignment::Right)
    }

    fn columns(mut self, titles: impl IntoIterator<Item = impl Into<String>>, alignment: CellAlignment) -> Self {
        self.columns.extend(titles.into_iter().map(|title| (title.into(), alignment)));
        self
    }

    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        let mut cells: Vec<String> = cells.into_iter().collect();
        cells.resize(self.columns.len(), String::new());
        self.rows.push(cells);
    }

    fn drop_empty_columns(&mut self) {
        for column in (0..self.columns.len()).rev() {
            if self.rows.iter().all(|row| row[column].is_empty()) {
                self.columns.remove(column);
                self.rows.iter_mut().for_each(|row| drop(row.remove(column)));
            }
        }
    }

    fn terminal(&self) -> String {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(self.columns.iter().map(|(title, _)| printable(title)));
        table.add_rows(self.rows.iter().map(|row| row.iter().map(|cell| printable(cell))));
        for (column, (_, alignment)) in table.column_iter_mut().zip(&self.columns) {
            column.set_padding((0, 2)).set_cell_alignment(*alignment);
        }
        table.trim_fmt() + "\n"
    }

    fn markdown(&self, budget: usize) -> String {
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let rule = |alignment| if alignment == CellAlignment::Right { "--:" } else { ":--" };
        let mut text = line(self.columns.iter().map(|(title, _)| escaped(title)).collect())
            + &line(self.columns.iter().map(|(_, alignment)| rule(*alignment).into()).collect());
        let rows = self.rows.iter().map(|row| line(row.iter().map(|cell| escaped(cell)).collect()));
        text += &within(budget, rows);
        text
    }
}

impl Document {
    pub(crate) fn heading(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Heading(text.into()));
    }

    pub(crate) fn lines(&mut self, lines: impl IntoIterator<Item = String>) {
        let lines: Vec<String> = lines.into_iter().collect();
        if !lines.is_empty() {
            self.blocks.push(Block::Lines(lines));
        }
    }

    pub(crate) fn sheet(&mut self, mut sheet: Sheet) {
        if !sheet.rows.is_empty() {
            sheet.drop_empty_columns();
            self.blocks.push(Block::Sheet(sheet));
        }
    }

    pub(crate) fn terminal(&self) -> String {
        let blocks = self.blocks.iter().map(|block| match block {
            Block::Heading(text) => format!("{}\n", printable(text)),
            Block::Lines(lines) => lines.iter().map(|line| format!("{}\n", printable(line))).collect(),
            Block::Sheet(sheet) => sheet.terminal(),
        });
        blocks.collect::<Vec<_>>().join("\n")
    }

    /// GitHub-flavoured Markdown. It ends in an empty line, so that reports can be appended to each other.
    pub(crate) fn markdown(&self) -> String {
        let mut text = String::new();
        for block in &self.blocks {
            // Each block leaves a quarter of the room to those after it.
            let budget = MARKDOWN_BUDGET.saturating_sub(text.len()) * 3 / 4;
            text += &match block {
                Block::Heading(heading) => format!("### {}\n", escaped(heading)),
                Block::Lines(lines) => within(budget, lines.iter().map(|line| format!("- {}\n", escaped(line)))),
                Block::Sheet(sheet) => sheet.markdown(budget),
            };
            text.push('\n');
        }
        text
    }
}

/// Joins as many lines as fit in `budget` bytes, and says how many did not.
fn within(budget: usize, lines: impl ExactSizeIterator<Item = String>) -> String {
    let (mut text, count) = (String::new(), lines.len());
    for (index, line) in lines.enumerate() {
        if text.len() + line.len() > budget {
            return format!("{text}\nAnd {} more, which the JSON report has.\n", grouped((count - index) as u64));
        }
        text += &line;
    }
    text
}

/// Keeps text from becoming markup, a link, an emoji or a mention.
fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    let chars: Vec<char> = printable(text).chars().collect();
    for (index, &c) in chars.iter().enumerate() {
        let is_word = |index: usize| chars.get(index).is_some_and(|c| c.is_alphanumeric());
        let starts = |word: &str| chars[index..].iter().copied().take(word.len()).eq(word.chars());
        match c {
            '_' if is_word(index.wrapping_sub(1)) && is_word(index + 1) => escaped.push(c),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '&' => escaped.push_str("&amp;"),
            // GitHub finds mentions and addresses after unescaping, so only a word joiner stops them.
            '@' | '#' => escaped.extend(['\\', c, '\u{2060}']),
            ':' if starts("://") => escaped.extend([c, '\u{2060}']),
            'w' if starts("www.") => escaped.extend([c, '\u{2060}']),
            '\\' | '|' | '`' | '*' | '_' | '[' | ']' | '~' | '$' => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}

/// A number with commas between thousands, and at least three digits that matter.
pub(crate) fn number(value: f64) -> String {
    let size = value.abs();
    let decimals = match size {
        0.0 | 1e5.. => 0,
        1.0.. => 2,
        _ => (2.0 - size.log10().floor()).min(18.0) as usize,
    };
    let digits = format!("{size:.decimals$}");
    let (whole, fraction) = digits.split_at(digits.find('.').unwrap_or(digits.len()));
    let whole = whole.parse().map_or(whole.into(), grouped);
    format!("{}{whole}{fraction}", if value < 0.0 { "-" } else { "" })
}

/// An optional figure's cell.
pub(crate) fn cell<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map(show).unwrap_or_default()
}
