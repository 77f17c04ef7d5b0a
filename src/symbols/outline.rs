//! The few functions of a call stack that fit in a table's cell.

/// The functions of C++'s and Rust's standard libraries, which are compiled into a program.
const STANDARD_PREFIXES: [&str; 4] = ["std::", "core::", "alloc::", "__"];

fn is_standard(name: &str) -> bool {
    // A template's name may begin with its return type, and a method's with `<`.
    let before_arguments = name.trim_start_matches('<').split(['<', '(']).next().unwrap_or_default();
    before_arguments.split(' ').any(|word| STANDARD_PREFIXES.iter().any(|prefix| word.starts_with(prefix)))
}

/// About `shown` of the `calls`, which go from the innermost outwards, with `…` for those left out.
///
/// The reader can change only the program's own code, so the middle of a long way through libraries is left out.
/// The first `in_libraries` calls are known to be in libraries.
pub(crate) fn outline<'a>(calls: &[&'a str], in_libraries: usize, shown: usize) -> Vec<&'a str> {
    let first_own = (in_libraries..calls.len()).find(|&depth| !is_standard(calls[depth]));
    let (mut outline, rest, room) = match first_own {
        Some(own) if own > 3 => (vec![calls[0], "…", calls[own - 1]], &calls[own..], shown - 2),
        _ => (Vec::new(), calls, shown),
    };
    outline.extend(rest.iter().take(room));
    outline.extend((rest.len() > room).then_some("…"));
    outline
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_programs_own_function_is_always_shown() {
        let outline =
            |stack: &str, in_libraries| super::outline(&Vec::from_iter(stack.split(';')), in_libraries, 4).join(" < ");
        assert_eq!(outline("a;b;c;d", 0), "a < b < c < d");
        assert_eq!(outline("a;b;c;d;e", 0), "a < b < c < d < …");
        assert_eq!(
            outline("futex;lock;__gthread_lock;void std::lock<T>(T&);<std::Mutex<T>>::lock;serve(std::string);main", 2),
            "futex < … < <std::Mutex<T>>::lock < serve(std::string) < main"
        );
        assert_eq!(outline("std::a;std::b;std::c;std::d;std::e", 0), "std::a < std::b < std::c < std::d < …");
    }
}
