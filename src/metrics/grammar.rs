//! Reads formulas, in our own dialect and in that of perf's `MetricExpr`.
//!
//! The two differ only in how they spell events and the wall time, and in `^`.

use winnow::ascii::{float, multispace0};
use winnow::combinator::{Infix, alt, cut_err, expression, opt, preceded, repeat, terminated};
use winnow::error::{ContextError, ErrMode, ModalResult};
use winnow::prelude::*;
use winnow::token::{any, one_of, take_till, take_while};

use super::expr::{Binary, Expr, Unary};

/// perf's longest formula has 5,000 bytes and 130 operators.
const MAX_BYTES: usize = 16_384;
const MAX_OPERATORS: usize = 500;
const MAX_NESTING: usize = 32;

const WALL_TIMES: [(&str, f64); 4] = [("wall_s", 1e9), ("wall_ms", 1e6), ("wall_ns", 1.0), ("duration_time", 1e9)];
const FUNCTIONS: &str = "min, max, d_ratio, abs, sqrt, ln, log2, log10, exp and has_event";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    /// Events are spelled as recordings spell them, and `^` is a power.
    Own,
    /// Events are spelled `cpu@NAME\,cmask\=1@`, and `^` is exclusive or.
    Perf,
}

type Failure = ErrMode<ContextError<String>>;
type Parsed<T> = ModalResult<T, ContextError<String>>;

/// The tree of a formula, or what is wrong with it.
pub(super) fn parse(text: &str, dialect: Dialect) -> Result<Expr, String> {
    if text.len() > MAX_BYTES {
        return Err(format!("the formula is longer than {MAX_BYTES} bytes, which is the limit"));
    }
    let operands = std::cell::Cell::new(0);
    let mut rest = text;
    let parsed = Grammar { dialect, nesting: 0, operands: &operands }.conditional(&mut rest);
    let cause = |failure: Failure| failure.into_inner().ok().and_then(|error| error.context().next().cloned());
    let tree = parsed.map_err(|failure| cause(failure).unwrap_or("the formula lacks an operand".into()))?;
    match rest.trim_start().chars().next() {
        None => Ok(tree),
        Some(next) => Err(unexpected(next)),
    }
}

fn unexpected(next: char) -> String {
    match next {
        ')' => "the formula lacks an opening bracket".into(),
        ',' => "a comma belongs only between the two arguments of min, max or d_ratio".into(),
        _ if next.is_alphanumeric() || "({#_.".contains(next) => "the formula lacks an operator".into(),
        _ => format!("'{next}' is no operator; put an event name that holds it in {{braces}}"),
    }
}

fn refuse<T>(cause: String) -> Parsed<T> {
    let mut error = ContextError::new();
    error.push(cause);
    Err(ErrMode::Cut(error))
}

#[derive(Clone, Copy)]
struct Grammar<'a> {
    dialect: Dialect,
    nesting: usize,
    operands: &'a std::cell::Cell<usize>,
}

