//! `--open`: serves one file on loopback until the Perfetto UI has fetched it.

use std::fs::File;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tiny_http::{Header, Method, Request, Response, Server};

use crate::cli::messages;

/// The only plain-HTTP address that the UI's content security policy allows.
const ADDRESS: &str = "127.0.0.1:9001";
const UI: &str = "https://ui.perfetto.dev";

/// The trace is written either way, so failing to show it is only a warning.
pub fn show(path: &Path, timeout: Duration) {
    if let Err(error) = serve(path, timeout) {
        messages::say(&format!("warning: {error:#}; open {} at {UI} by hand", path.display()));
    }
}

fn serve(path: &Path, timeout: Duration) -> anyhow::Result<()> {
    let server = Server::http(ADDRESS)
        .map_err(|error| anyhow!("cannot listen on {ADDRESS}, which a trace processor may hold ({error})"))?;
    let safe = |c: char| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '_' };
    let route =
        format!("/{}", path.file_name().unwrap_or_default().to_string_lossy().chars().map(safe).collect::<String>());
    let url = format!("{UI}/#!/?url=http://{ADDRESS}{route}");
    messages::say(&format!("opening {url} (over SSH, forward port 9001)"));
    // A text-mode browser does not return, and a stalled client must not outlast the time-out.
    std::thread::spawn(move || {
        webbrowser::open(&url)
            .inspect_err(|_| messages::say("note: no browser could be started; open that address in one"))
    });
    let (sent, outcome) = mpsc::channel();
    let path = path.to_path_buf();
    std::thread::spawn(move || {
        for request in server.incoming_requests() {
            let (sent, path, route) = (sent.clone(), path.clone(), route.clone());
            std::thread::spawn(move || {
                answer(request, &route, &path).is_ok_and(|was_the_trace| was_the_trace).then(|| sent.send(()))
            });
        }
    });
    outcome.recv_timeout(timeout).ok().context("no browser fetched the trace in time")
}

/// Returns whether the trace was sent.
fn answer(request: Request, route: &str, path: &Path) -> std::io::Result<bool> {
    // A page that has its own name resolve to loopback sends that name as the host.
    let is_local =
        request.headers().iter().filter(|header| header.field.equiv("Host")).all(|host| host.value == ADDRESS);
    if *request.method() != Method::Get || request.url() != route || !is_local {
        return request.respond(Response::empty(404)).map(|()| false);
    }
    let headers = [
        ("Access-Control-Allow-Origin", UI),
        ("Cache-Control", "no-cache"),
        ("Content-Type", "application/octet-stream"),
    ];
    let mut response = Response::from_file(File::open(path)?).with_chunked_threshold(usize::MAX);
    headers
        .iter()
        .flat_map(|(name, value)| Header::from_bytes(*name, *value))
        .for_each(|header| response.add_header(header));
    request.respond(response).map(|()| true)
}
