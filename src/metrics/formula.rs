//! Metrics that users define: `name=formula`.

use std::str::FromStr;

use super::expr::Expr;
use super::grammar::{Dialect, parse};
use crate::{Error, Result};

/// Where a metric's formula or figure comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Builtin,
    /// perf's tables.
    Table,
    /// The recording, in which perf printed it.
    Printed,
    /// A user's [`Formula`].
    Custom,
}

/// A metric defined as `name=formula`, such as `faults per ms=page-faults / task-clock`.
#[derive(Debug, Clone)]
pub struct Formula {
    pub(super) name: String,
    pub(super) text: String,
    pub(super) tree: Expr,
}

impl Formula {
    /// The metric's name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl FromStr for Formula {
    type Err = Error;

    fn from_str(definition: &str) -> Result<Self> {
        let Some((name, text)) = definition
            .split_once('=')
            .map(|(name, text)| (name.trim(), text.trim()))
            .filter(|(name, text)| !name.is_empty() && !text.is_empty())
        else {
            return Err(Error::Usage("expected name=formula, such as 'CPI=cycles/instructions'".into()));
        };
        let tree = parse(text, Dialect::Own).map_err(Error::Usage)?;
        if tree.names().next().is_none() {
            return Err(Error::Usage("the formula names no event".into()));
        }
        Ok(Formula { name: name.into(), text: text.into(), tree })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn event_names_need_no_quoting() {
        for (text, events, want) in [
            ("cache-misses/instructions", &["cache-misses", "instructions"][..], 4.0),
            ("z - a - 1", &["z", "a"], 8.0),
            ("z-1", &["z"], 11.0),
            ("a/b/c", &["a", "b", "c"], 2.0),
            ("a / b * c", &["a", "b", "c"], 8.0),
            ("a - b + c", &["a", "b", "c"], 11.0),
            ("cpu_core/cycles/u / msr/tsc/", &["cpu_core/cycles/u", "msr/tsc/"], 4.0),
            ("1e3*inst_retired.any:u/{odd (name)}", &["inst_retired.any:u", "odd (name)"], 4000.0),
            ("minor-faults / wall_ms", &["minor-faults"], 6.0),
            ("-(2 * a + 7 + 2)", &["a"], -33.0),
            ("abs(1 - a + 1 + 3)", &["a"], 7.0),
            ("sqrt(a * 3 * 4) / wall_ms", &["a"], 6.0),
            ("-b^2 + 2^b^2", &["b"], 144.0 + 4096.0 * 4096.0),
            ("msr/tsc/ if a > b & b > 0 else 1", &["msr/tsc/", "a", "b"], 12.0),
            ("max(min(a, b), min(c, 1)) * a", &["a", "b", "c"], 36.0),
        ] {
            let formula: Formula = format!("x={text}").parse().unwrap();
            let mut as_input = |leaf: &Expr| match leaf {
                Expr::Name(name) => events.iter().position(|event| event == name).map(Expr::Input),
                other => Some(other.clone()),
            };
            let value = formula.tree.replaced(&mut as_input).map(|tree| tree.value(&[12.0, 3.0, 2.0], 2e6));
            assert_eq!(value, Some(want), "{text}");
        }
    }

    #[test]
    fn a_malformed_formula_is_refused_with_its_cause() {
        let deep = format!("x={}a{}", "(".repeat(40), ")".repeat(40));
        for (text, cause) in [
            ("cycles", "name=formula"),
            ("x=a +", "operand"),
            ("x=a b", "operator"),
            ("x=(a", "closing bracket"),
            ("x={a", "closing brace"),
            ("x=1,5*a", "comma"),
            ("x=2", "no event"),
            ("x=sum(a)", "no function"),
            (&deep, "limit"),
        ] {
            let error = text.parse::<Formula>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
