//! A diff as a table, Markdown or JSON, and the few rows of it that explain a broken limit.

use super::{Diff, Figures, Row, Total};
use crate::report::{Document, Sheet, cell, grouped};
use crate::resolve::{file_name, short_names};
use crate::tally::breakdown::last_calls;
use crate::tally::saved::versioned_json;
use crate::tally::{Amount, By, units};

const SCHEMA: &str = "cpuperf-diff/1";
/// A table has columns for so many other events, and as many metrics. The JSON has all.
const OTHERS_SHOWN: usize = 3;
/// A table of up to `NOISE_SHOWN_ABOVE` rows has only a few that noise could explain.
const NOISY_ROWS_SHOWN: usize = 3;
const NOISE_SHOWN_ABOVE: usize = 10;
/// An explanation ends once its rows have this share of the change, or are this many.
const SHARE_EXPLAINED: f64 = 0.9;
const ROWS_EXPLAINED: usize = 5;
/// A row that noise could explain is listed there only with this share of the change.
const LEAST_NOISY_SHARE: f64 = 0.3;

impl Diff {
    /// The report that `schemas/diff-1.schema.json` describes.
    pub fn to_json(&self) -> String {
        versioned_json(SCHEMA, self)
    }

    /// The change of the ranked event, in one line.
    pub fn headline(&self) -> String {
        let [base, head] = [self.base, self.head].map(|figure| self.readable(figure));
        let change = Figures { base: Some(self.base), head: Some(self.head) }.change();
        format!("{}: {base} → {head} ({change})", self.event)
    }

    /// The report for people, with its first `top` rows.
    pub fn document(&self, top: usize) -> Document {
        let mut document = Document::default();
        document.heading(self.headline());
        document.lines(self.warnings.iter().map(|warning| format!("warning: {warning}")));
        let mut totals = Sheet::default().text(["per run"]).figures(["base", "head", "change"]);
        for Total { name, unit, figures, .. } in self.totals.iter().filter(|_| self.totals.len() > 1) {
            let [base, head] =
                [figures.base, figures.head].map(|side| cell(side, |n| units::readable(n, unit.as_deref())));
            totals.row([name.clone(), base, head, figures.change()]);
        }
        document.sheet(totals);
        let changed =
            self.rows.iter().filter(|row| row.change() != 0.0 || row.others.values().any(|n| n.base != n.head));
        let mut rows: Vec<&Row> = changed.collect();
        let (all, mut noisy) = (rows.len(), 0);
        rows.retain(|row| {
            noisy += usize::from(!row.significant);
            row.significant || noisy <= NOISY_ROWS_SHOWN || top > NOISE_SHOWN_ABOVE
        });
        rows.truncate(top);
        let left_out = (all - rows.len()) as u64;
        document.sheet(self.sheet(&rows));
        document.lines(
            [
                (left_out > 0).then(|| format!("{} more, with smaller changes or only noise", grouped(left_out))),
                (!self.rows.iter().any(|row| row.significant))
                    .then(|| format!("no {} changed by more than noise", self.by.name())),
            ]
            .into_iter()
            .flatten(),
        );
        document
    }

    /// Keeps the few rows that account for the change of the total. A gate has measured a change of `gate_percent`.
    pub fn keep_main_rows(&mut self, gate_percent: f64) {
        let sign = if self.head >= self.base { 1.0 } else { -1.0 };
        let (whole, mut explained) = (sign * self.head.minus(self.base), 0.0);
        // Time that went into waiting leaves the profiles nearly alike, and what differs there is only noise.
        let shows_the_change = 100.0 * whole >= LEAST_NOISY_SHARE * gate_percent.abs() * self.base.to_f64();
        self.rows.retain(|row| {
            let change = sign * row.change();
            let counts = change > 0.0 && (row.significant || shows_the_change && change >= LEAST_NOISY_SHARE * whole);
            let is_needed = counts && (explained == 0.0 || explained < SHARE_EXPLAINED * whole);
            explained += if is_needed { change } else { 0.0 };
            is_needed
        });
        self.rows.truncate(ROWS_EXPLAINED);
    }

    pub(in crate::tally) fn sheet(&self, rows: &[&Row]) -> Sheet {
        let others = |are_metrics: bool| {
            let is_shown = |total: &&Total| rows.iter().any(|row| row.others.contains_key(&total.name));
            self.totals.iter().filter(move |total| total.is_metric == are_metrics).filter(is_shown).take(OTHERS_SHOWN)
        };
        let others: Vec<&Total> = others(false).chain(others(true)).collect();
        let sheet = Sheet::default().figures(["change", "of total", "base", "head"]);
        let sheet = sheet.figures(others.iter().map(|total| total.name.as_str()));
        let mut sheet = sheet.text(["", "module", if self.by == By::Path { "path" } else { "function" }, "where"]);
        let names = short_names(rows.iter().map(|row| row.code.function.as_deref().unwrap_or_default()));
        for (row, name) in rows.iter().zip(names) {
            let change = Amount::from_f64(row.change()).unwrap_or_default();
            let share = Some(100.0 * row.change() / self.base.to_f64()).filter(|share| share.is_finite());
            let figures = [
                format!("{}{}", if change > Amount::ZERO { "+" } else { "" }, self.readable(change)),
                cell(share, |share| format!("{share:+.2}%")),
                self.readable(row.base),
                self.readable(row.head),
            ];
            let other = |total: &&Total| match row.others.get(&total.name) {
                Some(figures) if total.is_metric => figures.both(),
                figures => cell(figures, |figures| figures.change()),
            };
            let name = if self.by == By::Path { last_calls(row.code.path.iter().map(String::as_str)) } else { name };
            let words =
                [if row.significant { "" } else { "noise" }.into(), row.code.module.clone(), name, row.whereabouts()];
            sheet.row(figures.into_iter().chain(others.iter().map(other)).chain(words));
        }
        sheet
    }

    fn readable(&self, figure: Amount) -> String {
        units::readable(figure, self.unit.as_deref())
    }
}

impl Row {
    fn whereabouts(&self) -> String {
        let short = |name: &String| short_names([name.as_str()]).concat();
        let parts = [
            self.code.line.as_ref().map(|line| file_name(line).into()),
            self.causes.inlined.as_ref().map(|function| format!("in inlined {}", short(function))),
            self.causes.caller.as_ref().map(|function| format!("called by {}", short(function))),
        ];
        parts.into_iter().flatten().collect::<Vec<String>>().join(", ")
    }
}

impl Figures {
    fn change(self) -> String {
        match (self.base, self.head) {
            (Some(Amount::ZERO), Some(head)) if head != Amount::ZERO => "new".into(),
            (Some(base), Some(head)) if base == head => "+0.00%".into(),
            (Some(base), Some(head)) => format!("{:+.2}%", 100.0 * head.minus(base) / base.to_f64().abs()),
            _ => String::new(),
        }
    }

    fn both(self) -> String {
        [self.base, self.head].map(|side| side.map_or("?".into(), |value| units::readable(value, None))).join(" → ")
    }
}
