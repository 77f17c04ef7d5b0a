//! The rules of `docs/architecture.md` that the compiler does not check.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

/// Each folder of `src/`, with the folders that it may import. All may import `record`, `buffers` and `report`.
const FOLDERS: &[(&str, &[&str])] = &[
    ("record", &[]),
    ("buffers", &[]),
    ("report", &[]),
    ("output", &[]),
    ("events", &[]),
    ("order", &[]),
    ("read", &["order", "events"]),
    ("select", &[]),
    ("metrics", &["events"]),
    ("symbols", &[]),
    ("resolve", &["select", "symbols"]),
    ("track", &["events", "select", "metrics", "resolve"]),
    ("profile", &["select", "resolve", "metrics", "track"]),
    ("branches", &["select", "resolve"]),
    ("values", &["select", "resolve"]),
    ("waits", &["select", "resolve", "profile"]),
    ("convert", &["output", "events", "read", "select", "metrics", "resolve", "track", "profile", "waits"]),
    ("tally", &["events", "read", "select", "metrics", "resolve", "track", "profile"]),
    ("live", &["output", "events", "read", "metrics", "symbols", "track", "tally"]),
];

/// A module's path from the crate's root.
type ModulePath = Vec<String>;

/// The code of each module, without comments and unit tests.
fn modules() -> BTreeMap<ModulePath, String> {
    fn add(path: &Path, module: ModulePath, modules: &mut BTreeMap<ModulePath, String>) {
        if path.is_dir() {
            for entry in path.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
                let name = entry.file_stem().unwrap().to_str().unwrap();
                let name = Some(name.to_owned()).filter(|name| !["mod", "lib", "main"].contains(&name.as_str()));
                add(&entry, module.iter().cloned().chain(name).collect(), modules);
            }
        } else if path.extension().is_some_and(|extension| extension == "rs") && !module.contains(&"tests".into()) {
            let text = std::fs::read_to_string(path).unwrap();
            let code = text.split("mod tests {").next().unwrap().lines().filter(|line| !line.trim().starts_with("//"));
            modules.entry(module).or_default().extend(code.flat_map(|line| [line, "\n"]));
        }
    }
    let mut modules = BTreeMap::new();
    add(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new(), &mut modules);
    assert!(modules.len() > 100);
    modules
}

/// The paths that a module names through `crate::` and `super::`, from the crate's root.
fn imports(module: &ModulePath, code: &str) -> Vec<ModulePath> {
    let pattern = Regex::new(r"\b(crate::|(?:super::)+)((?:\w+::)*)(\w+|\{[^;]*\})").unwrap();
    let mut paths = Vec::new();
    for found in pattern.captures_iter(code) {
        let base = &module[..if &found[1] == "crate::" { 0 } else { module.len() - found[1].len() / "super::".len() }];
        for item in found[3].trim_matches(['{', '}']).split(',') {
            let rest = found[2].split("::").chain(item.split("::")).map(str::trim).filter(|word| !word.is_empty());
            paths.push(base.iter().cloned().chain(rest.map(String::from)).collect());
        }
    }
    paths
}

