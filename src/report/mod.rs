//! What every command's report is made of: tables, Markdown, and the wording of figures.

mod document;
mod size_range;
mod wording;

pub(crate) use document::*;
pub(crate) use size_range::SizeRange;
pub use wording::*;
