//! Recognises a function by a name that a user typed, or by its name in another build.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;

use crate::select::Pattern;
use crate::{Error, Result};

/// What compilers add to a name: GCC's and LLVM's marks of a copy or a part, and Rust's hashes.
static BUILD_MARKS: LazyLock<Regex> = LazyLock::new(|| {
    let suffix =
        r"(?:\.(?:isra|part|constprop|cold|lto_priv|localalias|llvm|__uniq|specialized|argprom)(?:\.[0-9A-Fa-f]+)*)+";
    let pattern =
        format!(r" \[clone [^\]]*\]| \({suffix}\)|{suffix}(?-u:\b)|::h[0-9a-f]{{16}}(?-u:\b)|\[[0-9a-f]{{8,16}}\]");
    Regex::new(&pattern).expect("the pattern is valid")
});

/// A demangled name without the parts that differ from one build to the next.
pub(crate) fn stable_name(name: &str) -> Cow<'_, str> {
    BUILD_MARKS.replace_all(name, "")
}

/// A name without its return type, template arguments and parameters.
fn without_arguments(name: &str) -> String {
    let mut depth = 0usize;
    let is_outside = |c: &char| {
        let before = depth;
        match c {
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        before == 0 && depth == 0
    };
    let bare: String = name.chars().filter(is_outside).collect();
    bare.trim_end_matches(" const").trim_end_matches("::").rsplit(' ').next().unwrap_or_default().into()
}

/// A function as a user names it: with wildcards, and with or without its namespaces and parameters.
#[derive(Debug, Clone)]
pub(crate) struct FunctionPattern(Pattern);

impl FunctionPattern {
    pub fn matches(&self, name: &str) -> bool {
        let stable = stable_name(name);
        let short = without_arguments(&stable);
        let tails = short.match_indices("::").map(|(at, _)| &short[at + 2..]);
        [name, &stable, &short].into_iter().chain(tails).any(|form| self.0.matches(form))
    }

    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

impl FromStr for FunctionPattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse().map(FunctionPattern)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_only_what_a_rebuild_changes() {
        for (name, want) in [
            ("parse.isra.0", "parse"),
            ("parse.constprop.3.part.0.cold", "parse"),
            ("parse.llvm.8412345678901234", "parse"),
            ("ns::parse(int) [clone .isra.0] [clone .cold]", "ns::parse(int)"),
            ("app::parse (.llvm.123)", "app::parse"),
            ("app::parse::h0123456789abcdef", "app::parse"),
            ("app[3f2a9c1b7d5e8f60]::parse", "app::parse"),
            ("main.partition", "main.partition"),
            ("[libc.so.6]", "[libc.so.6]"),
        ] {
            assert_eq!(stable_name(name), want);
        }
    }

    #[test]
    fn a_function_can_be_named_without_its_namespace_or_parameters() {
        let pattern: FunctionPattern = "parse".parse().unwrap();
        assert!(
            [
                "parse",
                "parse.isra.0",
                "json::Reader::parse(char const*)",
                "int parse<char>(char) const",
                "<a::B as c::D>::parse"
            ]
            .iter()
            .all(|name| pattern.matches(name))
        );
        assert!(!["reparse", "parse::next"].iter().any(|name| pattern.matches(name)));
    }
}
