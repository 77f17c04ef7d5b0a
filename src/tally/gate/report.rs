//! A judgement as a table, Markdown, JSON or JUnit XML.

use std::time::Duration;

use indexmap::IndexMap;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::{Commands, Explanation, Figure, Finding, Judgement, Verdict};
use crate::report::{Document, Sheet, cell, counted, grouped, printable};
use crate::tally::report::about_case;
use crate::tally::saved::versioned_json;
use crate::tally::{Amount, units};

const SCHEMA: &str = "cpuperf-check/1";
/// The cases whose commands a report for people shows. The JSON has all.
const COMMANDS_SHOWN: usize = 5;

impl Verdict {
    fn word(self) -> &'static str {
        match self {
            Verdict::Fail => "FAIL",
            Verdict::Unjudged => "UNJUDGED",
            Verdict::Noisy => "noisy",
            Verdict::Pass => "pass",
            Verdict::Skipped => "skipped",
            Verdict::Compared => "",
        }
    }
}

impl Finding {
    fn readable(&self, figure: Amount) -> String {
        units::readable(figure, self.unit.as_deref())
    }

    /// The interval of the change, or else that of head's figure.
    fn interval(&self) -> Option<String> {
        let of_head = || {
            let [low, high] = self.head?.interval?.map(Amount::from_f64);
            Some([low?, high?].map(|end| self.readable(end)))
        };
        self.interval_percent.map(|ends| ends.map(signed)).or_else(of_head).map(|ends| ends.join(" to "))
    }

    /// How head's wall time compares, in words.
    fn speed(&self) -> Option<String> {
        let ratio = |percent: f64| 1.0 + percent / 100.0;
        let (change, [low, high]) = (ratio(self.change_percent?), self.interval_percent?.map(ratio));
        let text = match (low > 1.0, high < 1.0) {
            (true, _) => format!("HEAD takes {change:.2} times as long as BASE ({low:.2} to {high:.2})"),
            (_, true) => {
                format!("HEAD is {:.2} times as fast as BASE ({:.2} to {:.2})", 1.0 / change, 1.0 / high, 1.0 / low)
            }
            _ => "neither side is clearly faster".into(),
        };
        Some(about_case(&self.case, &text))
    }

    /// Both figures and the change between them.
    fn facts(&self) -> String {
        let sides = [("base", self.base), ("head", self.head)];
        let sides =
            sides.map(|(side, figure)| figure.map(|figure| format!("{side} {}", self.readable(figure.typical))));
        let change = self.change_percent.map(|change| format!("change {}", signed(change)));
        sides.into_iter().chain([change]).flatten().collect::<Vec<_>>().join(", ")
    }
}

impl Explanation {
    fn add_to(&self, document: &mut Document) {
        let rows = Vec::from_iter(&self.diff.rows);
        let text = match rows.is_empty() {
            true => format!(
                "no function accounts for the change in {}; the profiles have {}",
                self.name,
                self.diff.headline()
            ),
            false => format!("where {} changed:", self.diff.event),
        };
        document.lines([about_case(&self.case, &text)]);
        document.sheet(self.diff.sheet(&rows));
        document.lines(self.diff.warnings.iter().map(|warning| format!("note on these rows: {warning}")));
    }
}

fn signed(percent: f64) -> String {
    format!("{percent:+.2}%")
}

impl Judgement {
    /// The verdict in one line.
    pub fn summary(&self) -> String {
        let number = |verdict| self.results.iter().filter(|finding| finding.verdict == verdict).count() as u64;
        let words = [
            (Verdict::Fail, "failed"),
            (Verdict::Unjudged, "could not be judged"),
            (Verdict::Noisy, "too noisy to tell"),
            (Verdict::Pass, "passed"),
            (Verdict::Skipped, "skipped"),
            (Verdict::Compared, "compared, with no limit"),
        ];
        let parts = words.into_iter().filter(|(verdict, _)| number(*verdict) > 0);
        let parts = parts.map(|(verdict, words)| format!("{} {words}", grouped(number(verdict))));
        let problems = (!self.problems.is_empty()).then(|| counted(self.problems.len() as u64, "problem"));
        let parts = parts.chain(problems).collect::<Vec<_>>().join(", ");
        about_case(&self.verdict.word().to_uppercase(), &parts)
    }

    /// Why it did not pass, a sentence each: the broken limits first.
    pub fn complaints(&self) -> Vec<String> {
        let sentences = |verdict| {
            self.results.iter().filter(move |finding| finding.verdict == verdict).map(|finding| {
                about_case(
                    &finding.case,
                    &format!("{}: {}", finding.name, finding.reason.as_deref().unwrap_or_default()),
                )
            })
        };
        sentences(Verdict::Fail).chain(self.problems.iter().cloned()).chain(sentences(Verdict::Unjudged)).collect()
    }

    /// The report for a terminal.
    pub fn to_table(&self) -> String {
        self.document().terminal()
    }

    /// The report as GitHub-flavoured Markdown, cut to the size of a comment.
    pub fn to_markdown(&self) -> String {
        self.document().markdown()
    }

    /// The report that `schemas/check-1.schema.json` describes.
    pub fn to_json(&self) -> String {
        versioned_json(SCHEMA, self)
    }

    fn command_lines(&self) -> impl Iterator<Item = String> {
        self.commands.iter().take(COMMANDS_SHOWN).flat_map(|Commands { case, base, head }| {
            let line = |(side, command): (&str, &Option<String>)| {
                Some(about_case(case, &format!("{side}: {:.300}", command.as_ref()?)))
            };
            [("BASE", base), ("HEAD", head)].map(line).into_iter().flatten()
        })
    }

