//! Joins samples to their deferred user call chains.
//!
//! With `--call-graph fp,defer`, a sample in the kernel ends in a cookie. Its user frames follow in a record of
//! their own, when the thread returns from the kernel. That record may be in another CPU's buffer, and so before
//! or after the sample in the file.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::attr::Attr;
use super::sample::{self, DEFERRED_MARKER, USER_MARKER};
use crate::read::fields::{Fields, Order};

/// Samples wait, and chains are remembered, up to so many bytes each.
const BUDGET: usize = 4 << 20;

/// A sample that lacks its user frames.
pub struct Waiting {
    pub misc: u16,
    pub attr: usize,
    pub body: Vec<u8>,
    /// Where the call chain's words are in `body`.
    chain: Range<usize>,
    cookie: u64,
}

impl Waiting {
    /// `None` if the sample's call chain is whole.
    pub fn of(attr: &Attr, index: usize, misc: u16, body: Fields<'_>) -> Option<Self> {
        let mut rest = attr.read.rest(body)?;
        let chain = sample::call_chain(attr, &mut rest)?;
        let &[marker, cookie] = chain.last_chunk()?;
        let end = body.rest().len() - rest.rest().len();
        (body.order.word(marker) == DEFERRED_MARKER).then(|| Waiting {
            misc,
            attr: index,
            body: body.rest().into(),
            chain: end - 8 * chain.len()..end,
            cookie: body.order.word(cookie),
        })
    }

    fn joined(mut self, frames: &[u8], order: Order) -> Self {
        let word = |value: u64| if order == Order::Big { value.to_be_bytes() } else { value.to_le_bytes() };
        let Range { start, end } = self.chain;
        self.body.splice(end - 16..end, word(USER_MARKER).into_iter().chain(frames.iter().copied()));
        self.body[start - 8..start].copy_from_slice(&word((end - 8 - start + frames.len()) as u64 / 8));
        self
    }
}

#[derive(Default)]
pub struct Deferred {
    /// By cookie and order of arrival.
    samples: BTreeMap<(u64, u64), Waiting>,
    arrivals: u64,
    sample_bytes: usize,
    /// The latest chains by cookie, and those before them.
    chains: [FxHashMap<u64, Vec<u8>>; 2],
    chain_bytes: usize,
}

impl Deferred {
    pub fn is_waiting(&self) -> bool {
        !self.samples.is_empty()
    }

    /// Takes a sample, and gives those that need wait no longer.
    pub fn add_sample(&mut self, sample: Waiting, order: Order) -> Vec<Waiting> {
        if let Some(frames) = self.chains.iter().find_map(|chains| chains.get(&sample.cookie)) {
            return vec![sample.joined(frames, order)];
        }
        self.arrivals += 1;
        self.sample_bytes += sample.body.len();
        self.samples.insert((sample.cookie, self.arrivals), sample);
        if self.sample_bytes > BUDGET { self.give_up() } else { Vec::new() }
    }

    /// Takes a chain's record, and gives the samples that it completes. `None` if the record is too short.
    pub fn add_chain(&mut self, mut body: Fields<'_>) -> Option<Vec<Waiting>> {
        let (cookie, length) = (body.u64()?, body.u64()?);
        let frames = body.words(length)?.as_flattened();
        let completed = self.samples.extract_if((cookie, 0)..=(cookie, u64::MAX), |_, _| true).map(|(_, sample)| {
            self.sample_bytes -= sample.body.len();
            sample.joined(frames, body.order)
        });
        let completed = completed.collect();
        self.chain_bytes += frames.len() + 64;
        if self.chain_bytes > BUDGET {
            self.chains = [FxHashMap::default(), std::mem::take(&mut self.chains[0])];
            self.chain_bytes = 0;
        }
        self.chains[0].insert(cookie, frames.into());
        Some(completed)
    }

    /// Gives all waiting samples, with only their kernel frames.
    pub fn give_up(&mut self) -> Vec<Waiting> {
        self.sample_bytes = 0;
        std::mem::take(&mut self.samples).into_values().collect()
    }
}
