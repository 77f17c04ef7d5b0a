//! Metrics that users define: `name=formula`.
//!
//! Event names hold characters that are also operators, so each is found here
//! and handed to `exmex` as a numbered variable. So is each number, because `exmex` 0.22
//! adds neighbouring numbers up too early, and takes `-(a + 7 + 2)` for `a - 9`.

use std::str::FromStr;
use std::sync::Arc;

use exmex::FlatEx;

use crate::{Error, Result};

const MAX_BYTES: usize = 4096;
const MAX_NESTING: usize = 32;

/// The names of the wall time, and the nanoseconds in each one's unit.
const WALL_TIMES: [(&str, f64); 3] = [("wall_s", 1e9), ("wall_ms", 1e6), ("wall_ns", 1.0)];
const FUNCTIONS_OF_ONE: [&str; 6] = ["abs", "sqrt", "ln", "log2", "log10", "exp"];
const FUNCTIONS_OF_TWO: [&str; 2] = ["min", "max"];

/// A metric defined as `name=formula`, such as `faults per ms=page-faults / task-clock`.
#[derive(Debug, Clone)]
pub struct Formula {
    pub(super) name: String,
    pub(super) text: String,
    /// The events that it names, in the order of their variables.
    pub(super) events: Vec<String>,
    pub(super) uses_wall_time: bool,
    numbers: Vec<f64>,
    expression: Arc<FlatEx<f64>>,
}

impl Formula {
    /// The metric's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn apply(&self, inputs: &[f64], wall_ns: Option<f64>) -> Option<f64> {
        let wall_ns = if self.uses_wall_time { Some(wall_ns?) } else { None };
        self.expression.eval_iter(inputs.iter().chain(&self.numbers).copied().chain(wall_ns)).ok()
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
        let mut rewriter = Rewriter::default();
        rewriter.rewrite(text).map_err(Error::Usage)?;
        let expression = exmex::parse(&rewriter.out)
            .map_err(|_| Error::Usage(format!("the formula '{text}' lacks an operator or an operand")))?;
        let Rewriter { events, numbers, uses_wall_time, .. } = rewriter;
        Ok(Formula {
            name: name.into(),
            text: text.into(),
            events,
            uses_wall_time,
            numbers,
            expression: Arc::new(expression),
        })
    }
}

#[derive(Default)]
struct Rewriter<'a> {
    out: String,
    events: Vec<String>,
    numbers: Vec<f64>,
    uses_wall_time: bool,
    open: Vec<Bracket<'a>>,
}

enum Bracket<'a> {
    Plain,
    /// `min(a, b)` becomes `((a) min (b))`, which `exmex` nests correctly.
    FirstArgument(&'a str),
    SecondArgument,
}

impl<'a> Rewriter<'a> {
    fn rewrite(&mut self, text: &'a str) -> Result<(), String> {
        if text.len() > MAX_BYTES {
            return Err(format!("the formula is longer than {MAX_BYTES} bytes, which is the limit"));
        }
        let mut rest = text;
        while !rest.is_empty() {
            rest = self.token(rest)?.trim_start();
            self.out.push(' ');
            if self.open.len() > MAX_NESTING {
                return Err(format!("the formula nests more than {MAX_NESTING} brackets, which is the limit"));
            }
        }
        match (self.open.is_empty(), self.events.is_empty()) {
            (false, _) => Err("the formula lacks a closing bracket".into()),
            (_, true) => Err("the formula names no event".into()),
            _ => Ok(()),
        }
    }

