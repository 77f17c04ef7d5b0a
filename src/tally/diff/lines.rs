//! Finds which line of BASE became which line of HEAD, since an edit renumbers all the lines after it.
//!
//! The sources may be gone or overwritten, so the lines of a function are aligned by their order and their costs.

use std::collections::BTreeMap;

/// The lines of longer functions are matched by their numbers.
const MAX_PAIRS: usize = 1_000_000;
/// A line that has kept its number is this many times as likely a match.
const SAME_NUMBER_WEIGHT: f64 = 2.0;

/// The cost of each line of one function in one file.
pub(super) type Lines = BTreeMap<u32, f64>;

/// HEAD's number for each of BASE's lines that it still has.
pub(super) fn align(base: &Lines, head: &Lines) -> BTreeMap<u32, u32> {
    if base.len() * head.len() > MAX_PAIRS {
        return base.keys().map(|&number| (number, number)).collect();
    }
    let (base, head) = (Vec::from_iter(base), Vec::from_iter(head));
    let likeness = |(base_number, base_cost): (&u32, &f64), (head_number, head_cost): (&u32, &f64)| {
        let (less, more) = (base_cost.min(*head_cost), base_cost.max(*head_cost).max(f64::MIN_POSITIVE));
        less * less / more * if base_number == head_number { SAME_NUMBER_WEIGHT } else { 1.0 }
    };
    // The best sum of likenesses for the lines from each pair of positions on.
    let mut best = vec![vec![0.0f64; head.len() + 1]; base.len() + 1];
    for i in (0..base.len()).rev() {
        for j in (0..head.len()).rev() {
            best[i][j] = (best[i + 1][j + 1] + likeness(base[i], head[j])).max(best[i + 1][j]).max(best[i][j + 1]);
        }
    }
    let (mut i, mut j, mut pairs) = (0, 0, BTreeMap::new());
    while i < base.len() && j < head.len() {
        if best[i][j] == best[i + 1][j + 1] + likeness(base[i], head[j]) {
            pairs.insert(*base[i].0, *head[j].0);
            (i, j) = (i + 1, j + 1);
        } else if best[i][j] == best[i + 1][j] {
            i += 1;
        } else {
            j += 1;
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_followed_through_an_edit() {
        let base = Lines::from([(10, 5.0), (12, 50.0), (13, 200.0)]);
        for (case, head, want) in [
            ("one line grew", vec![(10, 100.0), (12, 44.0), (13, 210.0)], [10, 12, 13]),
            ("all moved down", vec![(13, 6.0), (15, 52.0), (16, 190.0)], [13, 15, 16]),
            ("a costly line came between", vec![(10, 5.0), (12, 50.0), (13, 900.0), (14, 200.0)], [10, 12, 14]),
        ] {
            assert_eq!(Vec::from_iter(align(&base, &head.into_iter().collect()).into_values()), want, "{case}");
        }
    }
}
