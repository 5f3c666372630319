//! The figures that the page asks for.

use std::fmt::Debug;

use serde::Serialize;

use crate::report::Report;
use crate::{Key, Keyspace};

/// A keyspace of any key type.
pub(super) trait Reporter: Debug + Send + Sync {
    fn report(&self) -> Report;
}

impl<K: Key> Reporter for Keyspace<K> {
    fn report(&self) -> Report {
        Keyspace::report(self)
    }
}

#[derive(Serialize)]
pub(super) struct Reading {
    /// Lets the page tell its own figures from other JSON, such as a proxy's error.
    pub(super) source: &'static str,
    /// Since the router was made. Rates go by this clock, so a slow network does not bend them.
    pub(super) seconds: f64,
    pub(super) keyspaces: Vec<KeyspaceReading>,
}

/// A report serialises its advice as data, and the page needs the sentence.
#[derive(Serialize)]
pub(super) struct KeyspaceReading {
    advice: String,
    report: Report,
}

impl From<Report> for KeyspaceReading {
    fn from(report: Report) -> Self {
        Self { advice: report.missing.advice.to_string(), report }
    }
}
