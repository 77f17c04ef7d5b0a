//! One event's samples, held until the recording ends and thinned whenever they grow too many.

use crate::resolve::{ResolvedSample, StackId, StackTable, is_rare, scaled};

#[derive(Default)]
pub(in crate::convert) struct Pool {
    /// Each sample, with its address space if it has one.
    pub samples: Vec<(ResolvedSample, Option<u64>)>,
    /// The same number of amounts for each sample.
    pub follower_amounts: Vec<u64>,
}

impl Pool {
    pub fn followers(&self) -> usize {
        self.follower_amounts.len().checked_div(self.samples.len()).unwrap_or(0)
    }

    fn follower_sums(&self) -> Vec<u64> {
        let column = |index: usize| self.follower_amounts.iter().skip(index).step_by(self.followers());
        (0..self.followers())
            .map(|index| column(index).fold(0, |sum: u64, &amount| sum.saturating_add(amount)))
            .collect()
    }

    /// Keeps about `target` samples, and gives the least that a kept sample now stands for.
    ///
    /// The samples are lined up by function and then by callers, and one is kept for each quantum of weight along that
    /// line. So a function's cost changes by less than one quantum. A sample that is heavier than that, such as a long wait, always stays.
    pub fn thin(&mut self, target: usize, table: &StackTable) -> u64 {
        let weight = |sample: &ResolvedSample| sample.amount.max(1);
        let quantum = quantum_for(self.samples.iter().map(|(sample, _)| weight(sample)).collect(), target);
        let (followers, sums, ranks) = (self.followers(), self.follower_sums(), self.ranks_of_stacks(table));
        // Within a stack, samples are lined up by thread and CPU, or those that take turns could be favoured.
        let key = |(index, (sample, _)): (u64, &(ResolvedSample, _))| {
            let place = u64::from(sample.thread.0 % 128) << 5 | u64::from(sample.cpu % 32);
            u64::from(ranks[sample.stack.0 as usize]) << 44 | place << 32 | index
        };
        let mut line: Vec<u64> = (0..).zip(&self.samples).map(key).collect();
        line.sort_unstable();
        let (mut stays, mut carried) = (vec![true; line.len()], quantum / 2);
        for index in line.into_iter().map(|key| key as u32) {
            let sample = &mut self.samples[index as usize].0;
            let amounts = &mut self.follower_amounts[index as usize * followers..][..followers];
            if weight(sample) >= quantum || amounts.iter().zip(&sums).any(|(&amount, &sum)| is_rare(amount, sum)) {
                continue;
            }
            carried += weight(sample);
            stays[index as usize] = carried >= quantum;
            carried %= quantum;
            amounts.iter_mut().for_each(|amount| *amount = scaled(*amount, weight(sample), quantum));
            sample.amount = quantum;
        }
        let (mut samples, mut amounts) =
            (stays.iter(), stays.iter().flat_map(|stays| std::iter::repeat_n(stays, followers)));
        self.samples.retain(|_| samples.next() == Some(&true));
        self.follower_amounts.retain(|_| amounts.next() == Some(&true));
        quantum
    }

    /// By stack id.
    fn ranks_of_stacks(&self, table: &StackTable) -> Vec<u32> {
        let mut ranks = vec![0; table.size().stacks];
        self.samples.iter().for_each(|(sample, _)| ranks[sample.stack.0 as usize] = 1);
        let holder = |stack: StackId| table.stack(stack).last().and_then(|&leaf| table.with_inliners(leaf).last());
        let function = |stack: StackId| holder(stack).and_then(|frame| table.frame(frame).function);
        let held = (0..).map(StackId).zip(&ranks).filter(|(_, is_held)| **is_held == 1);
        let mut stacks: Vec<_> = held.map(|(stack, _)| (function(stack), table.stack(stack), stack)).collect();
        stacks.sort_unstable();
        (0..).zip(stacks).for_each(|(rank, (.., stack))| ranks[stack.0 as usize] = rank);
        ranks
    }

    /// Scales the amounts so that they add up to `totals`: that of the event itself, and then of each follower.
    pub fn match_totals(&mut self, totals: &[u64]) {
        let followers = self.followers();
        share_out(totals[0], self.samples.iter_mut().map(|(sample, _)| &mut sample.amount).collect());
        for (index, &total) in totals[1..].iter().enumerate() {
            share_out(total, self.follower_amounts.iter_mut().skip(index).step_by(followers).collect());
        }
    }
}

/// The weight at which `target` samples stay: each heavier one, and one for each quantum of the others.
fn quantum_for(mut weights: Vec<u64>, target: usize) -> u64 {
    if weights.iter().max().is_some_and(|&heaviest| u128::from(heaviest) * target as u128 > sum_of(&weights)) {
        weights.sort_unstable();
    }
    let mut light = sum_of(&weights);
    for (&heaviest, room) in weights.iter().rev().zip((1..=target as u128).rev()) {
        if u128::from(heaviest) * room <= light {
            return light.div_ceil(room).min(u128::from(u64::MAX / 2)) as u64;
        }
        light -= u128::from(heaviest);
    }
    1
}

fn sum_of(weights: &[u64]) -> u128 {
    weights.iter().map(|&weight| u128::from(weight)).sum()
}

/// Each amount follows the running sum, so that rounding loses nothing.
fn share_out(total: u64, amounts: Vec<&mut u64>) {
    let sum: f64 = amounts.iter().map(|amount| **amount as f64).sum();
    let (mut so_far, mut given, last) = (0.0, 0, amounts.iter().rposition(|amount| **amount > 0));
    for (index, amount) in amounts.into_iter().enumerate() {
        so_far += *amount as f64;
        let due = if Some(index) >= last {
            total
        } else {
            ((so_far / sum * total as f64).round() as u64).clamp(given, total)
        };
        *amount = due - std::mem::replace(&mut given, due);
    }
}