    /// Rewrites the token that `text` begins with, and returns what follows it.
    fn token(&mut self, text: &'a str) -> Result<&'a str, String> {
        let mut chars = text.chars();
        match chars.next().unwrap_or(' ') {
            operator @ ('+' | '-' | '*' | '/' | '^') => self.out.push(operator),
            '(' => self.open_bracket("(", Bracket::Plain),
            ')' => match self.open.pop() {
                Some(Bracket::Plain) => self.out.push(')'),
                Some(Bracket::SecondArgument) => self.out.push_str("))"),
                Some(Bracket::FirstArgument(function)) => return Err(format!("{function} takes two arguments")),
                None => return Err("the formula lacks an opening bracket".into()),
            },
            ',' => match self.open.pop() {
                Some(Bracket::FirstArgument(function)) => {
                    self.open_bracket(&format!(") {function} ("), Bracket::SecondArgument);
                }
                _ => return Err("a comma belongs only between the two arguments of min or max".into()),
            },
            '{' => {
                let (name, rest) = chars.as_str().split_once('}').ok_or("the formula lacks a closing brace")?;
                self.event(name.trim());
                return Ok(rest);
            }
            '0'..='9' | '.' => return self.number(text),
            first if first.is_alphabetic() || first == '_' => return self.word(text),
            other => return Err(format!("'{other}' is no operator; put an event name that holds it in {{braces}}")),
        }
        Ok(chars.as_str())
    }

    fn open_bracket(&mut self, text: &str, bracket: Bracket<'a>) {
        self.out.push_str(text);
        self.open.push(bracket);
    }

    fn number(&mut self, text: &'a str) -> Result<&'a str, String> {
        let in_number = |(at, c): &(usize, char)| {
            c.is_ascii_alphanumeric() || *c == '.' || (matches!(c, '-' | '+') && text[..*at].ends_with(['e', 'E']))
        };
        let (digits, rest) = text.split_at(text.char_indices().take_while(in_number).count());
        let number = digits.parse::<f64>().ok().filter(|number| number.is_finite());
        self.out.push_str(&format!("{{number{:04}}}", self.numbers.len()));
        self.numbers.push(number.ok_or_else(|| format!("'{digits}' is no number"))?);
        Ok(rest)
    }

    fn word(&mut self, text: &'a str) -> Result<&'a str, String> {
        let (word, rest) = text.split_at(name_length(text));
        if let Some(arguments) = rest.trim_start().strip_prefix('(') {
            if FUNCTIONS_OF_TWO.contains(&word) {
                self.open_bracket("((", Bracket::FirstArgument(word));
            } else if FUNCTIONS_OF_ONE.contains(&word) {
                self.open_bracket(&format!("{word}("), Bracket::Plain);
            } else {
                let known = [&FUNCTIONS_OF_TWO[..], &FUNCTIONS_OF_ONE].concat().join(", ");
                return Err(format!("'{word}' is no function; there are {known}"));
            }
            return Ok(arguments);
        }
        match WALL_TIMES.iter().find(|(name, _)| *name == word) {
            Some((_, nanos)) => {
                self.uses_wall_time = true;
                self.out.push_str(&format!("({{wall}} / {nanos})"));
            }
            None => self.event(word),
        }
        Ok(rest)
    }

    /// `exmex` orders variables by name: the events, then the numbers, then the wall time.
    fn event(&mut self, name: &str) {
        let index = self.events.iter().position(|known| known == name).unwrap_or(self.events.len());
        if index == self.events.len() {
            self.events.push(name.into());
        }
        self.out.push_str(&format!("{{event{index:04}}}"));
    }
}

/// The length of the event name that `text` begins with. A dash before a letter belongs to the name,
/// and so does `/terms/` if no operand follows it.
fn name_length(text: &str) -> usize {
    let word = |text: &str| {
        let ends = |(at, c): &(usize, char)| match c {
            '-' => !text[at + 1..].starts_with(char::is_alphabetic),
            _ => !c.is_alphanumeric() && !matches!(c, '_' | '.' | ':'),
        };
        text.char_indices().find(ends).map_or(text.len(), |(at, _)| at)
    };
    let with_terms = || {
        let (terms, rest) = text[word(text)..].strip_prefix('/')?.split_once('/')?;
        let (modifiers, rest) = rest.split_at(word(rest));
        let is_name = terms.starts_with(char::is_alphabetic)
            && terms.chars().all(|c| c.is_alphanumeric() || "_.:-=,".contains(c))
            && modifiers.chars().all(|c| "ukhp".contains(c))
            && rest.trim_start().chars().next().is_none_or(|c| "+-*/^),".contains(c));
        is_name.then_some(text.len() - rest.len())
    };
    with_terms().unwrap_or_else(|| word(text))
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
            ("max(min(a, b), min(c, 1)) * a", &["a", "b", "c"], 36.0),
        ] {
            let formula: Formula = format!("x={text}").parse().unwrap();
            assert_eq!(formula.events, events, "{text}");
            assert_eq!(formula.apply(&[12.0, 3.0, 2.0][..events.len()], Some(2e6)), Some(want), "{text}");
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
