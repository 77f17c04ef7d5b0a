//! Event names and encodings.

mod code;
mod generic;

pub use code::{AttrCode, kind};
pub use generic::name_of_attr;

/// The vendor's name for a raw event, on the CPU that a recording names.
pub fn vendor_name(_cpuid: &str, _pmu: Option<&str>, _code: &AttrCode) -> Option<String> {
    None
}
