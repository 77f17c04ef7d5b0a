//! A progress bar for long work, on terminals only.

use std::io::{self, IsTerminal};
use std::sync::LazyLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use super::messages;
use crate::read::{Input, Progress};
use crate::symbols::DownloadProgress;

/// Work that ends sooner than this shows no bar.
const TICK: Duration = Duration::from_millis(200);

/// A download can begin while an input is being read, and then both bars show.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// The bytes that reading `inputs` once will take, unless one of them is a stream.
pub fn size_of(inputs: &[Input]) -> Option<u64> {
    let size = |file: std::path::PathBuf| {
        file.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len())
    };
    io::stderr().is_terminal().then(|| inputs.iter().flat_map(Input::files).map(size).sum())?
}

/// Runs `work` while a bar follows `progress` towards `size` bytes.
pub fn while_showing<T>(progress: &Progress, size: Option<u64>, work: impl FnOnce() -> T) -> T {
    if !io::stderr().is_terminal() {
        return work();
    }
    let (working, done) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        // The work matters more than its bar, so it goes on if no thread is to be had.
        let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
            let mut bar = None;
            while done.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                bar.get_or_insert_with(|| new_bar(size)).set_position(progress.bytes().min(size.unwrap_or(u64::MAX)));
            }
            bar.inspect(ProgressBar::finish_and_clear);
        });
        let result = work();
        drop(working);
        result
    })
}

fn new_bar(size: Option<u64>) -> ProgressBar {
    let (bar, template) = match size {
        Some(size) => (ProgressBar::new(size), "{wide_bar} {bytes}/{total_bytes}, {eta} left"),
        None => (ProgressBar::new_spinner(), "{spinner} {bytes} read"),
    };
    BARS.add(bar.with_style(ProgressStyle::with_template(template).expect("the template is constant")))
}

/// Says what is being asked for, since the wait may be long, and then follows the download.
pub fn show_download(description: &str) -> DownloadProgress {
    BARS.suspend(|| messages::say(description));
    let mut bar = None;
    Box::new(move |received, size| {
        bar.get_or_insert_with(|| new_bar(size).with_finish(ProgressFinish::AndClear)).set_position(received);
    })
}
