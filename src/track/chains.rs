//! Sorts a block's rows into chains, each of one place and one first event.

use super::Lanes;
use super::lanes::spread;
use crate::record::{Block, BlockRow};

/// A ratio holds one input's intervals until the others' come, so no series may get further ahead than this.
const LONGEST_CHAIN: usize = 256;
const SLOTS: usize = 1024;

#[derive(Default)]
pub(super) struct Chains {
    /// The first `used` are in use, and the rest keep their memory.
    chains: Vec<Chain>,
    used: usize,
    /// The chain that last began with each [`spread`] of its key. A key that loses its slot begins another.
    slots: Vec<u16>,
}

#[derive(Default)]
struct Chain {
    key: (u64, u32),
    rows: Vec<u16>,
}

impl Chains {
    /// Starts afresh with the rows from `first` on, until a chain is full. Gives the next row.
    #[inline(never)]
    pub fn sort(&mut self, block: &Block, first: usize, lanes: &Lanes) -> usize {
        self.slots.resize(SLOTS, 0);
        self.used = 0;
        // One thread's recording, or one CPU's buffer, needs no sorting.
        let leading = &block.rows[first..block.rows.len().min(first + LONGEST_CHAIN)];
        let is_alike =
            |row: &BlockRow| (row.event, row.cpu, row.task) == (leading[0].event, leading[0].cpu, leading[0].task);
        if leading[0].event.is_some() && leading.iter().all(is_alike) {
            // No row follows in this round, so the key is never looked at.
            self.begin((0, 0), 0).extend(first as u16..(first + leading.len()) as u16);
            return first + leading.len();
        }
        for (position, row) in (first..).zip(&block.rows[first..]) {
            let Some(event) = row.event else { continue };
            let key = lanes.source_of(&block.fields.of(&row.origin())).key_with(event);
            let slot = spread(key) % SLOTS;
            let rows = match self.chains[..self.used].get_mut(usize::from(self.slots[slot])) {
                Some(chain) if chain.key == key => &mut chain.rows,
                _ => self.begin(key, slot),
            };
            rows.push(position as u16);
            if rows.len() == LONGEST_CHAIN {
                return position + 1;
            }
        }
        block.rows.len()
    }

    #[inline(never)]
    fn begin(&mut self, key: (u64, u32), slot: usize) -> &mut Vec<u16> {
        if self.used == self.chains.len() {
            self.chains.push(Chain::default());
        }
        let chain = &mut self.chains[self.used];
        (self.slots[slot], chain.key) = (self.used as u16, key);
        self.used += 1;
        chain.rows.clear();
        &mut chain.rows
    }

    /// Each chain's rows, in the order that they began.
    pub fn iter(&self) -> impl Iterator<Item = &[u16]> {
        self.chains[..self.used].iter().map(|chain| &chain.rows[..])
    }
}
