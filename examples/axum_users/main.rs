//! A user service on SQLite, behind all three layers.
//!
//! ```sh
//! cargo run --all-features --example axum_users -- --listen 127.0.0.1:3000 --db users.db
//! curl -i 127.0.0.1:3000/users/123456789
//! curl --json '{"name":"Ada"}' 127.0.0.1:3000/users
//! curl 127.0.0.1:3000/stats
//! ```

mod repository;
mod routes;

use std::io::{self, ErrorKind, IsTerminal};
use std::net::SocketAddr;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use axum::serve::ListenerExt;
use clap::Parser;
use futures::FutureExt;
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::TcpListener;
use tower_miss_guard::feed::RedisFeed;
use tower_miss_guard::{BoxError, ConfigError, Filter, Keyspace, NewKeys};

use self::repository::Repository;
use self::routes::App;

/// How long requests and writes in progress may delay the exit.
const GRACE: Duration = Duration::from_secs(10);

/// A user service on SQLite that keeps lookups of missing ids off the database.
///
/// Routes: GET and PUT /users/{id}, POST /users, GET /stats, GET /metrics.
#[derive(Parser)]
#[command(name = "axum_users")]
struct Args {
    /// The address to serve on; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// The SQLite file, made if it is missing
    #[arg(long, value_name = "FILE")]
    db: PathBuf,
    /// Seeds an empty table with the ids 1..=N
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    users: u32,
    /// Seconds between rebuilds of the filter
    #[arg(long, value_name = "S", default_value = "86400")]
    rebuild_secs: NonZeroU64,
    /// Saves the filter here. With --redis, a restart loads it in place of a scan
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,
    /// Shares new ids through this Redis. Required when several processes use one file
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    tracing_subscriber::fmt().with_writer(io::stderr).with_ansi(io::stderr().is_terminal()).init();
    match serve(args).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn serve(args: Args) -> Result<(), BoxError> {
    let listener = TcpListener::bind(args.listen).await;
    let listener =
        listener.map_err(|error| format!("cannot listen on {}: {error}", args.listen))?;
    let repository = open_database(&args).await;
    let repository =
        repository.map_err(|error| format!("cannot use {}: {error}", args.db.display()))?;
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let app = App::new(keyspace(&args, &repository)?, repository, metrics);

    let stop = stop_signal()?.shared();
    println!("listening on {}", listener.local_addr()?);
    let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
    let served = async {
        axum::serve(listener, app.router()).with_graceful_shutdown(stop.clone()).await?;
        app.close().await;
        Ok(())
    };
    tokio::select! {
            served = served => served,
            () = stop.clone().then(|()| tokio::time::sleep(GRACE)) => {
                let resync = "XADD miss-guard:{users}:stream * v 1 type u64 op resync";
    let remedy = format!("; other instances may hide new users until Redis gets `{resync}`");
    let remedy = if args.redis.is_some() { remedy.as_str() } else { "" };
    Err(format!("stopped with requests or announcements in progress{remedy}").into())
            }
        }
}

async fn open_database(args: &Args) -> Result<Repository, BoxError> {
    let repository = Repository::open(&args.db).await?;
    if repository.is_empty().await? {
        // Seeded rows are not announced, so a snapshot of an earlier database would hide them.
        match args.snapshot.as_ref().map(std::fs::remove_file) {
            Some(Err(error)) if error.kind() != ErrorKind::NotFound => {
                return Err(format!("its old snapshot cannot be removed: {error}").into());
            }
            _ => repository.seed(args.users).await?,
        }
    }
    Ok(repository)
}

/// The filter loads in the background; until it has, lookups go to SQLite.
fn keyspace(args: &Args, repository: &Repository) -> Result<Keyspace<u64>, ConfigError> {
    let repository = repository.clone();
    let scan = move |sink| repository.clone().scan_ids(sink);
    let mut filter = Filter::bloom(scan, NewKeys::Announced)
        .rebuild_every(Duration::from_secs(args.rebuild_secs.get()));
    if let Some(path) = &args.snapshot {
        filter = filter.snapshot(path);
    }
    let mut users = Keyspace::builder("users").filter(filter);
    if let Some(url) = &args.redis {
        users = users.feed(RedisFeed::new(url)?);
    }
    users.start()
}

/// Listens from the moment that it is called, not from the first poll.
#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}
