//! A judgement as a table, Markdown, JSON or JUnit XML.

use std::time::Duration;

use indexmap::IndexMap;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::{Figure, Finding, Judgement, Verdict};
use crate::display::{counted, grouped, printable};
use crate::document::{Document, Sheet, cell};
use crate::tally::amount::amount;
use crate::tally::report::about_case;
use crate::tally::saved::versioned_json;

const SCHEMA: &str = "cpuperf-check/1";

impl Verdict {
    fn word(self) -> &'static str {
        match self {
            Verdict::Fail => "FAIL",
            Verdict::Unjudged => "UNJUDGED",
            Verdict::Pass => "pass",
            Verdict::Skipped => "skipped",
            Verdict::Compared => "",
        }
    }
}

impl Finding {
    /// Both figures and the change between them.
    fn facts(&self) -> String {
        let sides = [("base", self.base), ("head", self.head)];
        let sides = sides.map(|(side, figure)| figure.map(|figure| format!("{side} {}", amount(figure.mean))));
        let change = self.change_percent.map(|change| format!("change {}", signed(change)));
        sides.into_iter().chain([change]).flatten().collect::<Vec<_>>().join(", ")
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

    fn document(&self) -> Document {
        let mut document = Document::default();
        document.heading(self.summary());
        document
            .lines(self.problems.iter().cloned().chain(self.warnings.iter().map(|text| format!("warning: {text}"))));
        let mut sheet = Sheet::default().text(["verdict", "case", "name"]).figures(["base", "head"]).text(["unit"]);
        sheet = sheet.figures(["change", "95% interval", "runs", "limit"]).text(["why"]);
        for finding in &self.results {
            let mean = |figure: Option<Figure>| cell(figure, |figure| amount(figure.mean));
            let runs: Vec<usize> = [finding.base, finding.head].iter().flatten().map(|figure| figure.runs).collect();
            let repeated = runs.iter().any(|&runs| runs > 1);
            let of_head = || finding.head?.interval.map(|ends| ends.map(crate::document::number));
            let interval = finding.interval_percent.map(|ends| ends.map(signed)).or_else(of_head);
            sheet.row([
                finding.verdict.word().into(),
                finding.case.clone(),
                finding.name.clone(),
                mean(finding.base),
                mean(finding.head),
                finding.unit.clone().unwrap_or_default(),
                cell(finding.change_percent, signed),
                cell(interval, |[low, high]| format!("{low} to {high}")),
                runs.iter().filter(|_| repeated).map(usize::to_string).collect::<Vec<_>>().join(", "),
                finding.limit.clone().unwrap_or_default(),
                finding.reason.clone().unwrap_or_default(),
            ]);
        }
        document.sheet(sheet);
        document.lines(self.geometric_means.iter().map(|mean| {
            let cases = counted(mean.cases as u64, "case");
            format!("geometric mean of {} over {cases}: {}", mean.name, signed(mean.change_percent))
        }));
        document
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
            add(&finding.case, name, status(finding.verdict, reason, &facts), &facts);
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
        Verdict::Skipped | Verdict::Compared => (TestCaseStatus::skipped(), "skipped"),
    };
    let reason = printable(reason);
    status.set_type(kind).set_message(&*reason).set_description(format!("{reason}\n{facts}").trim_end());
    status
}
