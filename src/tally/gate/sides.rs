//! What was compared, and what casts doubt on the comparison as a whole.

use indexmap::IndexSet;
use serde::Serialize;

use super::measure::is_benchmark;
use super::pairs::Case;
use crate::tally::Tally;
use crate::tally::report::about_case;

/// The most warnings of one kind that a report lists.
const LISTED: usize = 5;

/// What the two sides of a case ran, as far as their recordings say.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Commands {
    /// The case. It is empty outside a suite, and where all cases ran the same.
    pub case: String,
    /// What BASE ran.
    pub base: Option<String>,
    /// What HEAD ran.
    pub head: Option<String>,
}

pub(super) fn commands(cases: &[Case<'_>]) -> Vec<Commands> {
    let of_case = |case: &Case<'_>| {
        let [base, head] = [case.base, case.head].map(|scope| scope?.command.clone());
        (base.is_some() || head.is_some()).then(|| Commands { case: case.name.into(), base, head })
    };
    let all: Vec<Commands> = cases.iter().filter_map(of_case).collect();
    match &all[..] {
        [first, rest @ ..] if rest.iter().all(|other| (&other.base, &other.head) == (&first.base, &first.head)) => {
            vec![Commands { case: String::new(), ..first.clone() }]
        }
        _ => all,
    }
}

/// What keeps a side as a whole from passing: the end of a sentence that begins with the side.
pub(super) fn problem_of(tally: &Tally) -> Option<String> {
    let is_empty = tally.scopes().all(|scope| !scope.has_figures());
    if is_empty && tally.exit_status.unwrap_or(0) == 0 { Some("is empty".into()) } else { failure_of(tally) }
}

/// Why nothing in one case can be judged, in the same form.
pub(super) fn flaw_of(scope: &Tally) -> Option<String> {
    failure_of(scope).or_else(|| {
        let mut commands = scope.run_info.iter().filter_map(|run| run.command.as_deref());
        let first = commands.next()?;
        let other = commands.find(|command| *command != first)?;
        Some(format!("mixes runs of different commands, such as `{first:.80}` and `{other:.80}`"))
    })
}

fn failure_of(tally: &Tally) -> Option<String> {
    if let Some(status) = tally.exit_status.filter(|&status| status != 0) {
        return Some(format!("measured a command that failed, with status {status}"));
    }
    if !tally.complete {
        let cause = tally.scopes().find_map(|scope| scope.why_incomplete.first());
        return Some(format!("is incomplete: {}", cause.map_or("an input is cut short or damaged", String::as_str)));
    }
    let run = tally.run_info.iter().find(|run| run.partial)?;
    Some(format!("holds only a part of its command's run, in {}", run.input))
}

/// Warns of runs that are only means, and of different processors.
pub(super) fn warnings(sides: &[(&str, &Tally)]) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut models = Vec::new();
    for (name, tally) in sides {
        // Only the form for people states how often it repeated.
        let is_mean = |scope: &Tally| {
            let repeats = scope.run_info.iter().any(|run| run.repeats > Some(1));
            !is_benchmark(scope) && (repeats || scope.holds_a_report_of_means())
        };
        if tally.scopes().any(is_mean) {
            warnings.push(format!(
                "{name} holds only a mean, as `perf stat -r` prints, which is one run; keep every run, as with --append"
            ));
        }
        let runs = tally.scopes().flat_map(|scope| &scope.run_info);
        let named: IndexSet<&str> = runs.filter_map(|run| run.cpu_model.as_deref()).collect();
        models.extend(named.into_iter().map(|model| (*name, model)));
    }
    if models.iter().any(|(_, model)| *model != models[0].1) {
        let list: Vec<String> = models.iter().map(|(side, model)| format!("{side} ran on {model}")).collect();
        warnings.push(format!("the CPU models differ, and their counts may too: {}", list.join("; ")));
    }
    warnings
}

/// Warns of the cases whose two sides were given different work.
pub(super) fn different_arguments(commands: &[Commands]) -> impl Iterator<Item = String> {
    // The two builds, and often their data, lie in different folders.
    fn arguments(command: &str) -> impl Iterator<Item = &str> {
        command.split_whitespace().skip(1).map(|word| word.rsplit_once('/').map_or(word, |(_, name)| name))
    }
    let warning = |Commands { case, base, head }: &Commands| {
        let (base, head) = (base.as_ref()?, head.as_ref()?);
        let text = format!("the commands' arguments differ: BASE ran `{base:.200}`, and HEAD ran `{head:.200}`");
        arguments(base).ne(arguments(head)).then(|| about_case(case, &text))
    };
    commands.iter().filter_map(warning).take(LISTED)
}
