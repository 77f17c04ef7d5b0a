//! One HTTP download, within the limits that elfutils' environment variables set.

use std::io::{self, Read};
use std::time::Duration;

use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

/// How long a server may be silent, unless `DEBUGINFOD_TIMEOUT` says otherwise.
const SILENCE: Duration = Duration::from_secs(30);
/// How long one download may take, unless `DEBUGINFOD_MAXTIME` says otherwise.
const WHOLE_DOWNLOAD: Duration = Duration::from_secs(300);
/// The largest download, unless `DEBUGINFOD_MAXSIZE` says otherwise. A browser's debug file has a few gigabytes.
const MAX_BYTES: u64 = 16 << 30;

/// The contents at a URL, and their size if it is stated. `None` if the server has no such file.
pub(super) fn get(url: &str) -> io::Result<Option<(impl Read, Option<u64>)>> {
    let seconds = |name: &str, usual: Duration| Some(limit(name).map_or(usual, Duration::from_secs));
    let silence = seconds("DEBUGINFOD_TIMEOUT", SILENCE);
    #[allow(deprecated, reason = "the other provider adds post-quantum ciphers, and minutes to the build")]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .timeout_resolve(silence)
        .timeout_connect(silence)
        .timeout_per_read(silence)
        .timeout_global(seconds("DEBUGINFOD_MAXTIME", WHOLE_DOWNLOAD));
    let body = match Agent::from(config.build()).get(url).call() {
        Err(ureq::Error::StatusCode(404)) => return Ok(None),
        // This error quotes the URL, which may hold a password.
        Err(ureq::Error::BadUri(_)) => return Err(io::Error::other("its URL is not valid")),
        response => response.map_err(io::Error::other)?.into_body(),
    };
    let size = body.content_length();
    Ok(Some((body.into_with_config().limit(limit("DEBUGINFOD_MAXSIZE").unwrap_or(MAX_BYTES)).reader(), size)))
}

fn limit(name: &str) -> Option<u64> {
    std::env::var(name).ok()?.trim().parse().ok().filter(|&number| number > 0)
}
