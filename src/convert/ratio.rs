//! Lines up the intervals of a metric's inputs, and cuts them into windows that each give one honest value.

use std::collections::VecDeque;
use std::ops::Range;

use super::overview::Step;
use crate::record::Nanos;

/// While one input is silent, the others' steps wait. Past this many they are merged in pairs.
/// Each of thousands of threads may have a ratio, so the number is small where a window joins many steps anyway.
const MAX_WAITING_SAMPLED: usize = 64;
const MAX_WAITING_EXACT: usize = 4096;
const MAX_FLAWS: usize = 4096;

#[derive(Debug, Default)]
struct Queue {
    /// In order of time. A step's weight is its samples.
    steps: VecDeque<Step>,
    samples: f64,
}

impl Queue {
    /// Removes what lies before `time`, and gives its sum.
    #[inline]
    fn take_until(&mut self, time: Nanos) -> f64 {
        let mut taken = 0.0;
        while let Some(step) = self.steps.front_mut().filter(|step| step.span.start < time) {
            if step.span.end > time {
                let share = (time - step.span.start) as f64 / (step.span.end - step.span.start) as f64;
                taken += step.sum * share;
                self.samples -= step.weight * share;
                *step = Step::new(time..step.span.end, step.sum * (1.0 - share), step.weight * (1.0 - share));
                break;
            }
            taken += step.sum;
            self.samples -= step.weight;
            self.steps.pop_front();
        }
        taken
    }

    /// Merges its steps in pairs until there are at most `most`.
    fn coarsen(&mut self, most: usize) {
        while self.steps.len() > most {
            let merged = |pair: &[Step]| Step {
                span: pair[0].span.start..pair[pair.len() - 1].span.end,
                sum: pair.iter().map(|step| step.sum).sum(),
                weight: pair.iter().map(|step| step.weight).sum(),
                idle: 0.0,
            };
            self.steps = self.steps.make_contiguous().chunks(2).map(merged).collect();
        }
    }

    /// The end of the first step by which `needed` samples have come.
    #[inline]
    fn end_with(&self, needed: f64) -> Option<Nanos> {
        if self.samples < needed - 0.5 {
            return None;
        }
        let mut samples = 0.0;
        let enough = |step: &&Step| {
            samples += step.weight;
            samples >= needed - 0.5
        };
        self.steps.iter().find(enough).map(|step| step.span.end)
    }
}

#[derive(Debug)]
pub(super) struct Ratio {
    inputs: Vec<Queue>,
    /// Stretches in which some input is incomplete, in order of their starts.
    flaws: VecDeque<Range<Nanos>>,
    /// How many samples of each input a window needs; 0 where they are read together.
    needed: f64,
    /// Each input's sum in the latest window.
    sums: Vec<f64>,
}

impl Ratio {
    pub fn new(inputs: usize, needed: f64) -> Self {
        let queues = (0..inputs).map(|_| Queue::default()).collect();
        Ratio { inputs: queues, flaws: VecDeque::new(), needed, sums: vec![0.0; inputs] }
    }

    #[inline]
    pub fn add(&mut self, input: usize, step: Step) {
        let queue = &mut self.inputs[input];
        queue.samples += step.weight;
        queue.steps.push_back(step);
    }

    /// Bounds the memory of an input's waiting steps.
    pub fn trim(&mut self, input: usize) {
        self.inputs[input].coarsen(if self.needed > 0.0 { MAX_WAITING_SAMPLED } else { MAX_WAITING_EXACT });
    }

    pub fn add_flaw(&mut self, span: Range<Nanos>) {
        let is_crowded = self.flaws.len() >= MAX_FLAWS;
        match self.flaws.back_mut() {
            Some(last) if is_crowded || span.start <= last.end => {
                *last = last.start.min(span.start)..last.end.max(span.end)
            }
            _ => self.flaws.push_back(span),
        }
    }

    /// The next window, with each input's sum in it if it is free of flaws.
    #[inline]
    pub fn next_window(&mut self) -> Option<(Range<Nanos>, Option<&mut [f64]>)> {
        // Until all inputs have begun there is no ratio.
        let start = loop {
            let (mut earliest, mut latest) = (Nanos::MAX, 0);
            for queue in &self.inputs {
                let start = queue.steps.front()?.span.start;
                earliest = earliest.min(start);
                latest = latest.max(start);
            }
            if earliest == latest {
                break latest;
            }
            for queue in &mut self.inputs {
                queue.take_until(latest);
            }
        };
        let covered = self.inputs.iter().filter_map(|queue| queue.steps.back()).map(|step| step.span.end).min()?;
        while self.flaws.pop_front_if(|flaw| flaw.end <= start).is_some() {}
        let end = self.inputs.iter().try_fold(start, |end, queue| Some(end.max(queue.end_with(self.needed)?)));
        let (end, is_sound) = match self.flaws.front() {
            Some(flaw) if flaw.start < end.unwrap_or(covered) => (flaw.end.min(covered), false),
            _ => (end.filter(|&end| end <= covered)?, true),
        };
        self.sums.iter_mut().zip(&mut self.inputs).for_each(|(sum, queue)| *sum = queue.take_until(end));
        Some((start..end, is_sound.then_some(&mut self.sums)))
    }

    /// The time that all inputs still cover, which holds too little for a value.
    pub fn rest(&self) -> Option<Range<Nanos>> {
        let covered = |queue: &Queue| Some(queue.steps.front()?.span.start..queue.steps.back()?.span.end);
        let rest = self.inputs.iter().try_fold(0..Nanos::MAX, |rest, queue| {
            covered(queue).map(|own| rest.start.max(own.start)..rest.end.min(own.end))
        });
        rest.filter(|rest| !rest.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trimming_keeps_the_sum_of_what_waits() {
        let mut ratio = Ratio::new(2, 20.0);
        for (input, steps) in [(0, 400), (1, 200)] {
            (0..steps).for_each(|time| ratio.add(input, Step::new(time..time + 1, 3.0, 1.0)));
        }
        assert_eq!(std::iter::from_fn(|| ratio.next_window().map(drop)).count(), 10);
        ratio.trim(0);
        assert!(ratio.inputs[0].steps.len() <= MAX_WAITING_SAMPLED);
        assert_eq!(ratio.inputs[0].take_until(400), 600.0);
    }
}
