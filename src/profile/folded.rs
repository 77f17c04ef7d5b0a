//! Writes call paths as folded stacks, and draws them as flame graphs.

use std::io::{self, Write};

use indexmap::IndexSet;
use inferno::flamegraph;

use super::paths::folded_name;
use super::{Paths, stable_name};

/// A frame narrower than this percentage is left out of a picture. It would be under a pixel wide.
const LEAST_WIDTH: f64 = 0.03;

/// The words around a flame graph.
pub(crate) struct FlameGraph {
    pub title: String,
    pub subtitle: String,
    /// What the counts are of, such as `ns` or `cycles`.
    pub unit: String,
}

/// Paths by function name alone, in alphabetical order, with each one's cost on each of `N` sides.
struct Folded<const N: usize> {
    names: Vec<String>,
    /// Each path lists positions in `names`, outermost first.
    rows: Vec<(Vec<u32>, [u64; N])>,
}

impl<const N: usize> Folded<N> {
    fn of(sides: [&Paths; N], name: impl Fn(&str) -> String) -> Self {
        let named = sides.map(|paths| Vec::from_iter(paths.steps.iter().map(|step| name(&step.function))));
        let mut names: IndexSet<&String> = named.iter().flatten().collect();
        names.sort_unstable();
        let mut rows = Vec::new();
        for (side, (paths, named)) in sides.iter().zip(&named).enumerate() {
            let ranks: Vec<u32> =
                named.iter().filter_map(|name| names.get_index_of(name)).map(|rank| rank as u32).collect();
            for (path, cost) in paths.costs.iter().filter(|(_, cost)| cost.total > 0) {
                let costs = std::array::from_fn(|column| if column == side { cost.total } else { 0 });
                rows.push((Vec::from_iter(path.iter().rev().map(|&step| ranks[step as usize])), costs));
            }
        }
        rows.sort_unstable();
        rows.dedup_by(|(path, costs), (earlier, sums): &mut (Vec<u32>, [u64; N])| {
            let is_same = path == earlier;
            sums.iter_mut().zip(*costs).filter(|_| is_same).for_each(|(sum, cost)| *sum = sum.saturating_add(cost));
            is_same
        });
        Folded { names: names.into_iter().cloned().collect(), rows }
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        for (path, costs) in &self.rows {
            for (depth, &name) in path.iter().enumerate() {
                out.write_all(if depth == 0 { b"" } else { b";" })?;
                out.write_all(self.names[name as usize].as_bytes())?;
            }
            costs.iter().try_for_each(|cost| write!(out, " {cost}"))?;
            writeln!(out)?;
        }
        Ok(())
    }
}

impl Paths {
    /// One line for each path: its functions from the outermost, joined by `;`, and then its cost.
    pub fn write_folded(&self, out: &mut impl Write) -> io::Result<()> {
        Folded::of([self], plain_name).write(out)
    }
}

impl FlameGraph {
    pub fn write(&self, paths: &Paths, out: impl Write) -> io::Result<()> {
        self.draw(&Folded::of([paths], plain_name), out)
    }

    /// Draws HEAD's paths, red where they grew and blue where they shrank. `scales` make each side's costs per run.
    pub fn write_difference(&self, sides: [&Paths; 2], scales: [f64; 2], out: impl Write) -> io::Result<()> {
        let mut folded = Folded::of(sides, |name| plain_name(&stable_name(name)));
        for (_, costs) in &mut folded.rows {
            costs.iter_mut().zip(scales).for_each(|(cost, scale)| *cost = (*cost as f64 * scale).round() as u64);
        }
        self.draw(&folded, out)
    }

    fn draw<const N: usize>(&self, folded: &Folded<N>, out: impl Write) -> io::Result<()> {
        let total: u128 = folded.rows.iter().flat_map(|(_, costs)| costs).map(|&cost| u128::from(cost)).sum();
        if total > i64::MAX as u128 {
            return Err(io::Error::other("the total is too large to draw"));
        }
        let mut text = Vec::new();
        folded.write(&mut text)?;
        let mut options = flamegraph::Options::default();
        options.title = plain_name(&self.title);
        options.subtitle = Some(plain_name(&self.subtitle));
        options.count_name = plain_name(&self.unit);
        options.deterministic = true;
        // Unchanged frames are all white, so only a line tells them apart.
        if N == 2 {
            options.stroke_color = "#cccccc".parse().map_err(io::Error::other)?;
        }
        options.min_width = LEAST_WIDTH;
        options.text_truncate_direction = flamegraph::TextTruncateDirection::Right;
        // Sorting whole lines would part `a` from `a;b` by `a::c`. A chart keeps our order, though from last to first.
        options.flame_chart = true;
        flamegraph::from_lines(&mut options, String::from_utf8_lossy(&text).lines().rev(), out)
    }
}

/// A name that readers of folded stacks cannot take for a count or a comment, and that XML can hold.
fn plain_name(name: &str) -> String {
    let name = folded_name(name.trim()).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    let is_number = |word: &str| word.chars().all(|c| c.is_ascii_digit() || c == '.');
    let name = match name.rsplit_once(' ').filter(|(_, last)| is_number(last)) {
        Some((words, number)) => format!("{words}_{number}"),
        None => name,
    };
    if name.is_empty() || name.starts_with('#') { format!("_{name}") } else { name }
}
