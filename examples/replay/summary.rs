//! What a replay found, as a table or as JSON.

use std::time::Duration;

use crate::setup::Setups;

const SHOWN_PATHS: usize = 5;

pub struct Summary {
    pub requests: u64,
    pub skipped_lines: u64,
    pub clock_restarts: u64,
    pub ttl: Duration,
    pub setups: Setups,
}

impl Summary {
    pub fn print_json(&self) {
        let Setups { unprotected, both, .. } = &self.setups;
        let figures = serde_json::json!({
            "requests": self.requests,
            "empty_without": unprotected.empty,
            "empty_with": both.empty,
            "wrong_not_found": both.wrong_not_found,
            "skipped_lines": self.skipped_lines,
        });
        println!("{figures}");
        self.notes().for_each(|note| eprintln!("note: {note}"));
    }

    pub fn print_table(&self) {
        let Setups { unprotected, unannounced, negative_cache, filter, both, .. } = &self.setups;
        println!(
            "{} requests replayed, {} lines skipped. Negative entries live {} s.\n",
            self.requests,
            self.skipped_lines,
            self.ttl.as_secs()
        );
        println!("{:<30}{:>13}{:>9}{:>12}", "set-up", "empty lookups", "saved", "wrong 404s");
        for setup in [unprotected, unannounced, negative_cache, filter, both] {
            let saved = (unprotected.empty - setup.empty) as f64 / unprotected.empty.max(1) as f64;
            let (name, empty, wrong) = (setup.name, setup.empty, setup.wrong_not_found);
            println!("{name:<30}{empty:>13}{:>8.1}%{wrong:>12}", saved * 100.0);
        }

        let missing = self.setups.busiest_misses();
        let stretch = if missing.lookups < unprotected.empty { "the busiest" } else { "all" };
        println!(
            "\nAdvice from HitRateLayer alone, on {stretch} {} empty lookups:",
            missing.lookups
        );
        println!("  {}", missing.advice.to_string().replace("; ", ";\n  "));
        if !missing.top.is_empty() {
            println!("Most requested, of about {} missing URLs:", missing.distinct);
        }
        for path in missing.top.iter().take(SHOWN_PATHS) {
            println!("{:>7}  {}", path.lookups, path.key);
        }
        println!("\nThe filter holds every path that succeeds anywhere in the log: a best case.");
        self.notes().for_each(|note| println!("{note}"));
    }

    fn notes(&self) -> impl Iterator<Item = String> {
        let both = &self.setups.both;
        let notes = [
            (
                "Logged errors, such as 403 or 500, that the guards would answer 404",
                both.masked_errors,
            ),
            (
                "Writes that emptied the negative cache",
                both.keyspace.report().negative_cache.flushes,
            ),
            ("Jumps back in time, each taken as the start of another log", self.clock_restarts),
        ];
        notes
            .into_iter()
            .filter(|&(_, count)| count > 0)
            .map(|(what, count)| format!("{what}: {count}"))
    }
}
