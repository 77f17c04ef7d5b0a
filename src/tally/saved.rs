//! Reads and writes the saved form of a tally.

use serde::{Deserialize, Serialize};

use super::Tally;
use crate::{Error, Result};

/// The name and version of the saved form. Keys may be added within a version.
pub const SCHEMA: &str = "cpuperf-tally/1";

impl Tally {
    /// Reads what [`Tally::to_json`] wrote.
    pub fn from_json(json: &[u8]) -> Result<Tally> {
        #[derive(Deserialize)]
        struct Header {
            schema: String,
        }
        let damaged = |error| Error::Unusable(format!("it is not a whole, valid tally: {error}"));
        let Header { schema } = serde_json::from_slice(json).map_err(damaged)?;
        if schema != SCHEMA {
            return Err(Error::Unusable(if schema.starts_with("cpuperf-tally/") {
                format!("it is a {schema:.40} file, and this version reads {SCHEMA}; install a newer cpuperf-import")
            } else {
                format!("it is a {schema:.40} report, not a tally; `cpuperf-import tally --format json` writes one")
            }));
        }
        serde_json::from_slice(json).map_err(damaged)
    }

    /// The saved form, which `schemas/tally-1.schema.json` describes.
    pub fn to_json(&self) -> String {
        versioned_json(SCHEMA, self)
    }
}

/// A report as JSON that opens with its `schema`.
pub(super) fn versioned_json(schema: &str, report: &impl Serialize) -> String {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        schema: &'a str,
        #[serde(flatten)]
        report: T,
    }
    pretty_json(&Versioned { schema, report })
}

pub(super) fn pretty_json(report: &impl Serialize) -> String {
    serde_json::to_string_pretty(report).expect("reports have only string keys") + "\n"
}
