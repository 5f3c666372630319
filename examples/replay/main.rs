//! What would the guards have saved on your traffic? Replays an access log through them.
//!
//! ```sh
//! cargo run --release --example replay -- access.log
//! journalctl -u caddy -o cat | grep http.log.access | cargo run --release --example replay -- -
//! ```

mod clock;
mod entry;
mod formats;
mod handler;
mod log;
mod setup;
mod source;
mod summary;
mod survey;

use std::collections::HashMap;
use std::io::{self, ErrorKind, Write};
use std::mem;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use tower_miss_guard::BoxError;

use self::clock::{LONGEST_TTL, LogClock};
use self::log::Log;
use self::setup::Setups;
use self::source::Source;
use self::summary::Summary;
use self::survey::Survey;

/// Replays an access log through the real layers, on the log's own clock.
///
/// The handler answers with the logged status and size. The filter holds every path that succeeds
/// anywhere in the log, and every path that is redirected and never missing. A URL that was missing
/// is announced just before it next succeeds.
#[derive(Parser)]
#[command(name = "replay", after_help = format!("It reads {}.", formats::KNOWN))]
struct Args {
    /// An access log, plain or gzipped, or - for standard input
    log: PathBuf,
    /// Prints one JSON object in place of the table
    #[arg(long)]
    json: bool,
    /// How long a "not found" is remembered, in place of the crate's default lifetime
    #[arg(long, value_name = "SECS")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=LONGEST_TTL.as_secs()))]
    ttl: Option<u64>,
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> ExitCode {
    let args = Args::parse();
    let summary = match replay(&args).await {
        Ok(summary) => summary,
        Err(error) => {
            tell(&format!("error: {}: {error}", args.log.display()));
            return ExitCode::FAILURE;
        }
    };
    let out = &mut io::stdout();
    let written = if args.json {
        for note in summary.notes() {
            tell(&format!("note: {note}"));
        }
        summary.write_json(out)
    } else {
        summary.write_table(out)
    };
    match written {
        // A reader such as `head` closes the pipe when it has enough.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            tell(&format!("error: cannot write the results: {error}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// As `eprintln!`, which panics if the pipe is closed.
fn tell(message: &str) {
    let _nobody_to_tell = writeln!(io::stderr(), "{message}");
}

async fn replay(args: &Args) -> Result<Summary, BoxError> {
    let mut source = Source::open(&args.log)?;
    let survey = Survey::of(&mut source)?;
    if let Some(first) = &survey.skipped.first {
        let skipped: u64 = survey.skipped.count;
        let lines: u64 = skipped + survey.requests;
        let unread = format!("{skipped} of {lines} lines cannot be read, first {first}");
        if skipped > survey.requests {
            return Err(format!("{unread}\nreplay reads {}.", formats::KNOWN).into());
        }
        tell(&format!("warning: {unread}"));
    }

    let ttl = args.ttl.map(Duration::from_secs);
    let mut setups = Setups::start(&survey.existing, ttl)?;
    let mut log = Log::read(&mut source)?;
    let mut clock: LogClock = LogClock::default();
    let mut blanket_redirects: u64 = 0;
    let mut unanswered: u64 = 0;
    // The URLs that have been missing, and whether they still are. Only those whose path ever
    // succeeds are kept.
    let mut is_missing = HashMap::new();
    while let Some(entry) = log.next_entry()? {
        clock.read(entry.time, log.upcoming());
        if !entry.was_answered() {
            unanswered += 1;
            continue;
        }
        if survey.is_blanket_redirect(&entry) {
            blanket_redirects += 1;
            continue;
        }
        // Moving the clock is slow, and cannot matter to a read of a URL that has always been there.
        if !entry.succeeded() || !entry.method.is_safe() || is_missing.contains_key(&entry.target) {
            clock.catch_up().await;
        }
        if entry.succeeded() && is_missing.get_mut(&entry.target).is_some_and(mem::take) {
            setups.announce(&entry.path()).await?;
        }
        setups.send(&entry).await;
        if entry.was_missing() && survey.existing.contains(&entry.path()) {
            is_missing.insert(entry.target, true);
        }
    }
    Ok(Summary {
        survey,
        blanket_redirects,
        unanswered,
        clock_restarts: clock.restarts,
        ttl,
        setups,
    })
}
