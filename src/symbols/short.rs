//! Shortens function names for tables. A C++ or Rust name with all its arguments can fill a screen.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

/// A name of up to this many characters is shown whole.
const WIDTH: usize = 80;
/// Lists of arguments that are nested deeper than this are folded in any name that is too long.
const DEEPEST_SHOWN: usize = 3;
/// So many characters show where a name differs from others that read the same.
const EXCERPT: usize = 24;
/// Their brackets belong to the name, and open or close no list. The longer ones come first.
const BRACKETED_WORDS: [&str; 14] = [
    "(anonymous namespace)",
    "operator()",
    "operator<=>",
    "operator<<=",
    "operator>>=",
    "operator<<",
    "operator>>",
    "operator<=",
    "operator>=",
    "operator->",
    "operator<",
    "operator>",
    "->",
    "=>",
];

/// A demangled name that fits a table. Lists of arguments become `<…>` and `(…)`, from the innermost outwards.
pub(crate) fn short_name(name: &str) -> Cow<'_, str> {
    let fits = |name: &str| name.chars().nth(WIDTH).is_none();
    if fits(name) {
        return name.into();
    }
    let mut folded = (0..=DEEPEST_SHOWN).rev().map(|depth| fold(name, depth));
    let fitting = folded.find(|folded| fits(folded));
    fitting.unwrap_or_else(|| without_middle(&fold(name, 0))).into()
}

/// The short names of a table's rows. Different names stay different, by an excerpt from where they part.
pub(crate) fn short_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let names: Vec<&str> = names.into_iter().collect();
    let mut by_short_name: FxHashMap<Cow<'_, str>, Vec<&str>> = FxHashMap::default();
    for &name in &names {
        by_short_name.entry(short_name(name)).or_default().push(name);
    }
    let mut labels: FxHashMap<&str, String> = FxHashMap::default();
    for (short, mut alike) in by_short_name {
        alike.sort_unstable();
        alike.dedup();
        let mut uses: FxHashMap<String, usize> = FxHashMap::default();
        for (index, &name) in alike.iter().enumerate() {
            // In sorted order, the names that agree with this one the longest are its neighbours.
            let neighbours = [index.wrapping_sub(1), index + 1].into_iter().filter_map(|index| alike.get(index));
            let Some(shared) = neighbours.map(|other| shared_length(name, other)).max() else {
                labels.insert(name, short.to_string());
                continue;
            };
            let label = format!("{short} [{}]", excerpt(name, shared));
            let number = *uses.entry(label.clone()).and_modify(|uses| *uses += 1).or_insert(1);
            labels.insert(name, if number == 1 { label } else { format!("{label} #{number}") });
        }
    }
    names.iter().map(|name| labels[name].clone()).collect()
}

/// Drops the return type, and folds the lists of arguments that lie within `shown` others.
fn fold(name: &str, shown: usize) -> String {
    let mut folded = String::new();
    // For each open bracket, whether it began a list of arguments.
    let mut open: Vec<bool> = Vec::new();
    let mut depth = 0;
    let mut has_parameters = false;
    let mut name_start = 0;
    let mut rest = name;
    while let Some(first) = rest.chars().next() {
        let word = BRACKETED_WORDS.into_iter().find(|word| rest.starts_with(word));
        let piece = word.unwrap_or(&rest[..first.len_utf8()]);
        let before = &name[..name.len() - rest.len()];
        rest = &rest[piece.len()..];
        if matches!(piece, ">" | ")") && open.pop() == Some(true) {
            depth -= 1;
        }
        if depth <= shown {
            folded += piece;
        }
        match piece {
            "<" | "(" => {
                // Rust's `<Type as Trait>::method` and `module::<impl Type>::method` say whose method it is.
                let is_list = !before.is_empty() && !before.ends_with('<') && !rest.starts_with("impl ");
                has_parameters |= piece == "(" && open.is_empty();
                open.push(is_list);
                depth += usize::from(is_list);
                if is_list && depth == shown + 1 && !rest.starts_with([')', '>']) {
                    folded.push('…');
                }
            }
            " " if open.is_empty() && !has_parameters && !before.contains("operator") => name_start = folded.len(),
            _ => {}
        }
    }
    // Only a C++ function template states its return type. A JIT compiler's names have spaces for other reasons.
    if folded[name_start..].contains(">(") { folded.split_off(name_start) } else { folded }
}

