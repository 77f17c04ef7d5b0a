//! Writes a formula out in full: with the formulas that it refers to, and with the constants that are known.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Metric;
use super::expr::Expr;
use super::facts::Facts;

/// The formulas in one chain of references may have this many leaves together, which bounds the depth of a tree.
const MAX_LEAVES_IN_CHAIN: usize = 1000;
/// Following a reference takes as much stack as several operators do.
const LEAVES_OF_A_REFERENCE: usize = 8;
/// perf's largest formula has about 10,000 leaves when it is written out.
const MAX_LEAVES: usize = 200_000;

/// Metrics, and the formulas that theirs refer to.
#[derive(Debug, Clone, Default)]
pub(super) struct Table {
    pub definitions: Vec<Definition>,
    /// The formulas that others can name, in lower case.
    pub terms: FxHashMap<String, Arc<Expr>>,
}

#[derive(Debug, Clone)]
pub(super) struct Definition {
    /// The metric, with no inputs yet.
    pub metric: Metric,
    /// The first of these whose events were all counted is used.
    pub formulas: Vec<Arc<Expr>>,
    /// The factor from a formula's value to the metric's unit.
    pub scale: f64,
    /// The sets of metrics that perf's `-M` finds it in, in lower case.
    pub groups: Vec<String>,
}

impl Table {
    /// Whether any of its formulas uses this constant.
    pub fn mentions(&self, constant: &str) -> bool {
        let is_it = |leaf: &Expr| matches!(leaf, Expr::Constant(name) if name == constant);
        self.terms.values().any(|term| term.leaves().any(is_it))
    }
}

pub(super) struct Expander<'a> {
    pub table: &'a Table,
    pub facts: &'a Facts,
    pub has_event: &'a dyn Fn(&str) -> bool,
}

impl Expander<'_> {
    /// The formula with only events, unknown constants and numbers for leaves.
    /// There is none if it asks for a CPU model that is unknown, or is too large.
    pub fn expand(&self, formula: &Expr) -> Option<Expr> {
        self.expand_within(formula, &mut Vec::new(), &mut 0)
    }

    /// `open` has the formulas that are being written out, each with the leaves of the chain up to it.
    fn expand_within(&self, formula: &Expr, open: &mut Vec<(String, usize)>, leaves: &mut usize) -> Option<Expr> {
        let truth = |is_true: bool| Expr::Number(u8::from(is_true).into());
        let in_chain = open.last().map_or(0, |(_, leaves)| *leaves);
        formula.replaced(&mut |leaf| {
            *leaves += 1;
            if *leaves > MAX_LEAVES || in_chain > MAX_LEAVES_IN_CHAIN {
                return None;
            }
            Some(match leaf {
                Expr::Name(name) => match self.table.terms.get_key_value(&name.to_lowercase()) {
                    // A metric may be named after the event that it is made from.
                    Some((key, term)) if open.iter().all(|(name, _)| name != key) => {
                        open.push((key.clone(), in_chain + term.leaves().count().max(LEAVES_OF_A_REFERENCE)));
                        let expanded = self.expand_within(term, open, leaves);
                        open.pop();
                        expanded?
                    }
                    _ => leaf.clone(),
                },
                Expr::Constant(name) => {
                    self.facts.constants.get(name).map_or(leaf.clone(), |&value| Expr::Number(value))
                }
                Expr::HasEvent(name) => truth((self.has_event)(name)),
                Expr::IsCpu(id) => truth(self.facts.cpu.as_ref()?.is_at_least(id)),
                _ => leaf.clone(),
            })
        })
    }
}
