//! A tally's split by function, module, line or call path.
//!
//! A function is a module and a symbol, but a saved tally keys it by a label: its name, followed by its module's
//! path only if another function has that name. So labels differ from tally to tally. While tallies are merged,
//! each label is replaced by an identity that holds both parts.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

use super::{Amount, By, Tally};
use crate::Result;
use crate::profile::{CodeRow, CodeSplit, Profile, View};
use crate::record::EventKind;
use crate::resolve::file_name;

/// Stands between the name and the path in an identity. Neither can hold it.
const SEPARATOR: char = '\0';

fn identity(name: &str, path: &str) -> String {
    format!("{name}{SEPARATOR}{path}")
}

impl By {
    /// The view of a profile that gives this split, unless it is no split by code or needs a function's name.
    pub(crate) fn view(self) -> Option<View> {
        let own = [CodeSplit::Function, CodeSplit::Module, CodeSplit::Line, CodeSplit::Path].map(View::Own);
        own.into_iter().chain([View::Inclusive]).find(|view| By::of_view(view) == self)
    }

    /// The split that holds a view's rows.
    pub(crate) fn of_view(view: &View) -> By {
        match view {
            View::Own(CodeSplit::Function) => By::Function,
            View::Own(CodeSplit::Module) => By::Module,
            View::Own(CodeSplit::Line) | View::Source { inclusive: false, .. } => By::Line,
            View::Own(CodeSplit::Path) => By::Path,
            View::Inclusive | View::Source { inclusive: true, .. } => By::Inclusive,
            View::Callers(_) => By::Caller,
            View::Callees(_) => By::Callee,
        }
    }
}

impl Tally {
    /// Replaces the split by place, with identities for keys. The profile's events are the tally's counts, in order.
    pub(super) fn split_by_code(&mut self, view: &View, profile: &Profile) {
        let (by, rows) = (By::of_view(view), profile.by_code(view));
        let key = |row: &CodeRow<'_>| identity(&row.name, row.path);
        self.task_names.clear();
        let counts = self.events.iter_mut().filter(|event| event.kind == EventKind::Count);
        for (column, (total, event)) in counts.zip(&profile.events).enumerate() {
            total.splits_mut().for_each(|(_, shares)| shares.clear());
            let costs = || rows.iter().map(|row| (key(row), row.costs[column]));
            total.code_samples.extend(costs().map(|(key, cost)| (key, cost.samples)).filter(|(_, number)| *number > 0));
            if total.total.is_some()
                && let Some(shares) = total.shares_mut(by)
            {
                let costs = costs().filter(|(_, cost)| cost.total > 0);
                shares.extend(costs.map(|(key, cost)| (key, Amount::with_decimals(cost.total, event.decimals))));
            }
        }
        if by != By::Module && !self.events.is_empty() {
            self.line_functions = rows.iter().filter_map(|row| Some((key(row), row.function?.into()))).collect();
            self.function_modules = rows.iter().map(|row| (key(row), file_name(row.path).into())).collect();
        }
    }