/// Keeps a name's start, which says where it belongs, and its end, which says what it does.
fn without_middle(name: &str) -> String {
    let characters: Vec<char> = name.chars().collect();
    if characters.len() <= WIDTH {
        return name.into();
    }
    let (start, end) = (&characters[..WIDTH / 3], &characters[characters.len() - (WIDTH - WIDTH / 3 - 1)..]);
    start.iter().chain(&['…']).chain(end).collect()
}

/// How many bytes two names have in common at their start.
fn shared_length(one: &str, other: &str) -> usize {
    one.chars().zip(other.chars()).take_while(|(one, other)| one == other).map(|(one, _)| one.len_utf8()).sum()
}

/// The text from the start of the word at byte `at`.
fn excerpt(name: &str, at: usize) -> String {
    let word = name[..at].chars().rev().take(EXCERPT / 2).take_while(|&c| c.is_alphanumeric() || c == '_');
    let mut rest = name[at - word.map(char::len_utf8).sum::<usize>()..].chars();
    let shown: String = rest.by_ref().take(EXCERPT).collect();
    format!("…{shown}{}", if rest.next().is_some() { "…" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ITERATOR: &str = "__gnu_cxx::__normal_iterator<Order*, std::vector<Order, std::allocator<Order> > >";

    #[test]
    fn a_long_name_loses_its_innermost_arguments_first() {
        let path = "/a-folder".repeat(9);
        for (name, want) in [
            ("int larger<int>(int, int)".into(), "int larger<int>(int, int)"),
            (format!("void std::__introsort_loop<{ITERATOR}, long>({ITERATOR}, long)"), "std::__introsort_loop<…>(…)"),
            (format!("load({ITERATOR}) const"), "load(__gnu_cxx::__normal_iterator<Order*, std::vector<…> >) const"),
            (format!("bool operator< <{ITERATOR}>({ITERATOR}, {ITERATOR})"), "operator< <…>(…)"),
            (
                format!("(anonymous namespace)::Less<{ITERATOR}>::operator()() const"),
                "(anonymous namespace)::Less<__gnu_cxx::__normal_iterator<…>>::operator()() const",
            ),
            (
                "<alloc::vec::Vec<fn(alloc::string::String) -> u8, alloc::alloc::Global> as core::ops::Drop>::drop"
                    .into(),
                "<alloc::vec::Vec<fn(…) -> u8, alloc::alloc::Global> as core::ops::Drop>::drop",
            ),
            (
                format!("JS:*parse {path}/app.js:1:2"),
                "JS:*parse /a-folder/a-fold…folder/a-folder/a-folder/a-folder/a-folder/app.js:1:2",
            ),
        ] {
            assert_eq!(short_name(&name), want);
        }
    }

    #[test]
    fn overloads_stay_apart_and_equal_names_stay_equal() {
        let overload = |last: &str| format!("merge({ITERATOR}, {ITERATOR}, {ITERATOR}, {last})");
        let names = [overload("long"), overload("double"), overload("long"), "main".into()];
        let want = ["merge(…) […long)]", "merge(…) […double)]", "merge(…) […long)]", "main"];
        assert_eq!(short_names(names.iter().map(String::as_str)), want);
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]
        #[test]
        fn any_names_come_out_short_and_apart(
            names in proptest::collection::hash_set("f<é{70}[<>() aé]{0,30}", 1..20)
        ) {
            let short = short_names(names.iter().map(String::as_str));
            assert!(short.iter().all(|name| name.chars().count() <= WIDTH + EXCERPT + 10));
            assert_eq!(short.iter().collect::<std::collections::HashSet<_>>().len(), names.len());
        }
    }
}
