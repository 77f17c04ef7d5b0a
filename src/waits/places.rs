//! Sums waits by where they happened, and names only the stacks that the report can show.
//!
//! A whole machine waits in hundreds of programs, whose symbols take far longer to read than the recording. So stacks
//! stay bare addresses until the end. Two of them can have the same functions only if they pass through modules
//! of the same names. Each such *family* is therefore named whole or not at all, which gives the rows that naming all would.

use std::cmp::Reverse;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::report::StackSum;
use super::stacks::Functions;
use crate::record::Nanos;
use crate::resolve::{ModuleId, Resolver, StackId, ThreadId, Wait, WaitEnd, WaitState};

/// So many waits at one place show what is usual there.
const WAITS_FOR_USUAL: u64 = 5;
/// Of a million waits with random lengths, the longest is about 14 times the mean.
const UNUSUAL_FACTOR: u64 = 20;
/// Shorter waits are everywhere, and hold nothing up that a person would look for.
const SHORTEST_UNUSUAL: Nanos = 1_000_000;

/// One thread's waits in one state at one stack.
pub(super) struct Place {
    pub count: u64,
    pub total: Nanos,
    pub longest: Wait,
}

impl Place {
    /// The mean of its waits other than the longest, if there are enough.
    pub fn usual(&self) -> Option<Nanos> {
        (self.count >= WAITS_FOR_USUAL).then(|| (self.total - self.longest.duration()) / (self.count - 1))
    }

    /// Whether its longest wait stands out. `functions` are those of its stack.
    pub fn is_unusual(&self, functions: Option<&Functions>) -> bool {
        let wait = &self.longest;
        // A thread that lacked a CPU did not choose to wait, wherever it was.
        let is_idle = || wait.state != Some(WaitState::Runnable) && functions.is_some_and(Functions::is_idle);
        let stands_out = || self.usual().map_or_else(|| !is_idle(), |usual| wait.duration() / UNUSUAL_FACTOR > usual);
        wait.duration() >= SHORTEST_UNUSUAL && wait.end != WaitEnd::Summed && stands_out()
    }
}

#[derive(Default)]
pub(super) struct Places(IndexMap<(ThreadId, Option<WaitState>, Option<StackId>), Place, FxBuildHasher>);

impl Places {
    /// Adds `count` waits that took `total` together.
    #[inline]
    pub fn add(&mut self, longest: &Wait, count: u64, total: Nanos) {
        let place = self.0.entry((longest.thread, longest.state, longest.stack));
        let place = place.or_insert_with(|| Place { count: 0, total: 0, longest: longest.clone() });
        place.count += count;
        place.total = place.total.saturating_add(total);
        if longest.end != WaitEnd::Summed && longest.duration() > place.longest.duration() {
            place.longest = longest.clone();
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Place> {
        self.0.values()
    }
}

/// The places whose stacks pass through modules of the same names.
#[derive(Default)]
struct Family {
    /// They are taken out when the family is named.
    places: Vec<Place>,
    total: Nanos,
    longest: Nanos,
}

/// The places that have been named, and the `top` rows among them.
pub(super) struct NamedPlaces<'a> {
    pub resolver: &'a mut Resolver,
    top: usize,
    families: Vec<Family>,
    family_of: FxHashMap<Option<StackId>, usize>,
    names: FxHashMap<StackId, StackId>,
    functions: FxHashMap<StackId, Functions>,
    places: Places,
    pub unusual: Vec<Wait>,
    pub sums: Vec<StackSum>,
}

impl<'a> NamedPlaces<'a> {
    /// Names the families that may hold one of the `top` unusual waits or sums.
    pub fn new(bare: Places, top: usize, resolver: &'a mut Resolver) -> Self {
        let (table, mut family_of) = (resolver.table(), FxHashMap::default());
        let mut families: IndexMap<Vec<usize>, Family, FxBuildHasher> = IndexMap::default();
        let (mut names, modules) = (IndexSet::<&str>::new(), (0..table.size().modules as u32).map(ModuleId));
        let name_of: Vec<usize> = modules.map(|module| names.insert_full(table.module(module).name()).0).collect();
        for place in bare.0.into_values() {
            let position = *family_of.entry(place.longest.stack).or_insert_with(|| {
                let frames = place.longest.stack.iter().flat_map(|&stack| table.stack(stack));
                let mut modules = Vec::from_iter(frames.map(|&id| name_of[table.frame(id).location.module.index()]));
                modules.dedup();
                let entry = families.entry(modules);
                let position = entry.index();
                entry.or_default();
                position
            });
            let family = &mut families[position];
            family.total = family.total.saturating_add(place.total);
            family.longest = family.longest.max(place.longest.duration());
            family.places.push(place);
        }
        let (families, (names, functions, places, unusual, sums)) =
            (families.into_values().collect(), Default::default());
        let mut named = NamedPlaces { resolver, top, families, family_of, names, functions, places, unusual, sums };
        let least_sum = |named: &Self| named.sums.get(top - 1).map_or(0, |sum| sum.total_ns);
        named.name_largest(|family| family.total, least_sum);
        named.name_largest(|family| family.longest, Self::least_unusual);
        named
    }

