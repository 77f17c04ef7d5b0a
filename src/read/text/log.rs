//! Removes what terminals, CI logs and web pages add to a line: colour codes, time stamps, HTML and no-break spaces.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use super::regex;

static ESCAPES: LazyLock<Regex> = LazyLock::new(|| regex(r"\x1b(\[[0-?]*[ -/]*[@-~]|\(B)"));

static HTML: LazyLock<Regex> =
    LazyLock::new(|| regex(r"</?(?:pre|code|br)(?: [^<>]*|/)?>|&(lt|gt|amp|quot|nbsp|apos|#0?39|#x27);|\xc2\xa0"));

/// The stamps of GitHub Actions, Azure Pipelines, GitLab (with its stream code), Jenkins and `ts`.
static STAMP: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"^\[?(\d{4}-\d\d-\d\d[T ]|[A-Z][a-z]{2} \d\d )?\d\d:\d\d:\d\d([.,]\d+)?(Z|[+-]\d\d:?\d\d)?\]?:?( \d\d[OE][ +]| |$)";
    regex(pattern)
});

#[inline]
pub(super) fn clean(line: &[u8]) -> Cow<'_, [u8]> {
    if memchr::memchr3(b'&', b'<', 0xc2, line).is_some() && HTML.is_match(line) {
        return without_codes(&HTML.replace_all(line, plain_text)).into_owned().into();
    }
    without_codes(line)
}

fn plain_text(html: &Captures<'_>) -> &'static str {
    match html.get(1).map(|entity| entity.as_bytes()) {
        None if html[0][0] == b'<' => "",
        Some(b"lt") => "<",
        Some(b"gt") => ">",
        Some(b"amp") => "&",
        Some(b"quot") => "\"",
        None | Some(b"nbsp") => " ",
        Some(_) => "'",
    }
}

#[inline]
fn without_codes(line: &[u8]) -> Cow<'_, [u8]> {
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
