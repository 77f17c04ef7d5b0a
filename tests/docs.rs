//! Runs the `console` examples in the README and in `docs/`, and checks the pages' links.
#![cfg(unix)]

mod common;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;

fn pages() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .chain([root.join("README.md")])
        .collect()
}

/// A line of `...` stands for any lines.
fn pattern_of(shown: &str) -> Regex {
    let line = |line: &str| {
        if line == "..." { r"(?:.*\n)*?".into() } else { format!(r"{} *\n", regex::escape(line.trim_end())) }
    };
    Regex::new(&format!(r"\A{}\s*\z", shown.lines().map(line).collect::<String>())).unwrap()
}

#[test]
fn every_console_example_runs_and_prints_what_it_shows() {
    let program = Path::new(env!("CARGO_BIN_EXE_cpuperf-import"));
    let search_path = format!("{}:{}", program.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let (block, mut examples) = (Regex::new(r"(?s)```console(\n.*?)\n```").unwrap(), 0);
    for page in pages() {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(common::testdata(""), folder.path().join("testdata")).unwrap();
        let text = fs::read_to_string(&page).unwrap();
        for example in block.captures_iter(&text).flat_map(|block| block.get(1).unwrap().as_str().split("\n$ ").skip(1))
        {
            let (command, shown) = example.split_once('\n').unwrap_or((example, ""));
            let output = Command::new("sh")
                .args(["-c", command])
                .env("PATH", &search_path)
                .current_dir(&folder)
                .output()
                .unwrap();
            let [printed, said] =
                [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
            let context = format!("{}: {command}\n{printed}{said}", page.display());
            assert_eq!(output.status.code(), Some(shown.contains("FAIL").into()), "{context}");
            let pattern = pattern_of(shown);
            assert!(
                shown.is_empty() || pattern.is_match(&printed) || pattern.is_match(&(printed + &said)),
                "{context}"
            );
            examples += 1;
        }
    }
    assert!(examples > 15, "only {examples} examples were found");
}

#[test]
fn every_link_leads_to_a_file() {
    let link = Regex::new(r"\]\(([^):#]+)(?:#[^)]*)?\)").unwrap();
    for page in pages() {
        for target in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            assert!(page.with_file_name(&target[1]).exists(), "{}: {}", page.display(), &target[1]);
        }
    }
}
