//! From a name in a symbol table to the one in the source.

use std::borrow::Cow;

/// Ends the name of a PLT stub.
pub(super) const STUB: &str = "@plt";

/// A C++ or Rust name as it is written. Any other stays as it is.
pub(crate) fn demangle(name: &str) -> Cow<'_, str> {
    // A C function called `f` would otherwise pass for the mangled type `float`.
    if !name.starts_with("_Z") && !name.starts_with("_R") {
        return name.into();
    }
    match name.strip_suffix(STUB) {
        Some(target) => format!("{}{STUB}", addr2line::demangle_auto(target.into(), None)).into(),
        None => addr2line::demangle_auto(name.into(), None),
    }
}
