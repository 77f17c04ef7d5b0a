//! Shows top-down shares as a tree with bars, and names the bottleneck.

use indexmap::IndexMap;

use super::ranking::metric_stem;
use super::report::about_case;
use super::{MetricValue, Tally};
use crate::report::{Document, Sheet, cell};

/// The characters in a bar of 100 %.
const BAR_WIDTH: f64 = 25.0;
/// A program that retires at least this share of its slots is held up by nothing but its own work.
const WELL_USED: f64 = 50.0;
/// The search for the bottleneck stops above a part that has less than this fraction of its parent.
const TELLING_PART: f64 = 0.25;
/// Shares that come to less than this leave room for a larger one that was not measured.
const NEARLY_ALL: f64 = 90.0;

/// The shares of one type of core, privilege scope and control group.
struct Tree<'a>(Vec<&'a MetricValue>);

impl Tally {
    pub(super) fn add_top_down(&self, document: &mut Document) {
        let mut trees: IndexMap<&str, Vec<&MetricValue>> = IndexMap::new();
        for metric in self.metrics.iter().filter(|metric| !metric.mixed) {
            if let Some(share) = &metric.share {
                trees.entry(&share.tree).or_default().push(metric);
            }
        }
        for (suffix, shares) in trees {
            let tree = Tree(shares);
            let bottleneck = tree.bottleneck();
            let title = about_case(&self.name, &format!("top-down{suffix}"));
            let mut sheet = Sheet::default().text([title]).figures(["share"]).text(["", "", "perf's name", ""]);
            tree.add_rows(&mut sheet, None, "", bottleneck);
            document.sheet(sheet);
            document.lines(bottleneck.into_iter().flat_map(|share| tree.verdict(share)));
        }
    }
}

impl<'a> Tree<'a> {
    /// The parts of a share, or with `None` the shares whose parent is not in the tree.
    fn parts(&self, parent: Option<&MetricValue>) -> Vec<&'a MetricValue> {
        let parent_of = |share: &MetricValue| {
            self.0.iter().map(|other| &other.name).find(|name| share.parent.as_ref() == Some(name))
        };
        self.0.iter().copied().filter(|share| parent_of(share) == parent.map(|parent| &parent.name)).collect()
    }

    fn add_rows(
        &self,
        sheet: &mut Sheet,
        parent: Option<&MetricValue>,
        indent: &str,
        bottleneck: Option<&MetricValue>,
    ) {
        let parts = self.parts(parent);
        for (position, share) in parts.iter().enumerate() {
            let (branch, trunk) = match (parent, position + 1 == parts.len()) {
                (None, _) => ("", ""),
                (_, false) => ("├ ", "│ "),
                (_, true) => ("└ ", "  "),
            };
            sheet.row([
                format!("{indent}{branch}{}", metric_stem(&share.name)),
                format!("{:.1}%", share.value),
                bar(share.value),
                cell(bottleneck.filter(|bottleneck| bottleneck.name == share.name), |_| "◀".into()),
                share.perf_name.clone().unwrap_or_default(),
                share.caveat().into(),
            ]);
            self.add_rows(sheet, Some(share), &format!("{indent}{trunk}"), bottleneck);
        }
    }

    /// The shares at the top. Those of a lower level count only if level 1 is missing.
    fn top(&self) -> Vec<&'a MetricValue> {
        let mut top = self.parts(None);
        let has_level_1 = top.iter().any(|share| share.parent.is_none());
        top.retain(|share| share.parent.is_none() || !has_level_1);
        top
    }

    /// Follows the largest loss down the tree, or the useful work if there is little loss.
    fn bottleneck(&self) -> Option<&'a MetricValue> {
        let is_useful = |share: &&MetricValue| metric_stem(share.parent.as_ref().unwrap_or(&share.name)) == "retiring";
        let (useful, lost): (Vec<_>, Vec<_>) = self.top().into_iter().partition(is_useful);
        let is_well_used = useful.iter().map(|share| share.value).sum::<f64>() >= WELL_USED;
        let largest = |shares: Vec<&'a MetricValue>| shares.into_iter().max_by(|a, b| a.value.total_cmp(&b.value));
        let part = |share: &&'a MetricValue| {
            largest(self.parts(Some(share))).filter(|part| part.value >= share.value * TELLING_PART)
        };
        let path = std::iter::successors(largest(if is_well_used { useful } else { lost }), part);
        path.last().filter(|_| !self.0.iter().any(|share| share.impossible))
    }

    fn verdict(&self, bottleneck: &MetricValue) -> Vec<String> {
        let Some(share) = &bottleneck.share else { return Vec::new() };
        let is_whole = self.top().iter().map(|share| share.value).sum::<f64>() >= NEARLY_ALL;
        let role = if is_whole { "The bottleneck" } else { "The largest of these shares" };
        let meaning =
            format!("◀ {role} is {}: {}.", metric_stem(&bottleneck.name), share.meaning.trim_end_matches('.'));
        let next =
            share.sample.iter().map(|event| format!("  To find the code, sample {event} and tally by function."));
        [meaning].into_iter().chain(next).collect()
    }
}

fn bar(percent: f64) -> String {
    let eighths = (percent.clamp(0.0, 100.0) / 100.0 * BAR_WIDTH * 8.0).round() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}
