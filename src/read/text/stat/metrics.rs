//! The lines that hold metrics and no count.

use super::figure::{self, Figure, Table};
use super::row::{Remarks, Row};
use super::search::Form;
use super::{Line, Reader, human, json};
use crate::Result;
use crate::read::feed::Feed;
use crate::read::text::number;

/// A table has a column for each of up to 500 metrics.
const MAX_TITLES_BYTES: usize = 65_536;

impl Reader {
    fn separator(&self) -> Option<&[u8]> {
        if let Some(Form::Separated(separator)) = &self.form { Some(separator) } else { None }
    }

    /// The figure that a line of the latest form ends with.
    #[inline]
    pub(super) fn figure_in<'a>(&self, line: &'a [u8]) -> Option<Figure<'a>> {
        self.separator().map_or_else(|| Figure::after_hash(line), |separator| Figure::in_last_fields(line, separator))
    }

    /// Whether a line of `-x` stands for a row that the default report hides. It has times, but no count or event.
    pub(super) fn is_hidden_row(&self, line: &[u8]) -> bool {
        let is_of_hidden_group = !self.runs.printed.follows_row() && self.figure_in(line).is_some();
        self.separator().is_some()
            && (is_of_hidden_group || figure::hidden_group(line).is_some())
            && figure::after_origin(line, self.separator()).1.first().is_some_and(|count| count.is_empty())
    }

    /// Takes a line that follows a row, and has a metric or the title of hidden rows in place of a count.
    pub(super) fn further_metric(&mut self, line: &[u8], feed: &mut Feed<'_>) -> Result<()> {
        let figure = self.figure_in(line);
        let hidden = figure::hidden_group(line);
        if hidden.is_none() && self.runs.printed.follows_row() {
            return figure.map_or(Ok(()), |figure| self.runs.push_figure(figure, &Row::default(), feed));
        }
        let (origin, fields) = figure::after_origin(line, self.separator());
        if let Some(pmu) = hidden {
            self.runs.printed.follow_hidden_rows(pmu);
            // In `-x`, the running percentage and three empty fields come before the title.
            let percent = self.separator().and(fields.iter().nth_back(4)).and_then(|field| number::plain(field, true));
            let running = percent.map(|(percent, _)| percent.to_f64() as f32).or(human::remarks(line).running);
            self.runs.remark(Remarks { running, noise: None });
        }
        figure.map_or(Ok(()), |figure| self.runs.push_figure(figure, &origin, feed))
    }

    /// Returns whether the line has the titles of a table, or the first metric of hidden rows for people.
    pub(super) fn begins_metrics(&mut self, line: &Line<'_>, followed_row: bool, feed: &mut Feed<'_>) -> Result<bool> {
        let text = line.text.trim_ascii();
        if followed_row
            && self.separator().is_none()
            && figure::hidden_group(text).and(Figure::after_hash(text)).is_some()
        {
            self.follows_row = true;
            return self.further_metric(text, feed).map(|()| true);
        }
        let follows_heading = followed_row && self.report.is_some() && !self.runs.has_waiting_rows();
        let table = Some(text)
            .filter(|text| text.len() < MAX_TITLES_BYTES)
            .and_then(|text| Table::parse(text, follows_heading));
        Ok(table.map(|table| self.table = Some(table)).is_some())
    }

    /// Returns whether the line is a row of the open table.
    pub(super) fn table_row(&mut self, line: &Line<'_>, feed: &mut Feed<'_>) -> Result<bool> {
        match self.table.as_ref().and_then(|table| table.row(line.text.trim_ascii())) {
            Some(Ok((origin, figures))) if line.is_whole || origin.time.is_none() => {
                self.runs.push_table_row(&origin, &figures, feed)?
            }
            Some(_) if !line.is_whole => self.is_cut = true,
            Some(_) if self.runs.has_rows() || self.report.is_some() => self.runs.flaws.add_unreadable(line.number),
            _ => {
                // A program's output may come between intervals, but not between the rows of one report.
                self.table.take_if(|_| self.runs.time().is_none() && !line.text.trim_ascii().is_empty());
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns whether an object had any metrics.
    #[inline]
    pub(super) fn json_metrics(&mut self, metrics: &json::Metrics<'_>, feed: &mut Feed<'_>) -> Result<bool> {
        let json::Metrics { origin, value, title, group, columns } = metrics;
        if !columns.is_empty() && origin.event.is_empty() {
            self.runs.push_table_row(origin, columns, feed)?;
            return Ok(true);
        }
        let hidden = Some(group).filter(|group| !group.is_empty()).and_then(|group| figure::hidden_group(group));
        if let Some(pmu) = hidden {
            self.runs.printed.follow_hidden_rows(pmu);
            self.runs.remark(origin.remarks);
        }
        let figure = Figure::titled(title, value).filter(|_| self.runs.has_rows());
        figure.map_or(Ok(hidden.is_some()), |figure| self.runs.push_figure(figure, origin, feed).map(|()| true))
    }
}
