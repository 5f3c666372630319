//! What a replay found, as a table or as JSON.

use std::io::{self, Write};
use std::time::Duration;

use tower_miss_guard::NotStored;

use crate::setup::{Setup, Setups};
use crate::survey::Survey;

const SHOWN_PATHS: usize = 5;

pub struct Summary {
    pub survey: Survey,
    pub blanket_redirects: u64,
    pub unanswered: u64,
    pub clock_restarts: u64,
    pub ttl: Option<Duration>,
    pub setups: Setups,
}

impl Summary {
    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        let Setups { unprotected, both, .. } = &self.setups;
        let figures = serde_json::json!({
            "requests": self.survey.requests,
            "empty_without": unprotected.empty,
            "empty_with": both.empty,
            "wrong_not_found": both.wrong_not_found,
            "skipped_lines": self.survey.skipped.count,
        });
        writeln!(out, "{figures}")
    }

    pub fn write_table(&self, out: &mut impl Write) -> io::Result<()> {
        let Setups { unprotected, unannounced, negative_cache, filter, both, .. } = &self.setups;
        let lifetime = match self.ttl {
            Some(ttl) => format!("live {} s", ttl.as_secs()),
            None => "have the default lifetime".into(),
        };
        writeln!(
            out,
            "{} requests, {} lines skipped. Negative entries {lifetime}.\n",
            self.survey.requests, self.survey.skipped.count,
        )?;
        writeln!(out, "{:<30}{:>13}{:>9}{:>12}", "set-up", "empty lookups", "saved", "wrong 404s")?;
        for setup in [unprotected, unannounced, negative_cache, filter, both] {
            let saved = (unprotected.empty - setup.empty) as f64 / unprotected.empty.max(1) as f64;
            let Setup { name, empty, wrong_not_found: wrong, .. } = setup;
            writeln!(out, "{name:<30}{empty:>13}{:>8.1}%{wrong:>12}", saved * 100.0)?;
        }

        let missing = unprotected.keyspace.report().missing;
        writeln!(
            out,
            "\nAdvice from HitRateLayer alone, on all {} empty lookups:",
            missing.lookups
        )?;
        writeln!(out, "  {}", missing.advice.to_string().replace("; ", ";\n  "))?;
        if !missing.top.is_empty() {
            writeln!(out, "Most requested, of about {} missing URLs:", missing.distinct)?;
        }
        let have_hosts = self.survey.requests_with_host == self.survey.requests;
        for path in missing.top.iter().take(SHOWN_PATHS) {
            let url: &str = match path.key.strip_prefix('/') {
                Some(host_and_path) if have_hosts => host_and_path,
                _ => &path.key,
            };
            writeln!(out, "{:>7}  {url}", path.lookups)?;
        }
        writeln!(
            out,
            "\nThe filter holds every path that succeeds anywhere in the log: a best case."
        )?;
        for note in self.notes() {
            writeln!(out, "{note}")?;
        }
        Ok(())
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        let Setups { negative_cache, both, .. } = &self.setups;
        let not_stored = negative_cache.keyspace.report().negative_cache.not_stored;
        let notes = [
            (
                "Logged errors, such as 403 or 500, that the guards would answer 404",
                both.masked_errors,
            ),
            (
                "Writes that emptied the negative cache",
                both.keyspace.report().negative_cache.flushes,
            ),
            (
                "404 pages too large for the negative cache",
                not_stored.get(&NotStored::TooLarge).copied().unwrap_or(0),
            ),
            (
                "Redirects for paths that also get 404, taken as made in front of the guards",
                self.blanket_redirects,
            ),
            ("Requests whose client left before the answer, not replayed", self.unanswered),
            ("Jumps back in time, each taken as the start of another log", self.clock_restarts),
        ];
        notes
            .into_iter()
            .filter(|&(_, count)| count > 0)
            .map(|(what, count)| format!("{what}: {count}"))
    }
}
