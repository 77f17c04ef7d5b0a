//! Turns the two command lines of a case into programs and arguments.

use std::ffi::OsString;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, ensure};
use regex::Regex;

/// Stands for a case's arguments in a command line.
const PLACEHOLDER: &str = "{}";

static QUOTED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"'[^']*'|"[^"$`\\]*"|\\."#).expect("the pattern is valid"));
static SHELL_SYNTAX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[|&;<>()$`*?\[~\n]|^\s*(?-u:\w)+=|^\s*(exit|exec)(\s|$)").expect("the pattern is valid")
});

/// The line of one case of a suite.
pub fn with_arguments(line: &str, arguments: &str) -> String {
    if line.contains(PLACEHOLDER) {
        line.replace(PLACEHOLDER, arguments)
    } else {
        format!("{line} {arguments}").trim_end().into()
    }
}

/// The words of BASE's line and of HEAD's. If either needs a shell, both get one, so that both pay for it.
pub fn words(lines: &[String; 2]) -> anyhow::Result<[Vec<OsString>; 2]> {
    let needs_shell = lines.iter().any(|line| SHELL_SYNTAX.is_match(&QUOTED.replace_all(line, "_")));
    let split = |line: &String| {
        ensure!(!line.trim().is_empty(), "a command is empty");
        if needs_shell {
            // With these options, a crash anywhere in a list or a pipeline fails the command.
            let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "sh" };
            return Ok([shell, "-e", "-o", "pipefail", "-c", line].map(OsString::from).into());
        }
        let words = shlex::split(line).with_context(|| format!("a quotation mark is not closed in: {line}"))?;
        Ok(words.into_iter().map(OsString::from).collect())
    };
    Ok([split(&lines[0])?, split(&lines[1])?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_is_used_only_where_it_is_needed() {
        for (line, program) in [
            ("./app --size=5 in.txt", Some("./app")),
            ("'my app' 'a|b' \"c*\" d\\;", Some("my app")),
            ("./app < in.txt", None),
            ("./app \"$HOME\"", None),
            ("THREADS=2 ./app", None),
            ("./app *.txt", None),
        ] {
            let [words, other] = words(&[line.into(), "true".into()]).unwrap();
            match program {
                Some(program) => assert_eq!((&*words[0], other.len()), (program.as_ref(), 1), "{line}"),
                None => assert_eq!((words.last().unwrap(), other.len()), (&line.into(), words.len()), "{line}"),
            }
        }
    }
}