    /// The name and the module's path that one of this tally's labels stands for. A tally without
    /// [`Tally::code_paths`] may give only the module's file name.
    pub(crate) fn name_and_path<'a>(&'a self, label: &'a str) -> (&'a str, &'a str) {
        let module = |name: &'a str| self.function_modules.get(label).map_or(name, String::as_str);
        let splits =
            label.match_indices(" (").filter_map(|(at, _)| Some((&label[..at], label[at + 2..].strip_suffix(')')?)));
        let stated = label
            .split_once(SEPARATOR)
            .into_iter()
            .chain(splits.filter(|(name, path)| file_name(path) == module(name)))
            .next();
        stated.unwrap_or_else(|| (label, self.code_paths.get(label).map_or(module(label), String::as_str)))
    }

    /// Replaces labels by identities.
    pub(super) fn identify_code(&mut self) -> Result<()> {
        let identities = self.code_keys().into_iter().map(|label| {
            let (name, path) = self.name_and_path(label);
            (label.into(), identity(name, path))
        });
        self.rename_code(&identities.collect())
    }

    /// Replaces identities by labels.
    pub(super) fn label_code(&mut self) -> Result<()> {
        let mut paths_by_name: IndexMap<&str, Vec<&str>> = IndexMap::new();
        for (name, path) in self.code_keys().into_iter().filter_map(|key| key.split_once(SEPARATOR)) {
            paths_by_name.entry(name).or_default().push(path);
        }
        let (mut labels, mut code_paths) = (FxHashMap::default(), IndexMap::new());
        for (name, paths) in paths_by_name {
            // A bare file name stands for the one path that ends in it.
            let completed = |&path: &&str| {
                let mut whole = paths.iter().filter(|&&other| other != path && file_name(other) == path);
                whole.next().filter(|_| whole.next().is_none()).map_or(path, |whole| whole).to_owned()
            };
            let whole_paths: Vec<String> = paths.iter().map(completed).collect();
            let is_unique = whole_paths.iter().all(|path| *path == whole_paths[0]);
            for (path, whole) in paths.iter().zip(whole_paths) {
                let label = if is_unique { name.into() } else { format!("{name} ({whole})") };
                labels.insert(identity(name, path), label.clone());
                code_paths.extend(whole.contains('/').then_some((label, whole)));
            }
        }
        code_paths.sort_keys();
        self.code_paths = code_paths;
        self.rename_code(&labels)
    }

    pub(super) fn code_keys(&self) -> IndexSet<&str> {
        let splits = self.events.iter().flat_map(|event| event.splits()).filter(|(by, _)| by.is_code());
        let sampled = self.events.iter().flat_map(|event| event.code_samples.keys());
        splits.flat_map(|(_, shares)| shares.keys()).chain(sampled).map(String::as_str).collect()
    }

    /// Figures whose keys get one name add up.
    pub(super) fn rename_code(&mut self, names: &FxHashMap<String, String>) -> Result<()> {
        for event in &mut self.events {
            for (_, shares) in event.splits_mut().filter(|(by, _)| by.is_code()) {
                rename(shares, names, Amount::plus)?;
            }
            rename(&mut event.code_samples, names, |sum, more| Ok(sum.saturating_add(more)))?;
        }
        rename(&mut self.line_functions, names, |_, function| Ok(function))?;
        rename(&mut self.function_modules, names, |_, module| Ok(module))
    }
}

fn rename<T: Default>(
    map: &mut IndexMap<String, T>,
    names: &FxHashMap<String, String>,
    plus: impl Fn(T, T) -> Result<T>,
) -> Result<()> {
    for (key, value) in std::mem::take(map) {
        let Some(name) = names.get(&key) else { continue };
        let sum = map.entry(name.clone()).or_default();
        *sum = plus(std::mem::take(sum), value)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::tally::{Merger, Tally};

    /// A label, a module, a path and a count.
    type Row = (&'static str, &'static str, Option<&'static str>, u64);

    /// Merges tallies, and gives the counts by label.
    fn merged(tallies: &[&[Row]]) -> Value {
        let mut merger = Merger::default();
        for rows in tallies {
            let column = |cell: fn(&Row) -> Option<Value>| -> Value {
                rows.iter().filter_map(|row| Some((row.0, cell(row)?))).collect()
            };
            let event = json!({"name": "cycles", "kind": "count", "status": "counted", "samples": 0,
                "total": rows.iter().map(|row| row.3).sum::<u64>(), "per_function": column(|row| Some(row.3.into()))});
            let saved = json!({"schema": "cpuperf-tally/1", "complete": true, "events": [event],
                "function_modules": column(|row| Some(row.1.into())), "code_paths": column(|row| Some(row.2?.into()))});
            merger.add(Tally::from_json(saved.to_string().as_bytes()).unwrap()).unwrap();
        }
        let saved: Value = serde_json::from_str(&merger.finish().unwrap().to_json()).unwrap();
        saved["events"][0]["per_function"].clone()
    }

    #[test]
    fn rows_of_several_tallies_add_up_by_module_and_symbol() {
        let (alpha, beta) = (("work", "app", Some("/a/app"), 1), ("work", "app", Some("/b/app"), 20));
        let both = [("work (/a/app)", "app", None, 300), ("work (/b/app)", "app", None, 4000)];
        assert_eq!(merged(&[&[alpha], &[alpha]]), json!({"work": 2}));
        assert_eq!(merged(&[&[alpha], &[beta]]), json!({"work (/b/app)": 20, "work (/a/app)": 1}));
        assert_eq!(merged(&[&[alpha], &both]), json!({"work (/b/app)": 4000, "work (/a/app)": 301}));
    }

    #[test]
    fn a_row_without_a_path_joins_the_only_module_of_its_name() {
        let (bare, whole) = (("f (int)", "app", None, 1), ("f (int)", "app", Some("/a/app"), 20));
        assert_eq!(merged(&[&[bare], &[whole]]), json!({"f (int)": 21}));
        let other = ("f (int)", "lib", None, 300);
        assert_eq!(merged(&[&[bare], &[other]]), json!({"f (int) (lib)": 300, "f (int) (app)": 1}));
    }
}
