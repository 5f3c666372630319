//! Shows cache penetration and its remedies, on services that it starts by itself.
//!
//! ```sh
//! cargo run --example demo
//! cargo run --example demo --features status -- --serve
//! ```

mod callers;
mod fragile;
mod origin;
#[cfg(feature = "status")]
mod serve;
mod service;
mod setup;
mod storage;
mod traffic;

use std::net::SocketAddr;
use std::process::ExitCode;

use clap::Parser;
use tower_miss_guard::BoxError;
use tower_miss_guard::report::Report;

#[cfg(feature = "status")]
use self::serve::serve;
use self::service::Users;
use self::setup::{NEGATIVE_TTL, Setup};
use self::storage::Queries;
use self::traffic::{
    Answers, Client, EXISTING, NEVER_REPEATED, REPEATED, Traffic, UNANNOUNCED, USERS,
};

/// Sends the same traffic to a small user service, with and without each guard.
///
/// The service is SQLite behind an application cache behind axum, on loopback. Then a scanner floods a
/// fragile origin, with and without the drop-in.
#[derive(Parser)]
#[command(name = "demo")]
struct Args {
    /// Prints one JSON object in place of the tables
    #[arg(long)]
    json: bool,
    /// Serves the status page while a flood comes and goes [default: 127.0.0.1:3000]. Needs
    /// `--features status`
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "127.0.0.1:3000")]
    #[arg(conflicts_with = "json")]
    serve: Option<SocketAddr>,
}

struct Run {
    setup: Setup,
    answers: Answers,
    /// Counted by the service, not by the layers.
    queries: Queries,
    /// Of the rows inserted behind the service's back, those that were then answered 404.
    hidden: u64,
    report: Report,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    let result = match args.serve {
        Some(address) => serve(address).await,
        None => compare(args.json).await,
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

#[cfg(not(feature = "status"))]
async fn serve(_: SocketAddr) -> Result<(), BoxError> {
    Err("the page needs a feature: cargo run --example demo --features status -- --serve".into())
}

async fn compare(json: bool) -> Result<(), BoxError> {
    let traffic = Traffic::new();
    let runs = [
        run(Setup::Unprotected, &traffic).await?,
        run(Setup::NegativeCache, &traffic).await?,
        run(Setup::Filter, &traffic).await?,
        run(Setup::Both, &traffic).await?,
        run(Setup::Confirmed, &traffic).await?,
    ];
    let served = tokio::task::spawn_blocking(fragile::compare).await??;
    let wrong: u64 = runs.iter().map(|run| run.answers.wrong_not_found).sum();
    if json {
        let [without, .., with, confirmed] = &runs;
        let figures = serde_json::json!({
            "storage_queries_without": without.queries.for_missing_ids(),
            "storage_queries_with": with.queries.for_missing_ids(),
            "storage_queries_confirmed": confirmed.queries.for_missing_ids(),
            "wrong_not_found": wrong,
            "honest_requests": fragile::HONEST_REQUESTS,
            "honest_served_no_scanner": served.no_scanner,
            "honest_served_without": served.without,
            "honest_served_with": served.with,
        });
        println!("{figures}");
    } else {
        print_table(&runs);
        fragile::print_table(&served);
    }
    if wrong > 0 {
        return Err(format!("{wrong} users that exist were answered 404").into());
    }
    Ok(())
}

async fn run(setup: Setup, traffic: &Traffic) -> Result<Run, BoxError> {
    eprint!("{:<15}", setup.name());
    let users = Users::start(USERS, setup).await?;
    let client = Client::new(users.address);
    let mut answers = client.send(traffic, || eprint!(".")).await?;
    let queries: Queries = users.storage.queries();
    let report: Report = users.keyspace.report();

    let found = client.create_and_read_back().await?;
    answers.wrong_not_found += u64::from(!found);
    eprintln!(" created a user and read it back: {}", if found { "200" } else { "404" });

    // As an import or another service would: the ids are asked for, inserted, and asked for again.
    let ids = 10 * USERS..10 * USERS + UNANNOUNCED;
    client.count_not_found(ids.clone()).await?;
    users.storage.import(ids.clone()).await?;
    let hidden = client.count_not_found(ids).await?;
    if setup.serves_any_writer() {
        answers.wrong_not_found += hidden;
    }
    Ok(Run { setup, answers, queries, hidden, report })
}

fn print_table(runs: &[Run; 5]) {
    println!(
        "\nEach set-up got {EXISTING} requests for ids that exist, {REPEATED} for missing ids that \
         repeat\nand {NEVER_REPEATED} for missing ids that never repeat. `negative_ttl` was {NEGATIVE_TTL:?}.\n"
    );
    println!("                 SQLite queries for    empty-hit    latency (ms)    hidden    wrong");
    println!(
        "set-up           existing   missing        ratio   median     p99      rows     404s"
    );
    for Run { setup, answers, queries, hidden, report } in runs {
        println!(
            "{:<15}{:>10}{:>10}{:>12.2}%{:>9.2}{:>8.2}{:>10}{:>9}",
            setup.name(),
            queries.found,
            queries.for_missing_ids(),
            report.total.empty_hit_ratio * 100.0,
            answers.latency_ms(50),
            answers.latency_ms(99),
            hidden,
            answers.wrong_not_found,
        );
    }
    println!(
        "\nHidden rows: of {UNANNOUNCED} rows inserted with no word to the service, those then \
         answered 404.\nOnly \"confirmed\" promises to guard storage and hide none. Its queries for \
         missing ids\ninclude its confirm queries and checks. Wrong 404s: answers that broke the set-up's promise."
    );

    let [unprotected, negative_cache, filter, ..] = runs;
    let absorbed =
        |run: &Run| 100.0 * (1.0 - run.queries.empty as f64 / unprotected.queries.empty as f64);
    println!("\nAdvice from HitRateLayer alone, in the unprotected run:");
    println!("  {}", unprotected.report.missing.advice.to_string().replace("; ", ";\n  "));
    println!("Measured afterwards:");
    println!(
        "  the negative cache absorbed {:.2}% and the filter {:.2}%",
        absorbed(negative_cache),
        absorbed(filter)
    );
}
