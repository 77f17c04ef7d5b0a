//! The analysis as a terminal shows it.

use super::cycles::Cycles;
use super::model::{BranchReport, Site};
use crate::report::{Document, Sheet, cell, counted, grouped};
use crate::resolve::{Address, Code, code_cell, percent};

/// How many blocks get a histogram, and how wide its longest bar is.
const HISTOGRAMS: usize = 3;
const BAR_WIDTH: u64 = 40;
/// How many targets are shown under a site.
const TARGETS: usize = 5;

const TAKEN_COLUMNS: [&str; 3] = ["taken", "mispredicted", "rate"];
const CYCLE_COLUMNS: [&str; 4] = ["min", "median", "mean", "max"];

fn place(address: Address, code: &Option<Code>) -> String {
    format!("{address} {}", code_cell(code.as_ref())).trim_end().into()
}

fn taken_cells(count: u64, mispredicted: Option<u64>) -> [String; 3] {
    [grouped(count), cell(mispredicted, grouped), cell(mispredicted, |missed| percent(missed, count))]
}

fn cycle_cells(cycles: &Cycles) -> [String; 4] {
    [grouped(cycles.min), cycles.median.to_string(), format!("{:.1}", cycles.mean), grouped(cycles.max)]
}

fn title(name: &str, shown: usize, distinct: usize) -> String {
    if shown < distinct { format!("{name} ({shown} of {})", grouped(distinct as u64)) } else { name.into() }
}

fn histogram(document: &mut Document, title: String, cycles: &Cycles) {
    let tallest = cycles.histogram.iter().fold(1, |tallest, bin| bin.count.max(tallest));
    let mut sheet = Sheet::default().figures(["cycles", "count", "share"]).text([""]);
    for bin in &cycles.histogram {
        let bar = "#".repeat((bin.count * BAR_WIDTH).div_ceil(tallest) as usize);
        sheet.row([bin.range.to_string(), grouped(bin.count), percent(bin.count, cycles.timed), bar]);
    }
    document.heading(title);
    document.sheet(sheet);
}

impl BranchReport {
    /// The report for a terminal.
    pub fn to_text(&self) -> String {
        let mut document = Document::default();
        document.lines(self.summary());
        self.show_loops(&mut document);
        self.show_edges(&mut document);
        self.show_sites(&mut document);
        self.show_blocks(&mut document);
        document.terminal()
    }

    pub(crate) fn has_cycle_counts(&self) -> bool {
        self.totals.entries_with_cycles > 0
    }

    fn summary(&self) -> Vec<String> {
        let totals = &self.taken;
        let mut lines =
            vec![format!("Taken branches: {} in {}", grouped(totals.entries), counted(self.totals.samples, "sample"))];
        lines.push(match totals.entries_with_prediction {
            0 => "Mispredicted: not recorded".into(),
            judged => format!(
                "Mispredicted: {}, or {} (all rates are of taken branches)",
                grouped(totals.mispredicted),
                percent(totals.mispredicted, judged)
            ),
        });
        lines.push(match totals.entries_with_cycles {
            0 => "Cycles: not recorded".into(),
            timed => {
                format!("Cycles: {}, or {:.1} per branch", grouped(totals.cycles), totals.cycles as f64 / timed as f64)
            }
        });
        lines.extend((!self.complete).then(|| "The recording is incomplete.".into()));
        lines
    }

    fn show_loops(&self, document: &mut Document) {
        let Some(loops) = self.loops.as_ref().filter(|_| self.taken.entries_with_cycles > 0) else { return };
        let Some(hottest) = loops.first() else {
            return document
                .lines(["No backward branch of this code came twice in a sample, so no loop was timed.".into()]);
        };
        let mut sheet = Sheet::default().figures(["iterations"]).figures(CYCLE_COLUMNS).text(["start", "end"]);
        for row in loops {
            let cycles = &row.cycles_per_iteration;
            let places = [place(row.start, &row.start_code), row.end.to_string()];
            sheet.row([grouped(cycles.timed)].into_iter().chain(cycle_cells(cycles)).chain(places));
        }
        document.heading("Loops, with cycles per iteration");
        document.sheet(sheet);
        let title = format!("Cycles per iteration of {}-{}", hottest.start, hottest.end);
        histogram(document, title, &hottest.cycles_per_iteration);
    }

    fn show_edges(&self, document: &mut Document) {
        let mut sheet = Sheet::default().figures(TAKEN_COLUMNS).text(["from", "to"]);
        for edge in &self.edges {
            let places = [place(edge.from, &edge.from_code), place(edge.target.to, &edge.target.to_code)];
            sheet.row(taken_cells(edge.target.count, edge.target.mispredicted).into_iter().chain(places));
        }
        document.heading(title("Edges", self.edges.len(), self.distinct.edges));
        document.sheet(sheet);
    }

    fn show_sites(&self, document: &mut Document) {
        let mut sheet = Sheet::default().figures(TAKEN_COLUMNS).text(["site and targets"]);
        for Site { from, count, mispredicted, from_code, targets } in &self.sites {
            sheet.row(taken_cells(*count, *mispredicted).into_iter().chain([place(*from, from_code)]));
            // A site with one target says no more than its edge does.
            for target in targets.iter().take(TARGETS).filter(|_| targets.len() > 1) {
                let to = format!("  {:>6} to {}", percent(target.count, *count), place(target.to, &target.to_code));
                sheet.row(taken_cells(target.count, target.mispredicted).into_iter().chain([to]));
            }
            if let Some(rest @ [_, ..]) = targets.get(TARGETS..) {
                let taken = rest.iter().map(|target| target.count).sum();
                let to = format!("  {:>6} to {}", percent(taken, *count), counted(rest.len() as u64, "other target"));
                let mispredicted = rest.iter().map(|target| target.mispredicted).sum();
                sheet.row(taken_cells(taken, mispredicted).into_iter().chain([to]));
            }
        }
        document.heading(title("Sites", self.sites.len(), self.distinct.sites));
        document.sheet(sheet);
    }

    fn show_blocks(&self, document: &mut Document) {
        if self.blocks.is_empty() {
            return;
        }
        let mut sheet = Sheet::default().figures(["count", "cycles"]).figures(CYCLE_COLUMNS).text(["start", "end"]);
        for block in &self.blocks {
            let cycles = block.cycles.as_ref();
            let figures = [grouped(block.count), cell(cycles, |cycles| grouped(cycles.total))];
            let places = [place(block.start, &block.start_code), block.end.to_string()];
            sheet.row(figures.into_iter().chain(cycles.map(cycle_cells).unwrap_or_default()).chain(places));
        }
        document.heading(title("Blocks", self.blocks.len(), self.distinct.blocks));
        document.sheet(sheet);
        for block in self.blocks.iter().take(HISTOGRAMS) {
            if let Some(cycles) = &block.cycles {
                histogram(document, format!("Cycles of block {}-{}", block.start, block.end), cycles);
            }
        }
    }
}