    fn document(&self) -> Document {
        let mut document = Document::default();
        document.heading(self.summary());
        let warnings = self.warnings.iter().map(|text| format!("warning: {text}"));
        document.lines(self.command_lines().chain(self.problems.iter().cloned()).chain(warnings));
        document.sheet(self.sheet());
        self.explanations.iter().for_each(|explanation| explanation.add_to(&mut document));
        let is_wall_time = |finding: &&Finding| finding.verdict == Verdict::Compared && finding.name == "duration_time";
        document.lines(self.results.iter().filter(is_wall_time).filter_map(Finding::speed));
        document.lines(self.geometric_means.iter().map(|mean| {
            let cases = counted(mean.cases as u64, "case");
            format!("geometric mean of {} over {cases}: {}", mean.name, signed(mean.change_percent))
        }));
        document
    }

    fn sheet(&self) -> Sheet {
        let mut sheet = Sheet::default().text(["verdict", "case", "name"]).figures(["base", "±", "head", "±"]);
        sheet = sheet.text(["unit"]).figures(["change", "95% interval", "runs", "limit"]).text(["why"]);
        for finding in &self.results {
            let typical = |figure: Option<Figure>| cell(figure, |figure| finding.readable(figure.typical));
            let spread = |figure: Option<Figure>| {
                let figure = figure.filter(|figure| finding.limit.is_none() && figure.mean > Amount::ZERO)?;
                Some(format!("{:.1}%", 100.0 * figure.stddev? / figure.mean.to_f64()))
            };
            let runs: Vec<usize> = [finding.base, finding.head].iter().flatten().map(|figure| figure.runs).collect();
            let repeated = runs.iter().any(|&runs| runs > 1);
            sheet.row([
                finding.verdict.word().into(),
                finding.case.clone(),
                finding.name.clone(),
                typical(finding.base),
                spread(finding.base).unwrap_or_default(),
                typical(finding.head),
                spread(finding.head).unwrap_or_default(),
                finding.unit.clone().filter(|unit| !units::is_scaled(Some(unit))).unwrap_or_default(),
                cell(finding.change_percent, signed),
                finding.interval().unwrap_or_default(),
                runs.iter().filter(|_| repeated).map(usize::to_string).collect::<Vec<_>>().join(", "),
                finding.limit.clone().unwrap_or_default(),
                finding.reason.iter().chain(&finding.remarks).cloned().collect::<Vec<_>>().join("; "),
            ]);
        }
        sheet
    }

    /// JUnit XML: a broken limit is a failure, and one that could not be judged is an error.
    pub fn to_junit(&self) -> String {
        let mut suite = TestSuite::new("cpuperf");
        // GitLab keeps only the first of tests with one name.
        let mut uses: IndexMap<(String, String), usize> = IndexMap::new();
        let mut add = |class: &str, name: String, status: TestCaseStatus, output: &str| {
            let class = if class.is_empty() { "cpuperf".into() } else { printable(class).into_owned() };
            let name = printable(&name).into_owned();
            let name = match *uses.entry((class.clone(), name.clone())).and_modify(|uses| *uses += 1).or_insert(1) {
                1 => name,
                repeat => format!("{name} ({repeat})"),
            };
            let mut test = TestCase::new(name, status);
            test.set_classname(class).set_time(Duration::ZERO);
            if !output.is_empty() {
                test.set_system_out(output);
            }
            suite.add_test_case(test);
        };
        for problem in &self.problems {
            add("", "inputs and limits".into(), status(Verdict::Unjudged, problem, ""), "");
        }
        for finding in &self.results {
            let name = finding.name.clone() + &cell(finding.limit.as_ref(), |limit| format!(" {limit}"));
            let (reason, facts) = (finding.reason.as_deref().unwrap_or("no limit was set"), finding.facts());
            let mut details = Document::default();
            details.lines([facts.clone()]);
            let is_its_own = |why: &&Explanation| finding.verdict == Verdict::Fail && why.case == finding.case;
            self.explanations.iter().filter(is_its_own).for_each(|explanation| explanation.add_to(&mut details));
            add(&finding.case, name, status(finding.verdict, reason, &details.terminal()), &facts);
        }
        let commands: Vec<_> = self.command_lines().map(|line| printable(&line).into_owned()).collect();
        if !commands.is_empty() {
            suite.set_system_out(commands.join("\n"));
        }
        if !self.warnings.is_empty() {
            suite.set_system_err(self.warnings.iter().map(|text| printable(text)).collect::<Vec<_>>().join("\n"));
        }
        let mut report = Report::new("cpuperf");
        report.add_test_suite(suite);
        report.to_string().expect("writing to memory cannot fail")
    }
}

fn status(verdict: Verdict, reason: &str, facts: &str) -> TestCaseStatus {
    let (mut status, kind) = match verdict {
        Verdict::Pass => return TestCaseStatus::success(),
        Verdict::Fail => (TestCaseStatus::non_success(NonSuccessKind::Failure), "regression"),
        Verdict::Unjudged => (TestCaseStatus::non_success(NonSuccessKind::Error), "unjudged"),
        Verdict::Noisy | Verdict::Skipped | Verdict::Compared => (TestCaseStatus::skipped(), "skipped"),
    };
    let reason = printable(reason);
    status.set_type(kind).set_message(&*reason).set_description(format!("{reason}\n{facts}").trim_end());
    status
}