impl Grammar<'_> {
    /// `value if condition else other`, or just a value.
    fn conditional(self, text: &mut &str) -> Parsed<Expr> {
        let value = self.arithmetic(text)?;
        if opt(keyword("if")).parse_next(text)?.is_none() {
            return Ok(value);
        }
        let condition = self.arithmetic(text)?;
        cut_err(keyword("else")).context("an `if` needs an `else`".to_owned()).parse_next(text)?;
        Ok(Expr::If(Box::new([condition, value, self.nested()?.conditional(text)?])))
    }

    fn arithmetic(self, text: &mut &str) -> Parsed<Expr> {
        macro_rules! binds {
            ($strength:literal, $operator:ident) => {
                Infix::Left($strength, |_, left, right| Ok(Expr::binary(Binary::$operator, left, right)))
            };
        }
        let infix = preceded(multispace0, any).verify_map(|symbol| {
            Some(match symbol {
                '|' => binds!(2, Or),
                '^' if self.dialect == Dialect::Perf => binds!(4, ExclusiveOr),
                '&' => binds!(6, And),
                '<' => binds!(8, Less),
                '>' => binds!(8, Greater),
                '+' => binds!(10, Add),
                '-' => binds!(10, Subtract),
                '*' => binds!(12, Multiply),
                '/' => binds!(12, Divide),
                '%' => binds!(12, Remainder),
                '^' => binds!(14, Power),
                _ => return None,
            })
        });
        expression(cut_err(|text: &mut &str| self.operand(text))).infix(infix).parse_next(text)
    }

    fn operand(self, text: &mut &str) -> Parsed<Expr> {
        self.operands.set(self.operands.get() + 1);
        if self.operands.get() > MAX_OPERATORS {
            return refuse(format!("the formula has more than {MAX_OPERATORS} operators, which is the limit"));
        }
        match preceded(multispace0, opt(one_of(['-', '+', '(', '#']))).parse_next(text)? {
            Some('-') => Ok(Expr::Unary(Unary::Negate, Box::new(self.nested()?.operand(text)?))),
            Some('+') => self.nested()?.operand(text),
            Some('(') => self.argument(')', text),
            Some(_) => word.map(|name| Expr::Constant(name.to_lowercase())).parse_next(text),
            None if text.starts_with(|first: char| first.is_ascii_digit() || first == '.') => number(text),
            None if text.starts_with('{') => self.name(text).map(Expr::Name),
            None => {
                let name = self.name(text)?;
                let is_call = opt((multispace0, '(')).parse_next(text)?.is_some();
                if is_call { self.call(&name, text) } else { Ok(self.leaf(name)) }
            }
        }
    }

    fn leaf(self, name: String) -> Expr {
        // In our dialect `duration_time` is an event like any other, which counts nanoseconds.
        let is_wall_time = |word: &str| word == name && (word == "duration_time") == (self.dialect == Dialect::Perf);
        match WALL_TIMES.iter().find(|(word, _)| is_wall_time(word)) {
            Some((_, 1.0)) => Expr::WallTime,
            Some((_, nanos)) => Expr::binary(Binary::Divide, Expr::WallTime, Expr::Number(*nanos)),
            None if name == "NaN" => Expr::Number(f64::NAN),
            None => Expr::Name(name),
        }
    }

    /// Reads a function's arguments and its closing bracket.
    fn call(self, function: &str, text: &mut &str) -> Parsed<Expr> {
        let one = |operator, text: &mut &str| Ok(Expr::Unary(operator, Box::new(self.argument(')', text)?)));
        let two = |operator, text: &mut &str| {
            Ok(Expr::binary(operator, self.argument(',', text)?, self.argument(')', text)?))
        };
        let name = |text: &mut &str| {
            terminated(preceded(multispace0, |text: &mut &str| self.name(text)), closing(')')).parse_next(text)
        };
        match function {
            "min" => two(Binary::Min, text),
            "max" => two(Binary::Max, text),
            "d_ratio" => two(Binary::RatioOrZero, text),
            "abs" => one(Unary::Abs, text),
            "sqrt" => one(Unary::Sqrt, text),
            "exp" => one(Unary::Exp, text),
            "ln" => one(Unary::Ln, text),
            "log2" => one(Unary::Log2, text),
            "log10" => one(Unary::Log10, text),
            "has_event" => name(text).map(Expr::HasEvent),
            "strcmp_cpuid_str" => name(text).map(Expr::IsCpu),
            // No recording says how many PMUs or CPUs stand behind a count, so the user has to.
            "source_count" | "aggr_nr" => name(text).map(|_| Expr::Constant(function.into())),
            _ => refuse(format!("'{function}' is no function; there are {FUNCTIONS}")),
        }
    }

    fn argument(self, end: char, text: &mut &str) -> Parsed<Expr> {
        let argument = self.nested()?.conditional(text)?;
        closing(end).parse_next(text).map(|()| argument)
    }

    fn nested(self) -> Parsed<Self> {
        if self.nesting == MAX_NESTING {
            return refuse(format!("the formula nests more than {MAX_NESTING} deep, which is the limit"));
        }
        Ok(Grammar { nesting: self.nesting + 1, ..self })
    }

    /// An event's name, as a recording would spell it.
    fn name(self, text: &mut &str) -> Parsed<String> {
        if self.dialect == Dialect::Perf {
            let plain = one_of(|c: char| c.is_ascii_alphanumeric() || "_.:?=".contains(c));
            return repeat(1.., alt((plain, '@'.value('/'), preceded('\\', any)))).parse_next(text);
        }
        let end = cut_err('}').context("the formula lacks a closing brace".to_owned());
        let braced = preceded('{', terminated(take_till(0.., '}'), end));
        alt((braced.map(str::trim), (hyphenated, opt(pmu_terms)).take())).map(String::from).parse_next(text)
    }
}