    /// A shorter wait cannot get a row among the unusual ones.
    fn least_unusual(&self) -> Nanos {
        self.unusual.get(self.top - 1).map_or(SHORTEST_UNUSUAL, Wait::duration)
    }

    /// Names families from the largest down, until one is too small for a row.
    fn name_largest(&mut self, size: fn(&Family) -> Nanos, least: impl Fn(&Self) -> Nanos) {
        let mut order = Vec::from_iter(0..self.families.len());
        order.sort_by_key(|&family| Reverse(size(&self.families[family])));
        for family in order {
            if size(&self.families[family]) < least(self) {
                break;
            }
            self.name_family(family);
        }
    }

    fn name_family(&mut self, family: usize) {
        if self.families[family].places.is_empty() {
            return;
        }
        let (known, least_unusual) = (self.places.0.len(), self.least_unusual());
        for Place { count, total, longest } in std::mem::take(&mut self.families[family].places) {
            let longest = self.with_names(longest);
            self.places.add(&longest, count, total);
        }
        // Stacks that differ only in the scheduler's frames have the same functions.
        let mut sums: IndexMap<_, StackSum, FxBuildHasher> = IndexMap::default();
        for place @ Place { count, total, longest } in self.places.0[known..].values() {
            let (state, stack) = (longest.state, longest.stack.map(|stack| &self.functions[&stack]));
            let new = || StackSum { state, stack: stack.cloned(), waits: 0, total_ns: 0, longest_ns: 0 };
            let sum = sums.entry((state, stack)).or_insert_with(new);
            sum.waits += count;
            sum.total_ns = sum.total_ns.saturating_add(*total);
            sum.longest_ns = sum.longest_ns.max(longest.duration());
            if longest.duration() >= least_unusual && place.is_unusual(stack) {
                self.unusual.push(longest.clone());
            }
        }
        self.sums.extend(sums.into_values());
        if self.sums.len().max(self.unusual.len()) >= self.top {
            self.keep_top();
        }
    }

    /// Puts the unusual waits and the sums in order, and drops those that get no row.
    pub fn keep_top(&mut self) {
        keep_longest(&mut self.unusual, self.top);
        self.sums.sort_by_key(|sum| Reverse(sum.total_ns));
        self.sums.truncate(self.top);
    }

    fn with_names(&mut self, wait: Wait) -> Wait {
        let name = |bare: StackId| {
            *self.names.entry(bare).or_insert_with(|| {
                let stack = self.resolver.name(bare);
                self.functions.entry(stack).or_insert_with(|| Functions::of(stack, self.resolver.table()));
                stack
            })
        };
        Wait { stack: wait.stack.map(name), ..wait }
    }

    /// Names a wait that will be shown, and its family, which says what is usual there.
    pub fn name(&mut self, wait: Wait) -> Wait {
        self.family_of.get(&wait.stack).copied().into_iter().for_each(|family| self.name_family(family));
        self.with_names(wait)
    }

    /// The functions of a named wait, and its place.
    pub fn describe(&self, wait: &Wait) -> (Option<&Functions>, Option<&Place>) {
        (wait.stack.map(|stack| &self.functions[&stack]), self.places.0.get(&(wait.thread, wait.state, wait.stack)))
    }
}

pub(super) fn keep_longest(waits: &mut Vec<Wait>, top: usize) {
    waits.sort_by_key(|wait| (Reverse(wait.duration()), wait.span.start, wait.thread));
    waits.truncate(top);
}
