//! Gives a piece of code the same key on both sides, although a rebuild changes folders, names and line numbers.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::lines::{Lines, align};
use super::side::{Side, columns, ranked};
use crate::Result;
use crate::profile::stable_name;
use crate::resolve::file_name;
use crate::tally::By;

/// Stands for all modules that only one side has. Those are mostly one program under two names.
const RENAMED: &str = "*";

/// What a row is about, by HEAD's names where it has them.
#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct Code {
    /// A diff by module has none.
    pub function: Option<String>,
    pub module: String,
    /// `file:line`. In a diff by function, it is the line that accounts for most of the change, if one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<String>,
    /// The functions of a call path, outermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub path: Vec<String>,
}

impl Code {
    pub(super) fn is_nameless(&self) -> bool {
        self.function.as_ref().is_some_and(|function| is_nameless(function, &self.module))
    }
}

pub(super) struct Matches {
    /// The code of each key.
    pub code: IndexMap<String, Code>,
    /// The file names of the modules that are not taken to be renamed.
    kept_modules: IndexSet<String>,
}

impl Matches {
    fn module_key<'a>(&self, path: &'a str) -> &'a str {
        Some(file_name(path)).filter(|name| self.kept_modules.contains(*name)).unwrap_or(RENAMED)
    }

    /// The key of a function of the module at `path`.
    pub fn key(&self, function: &str, path: &str) -> String {
        let name = if is_nameless(function, file_name(path)) { "".into() } else { stable_name(function) };
        format!("{name}\0{}", self.module_key(path))
    }
}

/// Tallies of version 0.2 have a row for each address without a name, and later ones have one for each module.
fn is_nameless(function: &str, module: &str) -> bool {
    let module = module.trim_matches(['[', ']']);
    function.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) == Some(module)
        || function.rsplit_once("+0x").is_some_and(|(name, _)| name.trim_matches(['[', ']']) == module)
}

/// Replaces the labels of code in both tallies by keys that they share.
pub(super) fn match_code(sides: &mut [Side; 2], by: By, event: Option<&str>) -> Result<Matches> {
    let [in_base, in_head] = sides.each_ref().map(|side| {
        let modules = side.tally.code_keys().into_iter().map(|label| file_name(side.tally.name_and_path(label).1));
        modules.map(String::from).collect::<IndexSet<String>>()
    });
    // With nothing but their names to go by, modules are taken for one only if each side has one such.
    let is_one_pair = in_base.difference(&in_head).count() == 1 && in_head.difference(&in_base).count() == 1;
    let kept_modules = if by == By::Module && !is_one_pair { &in_base | &in_head } else { &in_base & &in_head };
    let mut matches = Matches { code: IndexMap::new(), kept_modules };

    let mut described = sides.each_ref().map(|side| describe(side, by, &matches));
    if by == By::Line {
        follow_lines(&mut described, sides, event)?;
    }
    for (side, labels) in sides.iter_mut().zip(described) {
        let mut keys = FxHashMap::default();
        for Labelled { label, key, code } in labels {
            keys.insert(label, key.clone());
            matches.code.insert(key, code);
        }
        side.tally.rename_code(&keys)?;
    }
    Ok(matches)
}

/// One of a tally's labels, and what it stands for.
struct Labelled {
    label: String,
    key: String,
    code: Code,
}

fn describe(side: &Side, by: By, matches: &Matches) -> Vec<Labelled> {
    let tally = &side.tally;
    let describe = |label: &str| {
        let (name, path) = tally.name_and_path(label);
        let mut code = Code { module: file_name(path).into(), ..Code::default() };
        let mut function = name;
        if by == By::Path {
            code.path = name.split(';').map(|name| stable_name(name).into()).collect();
            function = name.rsplit(';').next().unwrap_or(name);
        } else if let Some(holder) = tally.line_functions.get(label) {
            (function, code.line) = (holder, Some(name.into()));
        }
        let key = match by {
            By::Module => matches.module_key(path).into(),
            _ => {
                format!("{};{}", code.path[..code.path.len().saturating_sub(1)].join(";"), matches.key(function, path))
            }
        };
        code.function = (by != By::Module).then(|| match is_nameless(function, &code.module) {
            true => format!("[{}]", code.module.trim_matches(['[', ']'])),
            false => stable_name(function).into(),
        });
        Labelled { label: label.into(), key: key.trim_start_matches(';').into(), code }
    };
    tally.code_keys().into_iter().map(describe).collect()
}

/// Adds the file and HEAD's line number to each key of a line.
fn follow_lines(described: &mut [Vec<Labelled>; 2], sides: &[Side; 2], event: Option<&str>) -> Result<()> {
    let place = |Labelled { key, code, .. }: &Labelled| {
        let (file, number) = code.line.as_ref()?.rsplit_once(':')?;
        Some((format!("{key}\0{}", file_name(file)), number.parse::<u32>().ok()?))
    };
    let columns = columns(sides, By::Line)?;
    let mut functions: FxHashMap<String, [Lines; 2]> = FxHashMap::default();
    for (side, (labels, column)) in described.iter().zip(ranked(&columns, event)?).enumerate() {
        for labelled in labels {
            let Some((function, number)) = place(labelled) else { continue };
            *functions.entry(function).or_default()[side].entry(number).or_default() +=
                column.share(&labelled.label).to_f64();
        }
    }
    let renumbered: FxHashMap<_, _> =
        functions.iter().map(|(function, [base, head])| (function, align(base, head))).collect();
    for (side, labels) in described.iter_mut().enumerate() {
        for labelled in labels {
            let Some((function, number)) = place(labelled) else { continue };
            labelled.key = match if side == 0 { renumbered[&function].get(&number) } else { Some(&number) } {
                Some(number) => format!("{function}:{number}"),
                None => format!("{function}:was {number}"),
            };
        }
    }
    Ok(())
}