fn word<'a>(text: &mut &'a str) -> Parsed<&'a str> {
    take_while(1.., |c: char| c.is_alphanumeric() || "_.:".contains(c)).parse_next(text)
}

fn keyword<'a>(wanted: &'static str) -> impl Parser<&'a str, &'a str, Failure> {
    preceded(multispace0, word).verify(move |found: &str| found == wanted)
}

fn closing<'a>(end: char) -> impl Parser<&'a str, (), Failure> {
    move |text: &mut &'a str| match preceded(multispace0, opt(any)).parse_next(text)? {
        Some(next) if next == end => Ok(()),
        Some(')') => refuse("min, max and d_ratio take two arguments".into()),
        Some(next) => refuse(unexpected(next)),
        None => refuse("the formula lacks a closing bracket".into()),
    }
}

fn number(text: &mut &str) -> Parsed<Expr> {
    let finite = float.verify(|number: &f64| number.is_finite());
    finite.map(Expr::Number).context("the formula has a malformed number".to_owned()).parse_next(text)
}

/// A dash before a letter belongs to the name.
fn hyphenated(text: &mut &str) -> Parsed<()> {
    let part = word.verify(|part: &str| part.starts_with(char::is_alphabetic));
    preceded(word, repeat(0.., ('-', part))).parse_next(text)
}

/// The `/cycles/u` of `cpu_core/cycles/u`. If an operand follows, the slashes are divisions.
fn pmu_terms(text: &mut &str) -> Parsed<()> {
    let terms = take_while(1.., |c: char| c.is_alphanumeric() || "_.:-=,".contains(c));
    let terms = terms.verify(|terms: &str| terms.starts_with(char::is_alphabetic));
    ('/', terms, '/', take_while(0.., ['u', 'k', 'h', 'p'])).parse_next(text)?;
    let rest = text.trim_start();
    let ends_operand = rest.is_empty()
        || rest.starts_with(|next| "+-*/^%<>&|),".contains(next))
        || text.starts_with(' ') && (rest.starts_with("if ") || rest.starts_with("else "));
    if ends_operand { Ok(()) } else { Err(ErrMode::Backtrack(ContextError::new())) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn perfs_dialect_has_perfs_arithmetic() {
        for (text, want) in [
            ("1+1 * 3", 4.0),
            ("1 - -4", 5.0),
            ("7.9 % 4", 3.0),
            ("2 ^ 3", 0.0),
            ("1 | 1 ^ 1", 1.0),
            ("1.1 < 2.2 & 3 > 2", 1.0),
            ("1+1 if 3*4 else 0", 2.0),
            ("100 if 0 else 200 if 0 else 300", 300.0),
            ("d_ratio(2.5, 0)", 0.0),
            ("max(1 / 0, 0)", 0.0),
            ("1e3 * .5", 500.0),
        ] {
            assert_eq!(parse(text, Dialect::Perf).unwrap().value(&[], 0.0), want, "{text}");
        }
        assert!(parse("max(0, NaN)", Dialect::Perf).unwrap().value(&[], 0.0).is_nan());
    }

    #[test]
    fn perfs_events_are_spelled_as_it_prints_them() {
        let tree =
            parse(r"cpu@A.B\,cmask\=1@k - topdown\-retiring/C:R + msr@tsc\,cpu=cpu_core@", Dialect::Perf).unwrap();
        assert_eq!(
            Vec::from_iter(tree.names()),
            ["cpu/A.B,cmask=1/k", "topdown-retiring", "C:R", "msr/tsc,cpu=cpu_core/"]
        );
    }
}
