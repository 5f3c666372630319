//! What the whole log shows, which must be known before the first request is replayed.

use std::collections::HashSet;
use std::io;

use tower_miss_guard::http::UrlPath;

use crate::entry::Entry;
use crate::log::{Log, Skipped};
use crate::source::Source;

#[derive(Default)]
pub struct Survey {
    pub requests: u64,
    pub requests_with_host: u64,
    pub skipped: Skipped,
    /// The paths that the filter holds.
    pub existing: HashSet<UrlPath>,
    redirected_and_missing: HashSet<UrlPath>,
}

impl Survey {
    pub fn of(source: &mut Source) -> io::Result<Self> {
        let mut survey: Self = Self::default();
        let mut redirected = HashSet::new();
        let mut log = Log::read(source)?;
        while let Some(entry) = log.next_entry()? {
            survey.requests += 1;
            survey.requests_with_host += u64::from(entry.has_host);
            if entry.was_redirected() {
                redirected.insert(entry.path());
            } else if entry.succeeded() {
                survey.existing.insert(entry.path());
            }
        }
        survey.skipped = log.into_skipped();

        // A second reading, since keeping every missing path would take memory for a whole flood.
        let mut log = Log::read(source)?;
        while !redirected.is_empty()
            && let Some(entry) = log.next_entry()?
        {
            if entry.was_missing() {
                survey.redirected_and_missing.extend(redirected.take(&entry.path()));
            }
        }
        survey.existing.extend(redirected);
        Ok(survey)
    }

    /// A redirect for a path that also gets "not found" came from a rule for every path, such as
    /// one that sends clients to HTTPS. It looked nothing up, and belongs in front of the guards.
    pub fn is_blanket_redirect(&self, entry: &Entry) -> bool {
        entry.was_redirected()
            && entry.method.is_safe()
            && self.redirected_and_missing.contains(&entry.path())
    }
}
