//! The report on waits, as `cpuperf-waits/1` stores it and as a terminal shows it.

use serde::Serialize;

use super::stacks::Functions;
use crate::record::Nanos;
use crate::report::{Document, Sheet, cell, counted, duration, grouped};
use crate::resolve::{WaitState, short_names};
use crate::setting;

pub(super) const SCHEMA: &str = "cpuperf-waits/1";

/// `schemas/waits-1.schema.json` describes each field.
#[derive(Debug, Serialize)]
pub struct Report {
    pub(super) schema: &'static str,
    pub(super) complete: bool,
    pub(super) count: u64,
    pub(super) waits: Vec<WaitEntry>,
    pub(super) unfinished: Vec<WaitEntry>,
    pub(super) stacks: Vec<StackSum>,
    pub(super) threads: Vec<ThreadTimes>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub(super) struct ThreadName {
    pub tid: i32,
    pub pid: i32,
    pub thread: Option<String>,
}

#[derive(Debug, Serialize)]
pub(super) struct WaitEntry {
    #[serde(flatten)]
    pub thread: ThreadName,
    pub start_ns: i64,
    pub time_ns: Nanos,
    pub duration_ns: Nanos,
    pub runnable_ns: Option<Nanos>,
    pub usual_ns: Option<Nanos>,
    pub unusual: bool,
    pub state: Option<WaitState>,
    pub stack: Option<Functions>,
    pub waker: Option<ThreadName>,
    pub woken_by_interrupt: Option<bool>,
    pub from_ns: Nanos,
    pub to_ns: Nanos,
}

#[derive(Debug, Serialize)]
pub(super) struct StackSum {
    pub state: Option<WaitState>,
    pub stack: Option<Functions>,
    pub waits: u64,
    pub total_ns: Nanos,
    pub longest_ns: Nanos,
}

#[derive(Debug, Default, Serialize)]
pub(super) struct ThreadTimes {
    #[serde(flatten)]
    pub thread: ThreadName,
    pub running_ns: Option<Nanos>,
    pub runnable_ns: Nanos,
    pub blocked_ns: Nanos,
    pub waits: u64,
}

impl Report {
    /// The report for a terminal, with at most `top` rows in each table.
    pub fn to_text(&self, top: usize) -> String {
        let mut document = Document::default();
        let summary = format!("{} of {}", counted(self.count, "wait"), counted(self.threads.len() as u64, "thread"));
        document.lines([summary].into_iter().chain((!self.complete).then(|| "The recording is incomplete.".into())));
        let unusual: Vec<_> = self.waits.iter().filter(|wait| wait.unusual).collect();
        for (heading, waits) in [
            ("Unusual waits", unusual),
            ("Longest waits", self.waits.iter().collect()),
            ("Still waiting when the recording ended", self.unfinished.iter().collect()),
        ] {
            if !waits.is_empty() {
                document.heading(heading);
                document.sheet(wait_sheet(&waits[..waits.len().min(top)]));
            }
        }
        if self.stacks.iter().any(|sum| sum.stack.is_some()) {
            let mut sheet = Sheet::default().figures(["total", "waits", "longest"]).text(["state", "where"]);
            for StackSum { state, stack, waits, total_ns, longest_ns } in &self.stacks {
                sheet.row([
                    duration(*total_ns),
                    grouped(*waits),
                    duration(*longest_ns),
                    state_cell(*state),
                    stack_cell(stack),
                ]);
            }
            document.heading("By stack");
            document.sheet(sheet);
        }
        let mut sheet = Sheet::default().text(["thread"]).figures(["running", "runnable", "blocked", "waits"]);
        for ThreadTimes { thread, running_ns, runnable_ns, blocked_ns, waits } in self.threads.iter().take(top) {
            let times = [cell(*running_ns, duration), duration(*runnable_ns), duration(*blocked_ns)];
            sheet.row([thread.cell()].into_iter().chain(times).chain([grouped(*waits)]));
        }
        document.heading("By thread");
        document.sheet(sheet);
        document.terminal()
    }
}

impl ThreadName {
    fn cell(&self) -> String {
        format!("{} {}", self.thread.as_deref().unwrap_or("thread"), self.tid)
    }
}

fn wait_sheet(waits: &[&WaitEntry]) -> Sheet {
    let mut sheet =
        Sheet::default().figures(["wait", "usually"]).text(["thread", "state", "woken by", "zoom", "where"]);
    for wait in waits {
        let interrupt = || wait.woken_by_interrupt.filter(|&is_interrupt| is_interrupt).map(|_| "an interrupt".into());
        // The window is rounded outwards, to about a tenth of its length.
        let (unit, name) = if wait.duration_ns >= 10_000_000 { (1_000_000, "ms") } else { (1000, "us") };
        let (from, to) = (wait.from_ns / unit, wait.to_ns / unit + 1);
        sheet.row([
            duration(wait.duration_ns),
            cell(wait.usual_ns, duration),
            wait.thread.cell(),
            state_cell(wait.state),
            wait.waker.as_ref().map(ThreadName::cell).or_else(interrupt).unwrap_or_default(),
            format!("{} {from}{name} {} {to}{name}", setting("from"), setting("to")),
            stack_cell(&wait.stack),
        ]);
    }
    sheet
}

fn state_cell(state: Option<WaitState>) -> String {
    cell(state, |state| match state {
        WaitState::Runnable => "runnable".into(),
        WaitState::Sleeping => "sleeping".into(),
        WaitState::Io => "in I/O".into(),
    })
}

fn stack_cell(stack: &Option<Functions>) -> String {
    cell(stack.as_ref(), |stack| short_names(stack.outline()).join(" < "))
}
