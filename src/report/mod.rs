//! What every command's report is made of: tables, Markdown, and the wording of figures.

mod document;
mod wording;

pub(crate) use document::*;
pub use wording::*;
