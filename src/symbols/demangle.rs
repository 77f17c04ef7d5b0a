//! From a name in a symbol table to the one in the source.

use std::borrow::Cow;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// Ends the name of a PLT stub.
pub(super) const STUB: &str = "@plt";
/// The library's own limit is too low for LLVM's most deeply nested templates.
const MAX_DEPTH: u32 = 256;

/// A C++ or Rust name as it is written. Any other stays as it is.
pub(crate) fn demangle(name: &str) -> Cow<'_, str> {
    // Android's dynamic linker has this before each of its symbols.
    let name = name.strip_prefix("__dl_").filter(|name| name.starts_with("_Z")).unwrap_or(name);
    // A C function called `f` would otherwise pass for the mangled type `float`.
    if !name.starts_with("_Z") && !name.starts_with("_R") {
        return name.into();
    }
    let (target, suffix) = name.strip_suffix(STUB).map_or((name, ""), |target| (target, STUB));
    let rust = rustc_demangle::try_demangle(target).ok().map(|name| format!("{name:#}"));
    let written = rust.or_else(|| cpp(target, DemangleOptions::new())).or_else(|| cpp_with_gcc_scopes(target));
    written.map_or(name.into(), |written| (written + suffix).into())
}

fn cpp(name: &str, options: DemangleOptions) -> Option<String> {
    let symbol = Symbol::new_with_options(name, &ParseOptions::default().recursion_limit(MAX_DEPTH)).ok()?;
    symbol.demangle_with_options(&options.recursion_limit(2 * MAX_DEPTH)).ok()
}

/// GCC mangles `Trait<T>::value` as `sr`, a whole type and a name. The ABI allows no whole type there, so the library
/// refuses it. A cast, `cv`, has that very grammar and so can stand in for it.
///
/// Such expressions are the conditions of `enable_if` in return types. The return type would show the cast, and is left out.
fn cpp_with_gcc_scopes(name: &str) -> Option<String> {
    let written = cpp(&name.replace("srS", "cvS").replace("srN", "cvN"), DemangleOptions::new().no_return_type())?;
    // The same letters may have been part of an identifier.
    let mut words = written.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.all(|word| !word.contains("cv") || name.contains(word)).then_some(written)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SWAP: &str = "_ZSt4swapI5OrderENSt9enable_ifIXsrSt6__and_IJSt6__not_ISt15__is_tuple_likeIT_EESt21is_move_\
                        constructibleIS5_ESt18is_move_assignableIS5_EEE5valueEvE4typeERS5_SF_";

    #[test]
    fn names_are_those_of_cppfilt_but_for_conditions_in_return_types() {
        for (mangled, want) in [
            ("f", "f"),
            ("__dl__Z4openv", "open()"),
            ("_Z3addii@plt", "add(int, int)@plt"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            (SWAP, "std::swap<Order>(Order&, Order&)"),
        ] {
            assert_eq!(demangle(mangled), want);
        }
    }

    #[test]
    fn an_identifier_is_never_altered() {
        let mangled = SWAP.replace("5Order", "6usrSet");
        assert_eq!(demangle(&mangled), mangled);
    }
}
