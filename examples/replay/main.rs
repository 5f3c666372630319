//! What would the guards have saved on your traffic? Replays an access log through them.
//!
//! ```sh
//! cargo run --release --example replay -- access.log
//! ```

mod clock;
mod entry;
mod log;
mod setup;
mod summary;

use std::collections::{HashMap, HashSet};
use std::mem;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use tower_miss_guard::BoxError;

use self::clock::LogClock;
use self::log::Log;
use self::setup::Setups;
use self::summary::Summary;

/// Replays an access log through the real layers, on the log's own clock.
///
/// The handler answers with the logged status. The filter holds every path that gets a status below
/// 400 anywhere in the log, and a URL that was missing is announced just before it next succeeds.
#[derive(Parser)]
#[command(name = "replay")]
struct Args {
    /// An uncompressed file in Common or Combined Log Format
    log: PathBuf,
    /// Prints one JSON object in place of the table
    #[arg(long)]
    json: bool,
    /// How long the negative cache remembers a "not found"
    #[arg(long, value_name = "SECS", default_value_t = 60)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86_400))]
    ttl: u64,
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> ExitCode {
    let args = Args::parse();
    match replay(&args).await {
        Ok(summary) if args.json => summary.print_json(),
        Ok(summary) => summary.print_table(),
        Err(error) => {
            eprintln!("error: {}: {error}", args.log.display());
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

async fn replay(args: &Args) -> Result<Summary, BoxError> {
    let mut log = Log::open(&args.log)?;
    let mut existing = HashSet::new();
    let mut requests = 0;
    while let Some(entry) = log.next_entry()? {
        requests += 1;
        if entry.succeeded() {
            existing.insert(entry.path());
        }
    }
    let skipped = log.rewind()?;
    if let Some(first) = &skipped.first {
        if requests == 0 {
            return Err(format!("no line is in Common or Combined Log Format; {first}").into());
        }
        eprintln!("warning: skipped {} unreadable line(s), first {first}", skipped.count);
    }

    let ttl = Duration::from_secs(args.ttl);
    let mut setups = Setups::start(&existing, ttl)?;
    let mut clock = LogClock::new(ttl);
    // The URLs that have been missing, and whether they still are. Only those whose path ever
    // succeeds are kept.
    let mut is_missing = HashMap::new();
    while let Some(entry) = log.next_entry()? {
        clock.read(entry.time);
        // Moving the clock is slow, and cannot matter to a read of a URL that has always been there.
        if !entry.succeeded() || !entry.method.is_safe() || is_missing.contains_key(&entry.target) {
            clock.catch_up().await;
        }
        if entry.succeeded() && is_missing.get_mut(&entry.target).is_some_and(mem::take) {
            setups.announce(&entry.path()).await?;
        }
        setups.send(&entry).await;
        if entry.was_missing() && existing.contains(&entry.path()) {
            is_missing.insert(entry.target, true);
        }
    }
    Ok(Summary {
        requests,
        skipped_lines: skipped.count,
        clock_restarts: clock.restarts,
        ttl,
        setups,
    })
}
