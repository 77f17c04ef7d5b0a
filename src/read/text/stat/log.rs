//! Removes what terminals and CI logs add to a line: colour codes and time stamps.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::Regex;

static ESCAPES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)\x1b(\[[0-?]*[ -/]*[@-~]|\(B)").expect("the pattern is valid"));

/// The stamps of GitHub Actions, Azure Pipelines, GitLab (with its stream code), Jenkins and `ts`.
static STAMP: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?-u)^\[?(\d{4}-\d\d-\d\d[T ]|[A-Z][a-z]{2} \d\d )?\d\d:\d\d:\d\d([.,]\d+)?(Z|[+-]\d\d:?\d\d)?\]?:?( \d\d[OE][ +]| |$)";
    Regex::new(pattern).expect("the pattern is valid")
});

#[inline]
pub(super) fn clean(line: &[u8]) -> Cow<'_, [u8]> {
    match memchr::memchr2(0x1b, b'\t', line) {
        None => unstamped(line).unwrap_or(line).into(),
        Some(_) if line.contains(&0x1b) => without_job(&ESCAPES.replace_all(line, b"")).to_vec().into(),
        Some(_) => without_job(line).into(),
    }
}

/// `gh run view --log` puts the job and the step before the stamp, with tabs.
fn without_job(line: &[u8]) -> &[u8] {
    unstamped(line).or_else(|| unstamped(line.splitn(3, |&byte| byte == b'\t').nth(2)?)).unwrap_or(line)
}

#[inline]
fn unstamped(line: &[u8]) -> Option<&[u8]> {
    let may_be_stamped = matches!(
        line,
        [b'[', ..] | [_, _, b':', ..] | [b'0'..=b'9', _, _, _, b'-', ..] | [_, _, _, b' ', _, _, b' ', _, _, b':', ..]
    );
    may_be_stamped.then(|| STAMP.find(line)).flatten().map(|stamp| &line[stamp.end()..])
}
