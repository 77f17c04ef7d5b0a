//! The flags that stand for the library's options in its messages.

/// The options whose flags are not simply their names with hyphens.
const IRREGULAR: &[(&str, &str)] = &[
    ("cpus", "--cpu"),
    ("processes", "--process"),
    ("threads", "--thread"),
    ("events", "--event"),
    ("periods", "--period"),
    ("constants", "--constant"),
    ("output", "-o"),
    ("ranges", "--range"),
    ("symbols", "--symbol"),
];

pub fn flag_of(option: &str) -> String {
    match IRREGULAR.iter().find(|(name, _)| *name == option) {
        Some((_, flag)) => (*flag).into(),
        None => format!("--{}", option.replace('_', "-")),
    }
}