#[test]
fn imports_between_folders_flow_one_way() {
    let mut faults = BTreeSet::new();
    for (module, code) in modules().iter().filter(|(module, _)| module.first().is_some_and(|name| name != "cli")) {
        let position = FOLDERS.iter().position(|(name, _)| *name == module[0]);
        let position = position.unwrap_or_else(|| panic!("{} is no listed folder", module[0]));
        for import in imports(module, code).iter().filter(|import| !import.is_empty()) {
            let target = match (import[0].as_str(), import.last().unwrap().as_str()) {
                ("Error" | "Result" | "Place" | "setting", _) => "record",
                // These are plain data that `resolve` takes or gives.
                ("symbols", "SymbolOptions" | "ModuleKind") if module[0] != "resolve" => "resolve",
                (folder, _) => folder,
            };
            let is_earlier = FOLDERS[..position].iter().any(|(name, _)| *name == target);
            let is_allowed = FOLDERS[position].1.contains(&target) || ["record", "buffers", "report"].contains(&target);
            if import[0] != module[0] && !(is_earlier && is_allowed) {
                faults.insert(format!("{} imports {}", module.join("::"), import.join("::")));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn the_files_of_a_folder_form_no_circle() {
    let modules = modules();
    let reexport = Regex::new(r"use (?:self::)?(\w+)::([^;]*);").unwrap();
    // The file of `folder` that has this name, or that its `mod.rs` takes this name from.
    let file_of = |folder: &[String], name: &String| {
        let lists_name = |list: &str| list.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name);
        let sources = reexport.captures_iter(&modules[folder]).filter(|found| lists_name(&found[2]));
        let mut files = std::iter::once(name.clone()).chain(sources.map(|found| found[1].into()));
        files.find_map(|file| modules.get_key_value(&[folder, &[file]].concat())).map(|(path, _)| path.clone())
    };
    let mut edges = BTreeSet::new();
    for (module, code) in &modules {
        for import in imports(module, code) {
            let shared = module.iter().zip(&import).take_while(|(ours, theirs)| ours == theirs).count();
            if (1..module.len().min(import.len())).contains(&shared) {
                let target = file_of(&module[..shared], &import[shared]).filter(|target| *target != module[..=shared]);
                edges.extend(target.map(|target| (module[..=shared].join("::"), target.join("::"))));
            }
        }
    }
    assert!(edges.len() > 100);
    // An import is part of no circle if nothing leads to its file, or nothing leads on from its target.
    loop {
        let (sources, targets): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        let before = edges.len();
        edges.retain(|(source, target)| targets.contains(source) && sources.contains(target));
        if edges.len() == before {
            break;
        }
    }
    assert!(edges.is_empty(), "{edges:?}");
}

#[test]
#[cfg(feature = "cli")]
fn only_the_command_line_names_its_flags() {
    let help = |command: &[&str]| {
        let output =
            std::process::Command::new(env!("CARGO_BIN_EXE_cpuperf-import")).args(command).arg("--help").output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let overview = help(&[]);
    let commands = overview.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    let commands = commands.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    let all_help =
        commands.map(|command| help(&[command])).collect::<String>() + &overview + &help(&["events", "list"]);
    let declared = Regex::new(r"(?m)^ {2,6}(?:-\w, )?(--[a-z-]+)").unwrap();
    let flags: BTreeSet<&str> = declared.captures_iter(&all_help).map(|found| found.get(1).unwrap().as_str()).collect();
    assert!(flags.contains("--symfs"));

    let other_tools = Regex::new(r#"`(perf|simpleperf|valgrind) [^`]*`|(?:args?|has_flag|matches!)\([^;]*"#).unwrap();
    let (flag, setting) = (Regex::new(r"--[a-z][a-z-]+").unwrap(), Regex::new(r#"[^._]setting\("(\w+)"\)"#).unwrap());
    let modules = modules();
    let irregular = &modules[&["cli", "spelling"].map(String::from)[..]];
    let mut faults = BTreeSet::new();
    for (module, code) in modules.iter().filter(|(module, _)| module.first().is_some_and(|name| name != "cli")) {
        let code = other_tools.replace_all(code, "");
        for found in flag.find_iter(&code).filter(|found| flags.contains(found.as_str())) {
            faults.insert(format!("{} names {}; use `setting`", module.join("::"), found.as_str()));
        }
        // Some modules read the kernel's settings through functions of the same name.
        let names_options = code.contains("crate::setting") || code.contains("setting};");
        for (_, [name]) in setting.captures_iter(&code).map(|found| found.extract()).filter(|_| names_options) {
            if !flags.contains(&*format!("--{}", name.replace('_', "-")))
                && !irregular.contains(&format!("(\"{name}\""))
            {
                faults.insert(format!("{} names the setting {name}, which has no flag", module.join("::")));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
