//! A user service on SQLite that keeps lookups of missing ids and unknown tokens off the database.
//!
//! ```sh
//! cargo run --all-features --example axum_users -- --db users.db --status 127.0.0.1:3001
//! curl -i 127.0.0.1:3000/users/123456789
//! curl --json '{"name":"Ada"}' 127.0.0.1:3000/users
//! sqlite3 users.db "INSERT INTO users VALUES (123456789, 'Grace')"
//! curl -i 127.0.0.1:3000/users/123456789
//! curl 127.0.0.1:3000/stats
//! ```
//!
//! By default `for_table` writes the queries, and finds new users whoever wrote them. Only
//! `--new-keys announced` needs `announcer.rs`, a scan of its own, and Redis for several processes.
//!
//! With `--tokens`, `/me` needs a bearer token, and `auth.rs` guards the table of tokens:
//!
//! ```sh
//! curl -i -H 'Authorization: Bearer secret' 127.0.0.1:3000/me
//! sqlite3 users.db "INSERT INTO tokens VALUES (x'$(printf secret | sha256sum | head -c 64)', 1)"
//! curl -i -H 'Authorization: Bearer secret' 127.0.0.1:3000/me
//! ```
//!
//! With `--no-migrate` it serves before its tables exist, and `problem` in `/stats` says what is missing.
//! The guards begin by themselves once another program has made the tables.

mod announcer;
mod auth;
mod repository;
mod routes;

use std::io::{self, ErrorKind, IsTerminal};
use std::net::SocketAddr;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use axum::serve::ListenerExt;
use clap::{Parser, ValueEnum};
use futures::FutureExt;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tower_miss_guard::feed::RedisFeed;
use tower_miss_guard::table::{Connections, TableError, TableKey};
use tower_miss_guard::{BoxError, ConfigError, Filter, Keyspace, KeyspaceBuilder, NewKeys};

use self::announcer::Announcer;
use self::repository::{Repository, TokenDigest};
use self::routes::App;

/// How long requests and writes in progress may delay the exit.
const GRACE: Duration = Duration::from_secs(10);

/// A user service on SQLite that keeps lookups of missing ids off the database.
///
/// Routes: GET and PUT /users/{id}, POST /users, GET /stats, GET /metrics, and /me with --tokens.
///
/// While misses keep SQLite busy, callers who mostly miss wait their turn, and get 429 after 5 s.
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
    /// Neither makes nor seeds tables. It serves at once, and guards each table once it exists
    #[arg(long, conflicts_with = "users")]
    no_migrate: bool,
    /// Serves /me to the bearer tokens in the table tokens(sha256 BLOB, user_id INTEGER)
    #[arg(long)]
    tokens: bool,
    /// How new ids become known [default: confirmed, or announced with --redis]
    #[arg(long, value_name = "HOW")]
    new_keys: Option<NewIds>,
    /// Seconds between rebuilds of each filter
    #[arg(long, value_name = "S", default_value = "86400")]
    rebuild_secs: NonZeroU64,
    /// Saves the filter of ids here, for a restart to load. Announced ids need --redis for that
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,
    /// Announces new ids to the other processes through this Redis
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// Serves the status page here. It shows ids and callers, so keep it private
    #[cfg(feature = "status")]
    #[arg(long, value_name = "ADDR")]
    status: Option<SocketAddr>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum NewIds {
    /// One query checks all the ids that look missing. Any program may write to the file
    Confirmed,
    /// Each write tells the filter. Rows that another program inserts may be answered 404
    Announced,
}

impl Args {
    fn new_ids(&self) -> Result<NewIds, &'static str> {
        match (self.new_keys, &self.redis) {
            (Some(NewIds::Confirmed), Some(_)) => Err(
                "--new-keys confirmed finds the users of other processes by itself; remove --redis",
            ),
            (Some(chosen), _) => Ok(chosen),
            (None, Some(_)) => Ok(NewIds::Announced),
            (None, None) => Ok(NewIds::Confirmed),
        }
    }

    fn rebuild_interval(&self) -> Duration {
        Duration::from_secs(self.rebuild_secs.get())
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let args: Args = Args::parse();
    tracing_subscriber::fmt().with_writer(io::stderr).with_ansi(io::stderr().is_terminal()).init();
    match serve(args).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn install_recorder() -> Result<PrometheusHandle, BoxError> {
    let wait_seconds = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 5.0];
    let metrics: PrometheusHandle =
        PrometheusBuilder::new().set_buckets(&wait_seconds)?.install_recorder()?;
    // The recorder keeps a sample of each wait until this sorts it into a bucket.
    let upkeep: PrometheusHandle = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(metrics)
}

async fn serve(args: Args) -> Result<(), BoxError> {
    let listener: TcpListener = listen(args.listen).await?;
    let app: App = start(&args).await?;
    let stop = stop_signal()?.shared();
    #[cfg(feature = "status")]
    let status: Option<SocketAddr> = match args.status {
        Some(address) => Some(serve_status(address, &app).await?),
        None => None,
    };
    println!("listening on {}", listener.local_addr()?);
    #[cfg(feature = "status")]
    if let Some(address) = status {
        println!("status page on http://{address}/");
    }
    let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
    // The miss limit tells callers apart by their addresses.
    let service = app.router().into_make_service_with_connect_info::<SocketAddr>();
    let served = async {
        axum::serve(listener, service).with_graceful_shutdown(stop.clone()).await?;
        if let Some(announcer) = &app.announcer {
            announcer.close().await;
        }
        Ok(())
    };
    let grace_is_over = async {
        stop.clone().await;
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        served = served => served,
        () = grace_is_over => Err(unfinished(&args).into()),
    }
}

async fn listen(address: SocketAddr) -> Result<TcpListener, String> {
    TcpListener::bind(address).await.map_err(|error| format!("cannot listen on {address}: {error}"))
}

#[cfg(feature = "status")]
async fn serve_status(address: SocketAddr, app: &App) -> Result<SocketAddr, BoxError> {
    use tower_miss_guard::status::StatusPage;
    let listener: TcpListener = listen(address).await?;
    let address: SocketAddr = listener.local_addr()?;
    let mut page: StatusPage = StatusPage::new().with(&app.users);
    if let Some(tokens) = &app.tokens {
        page = page.with(tokens);
    }
    let page: axum::Router = page.into_router();
    tokio::spawn(axum::serve(listener, page).into_future());
    Ok(address)
}

fn unfinished(args: &Args) -> &'static str {
    match args.redis {
        None => "stopped with requests in progress",
        Some(_) => {
            "stopped with requests or announcements in progress; other instances may hide new users \
             until Redis gets `XADD miss-guard:{users}:stream * v 1 type u64 op resync`"
        }
    }
}

async fn start(args: &Args) -> Result<App, BoxError> {
    let new_ids: NewIds = args.new_ids()?;
    if args.no_migrate && new_ids == NewIds::Announced {
        return Err("--no-migrate needs --new-keys confirmed: a migration announces no rows".into());
    }
    let repository: Repository = open_database(args)
        .await
        .map_err(|error| format!("cannot use {}: {error}", args.db.display()))?;
    let metrics: PrometheusHandle = install_recorder()?;

    // Both tables' guards share two connections.
    let shared: Connections = Connections::new(&repository.pool);
    let users: Keyspace<u64> = match new_ids {
        NewIds::Confirmed => confirmed(args, &shared).await?,
        NewIds::Announced => announced(args, &repository)?,
    };
    let announcer: Option<Announcer> =
        (new_ids == NewIds::Announced).then(|| Announcer::new(users.clone()));
    let tokens: Option<Keyspace<TokenDigest>> =
        if args.tokens { Some(tokens(args, &shared).await?) } else { None };
    Ok(App { users, tokens, repository, metrics, announcer })
}

async fn open_database(args: &Args) -> Result<Repository, BoxError> {
    let repository: Repository = Repository::open(&args.db).await?;
    if args.no_migrate {
        return Ok(repository);
    }
    repository.create_users_table().await?;
    if args.tokens {
        repository.create_tokens_table().await?;
    }
    if repository.is_empty().await? {
        // Seeded rows are not announced, and a snapshot of an earlier database lacks them.
        if let Some(snapshot) = &args.snapshot
            && let Err(error) = std::fs::remove_file(snapshot)
            && error.kind() != ErrorKind::NotFound
        {
            return Err(format!("its old snapshot cannot be removed: {error}").into());
        }
        repository.seed(args.users).await?;
    }
    Ok(repository)
}

/// `for_table` fails if the table is missing or wrong. `for_table_lazy` keeps trying.
async fn guard_table<K: TableKey>(
    args: &Args,
    shared: &Connections,
    table: &str,
    column: K::Columns<'_>,
) -> Result<KeyspaceBuilder<K>, TableError> {
    if args.no_migrate {
        Keyspace::for_table_lazy(shared, table, column)
    } else {
        Keyspace::for_table(shared, table, column).await
    }
}

async fn tokens(args: &Args, shared: &Connections) -> Result<Keyspace<TokenDigest>, BoxError> {
    let tokens: KeyspaceBuilder<TokenDigest> =
        guard_table(args, shared, "tokens", "sha256").await?;
    let interval: Duration = args.rebuild_interval();
    Ok(tokens.name("tokens").adjust_filter(|filter| filter.rebuild_every(interval)).start()?)
}

async fn confirmed(args: &Args, shared: &Connections) -> Result<Keyspace<u64>, BoxError> {
    let users: KeyspaceBuilder<u64> = guard_table(args, shared, "users", "id").await?;
    Ok(users.name("users").adjust_filter(|filter| adjusted(filter, args)).start()?)
}

fn announced(args: &Args, repository: &Repository) -> Result<Keyspace<u64>, ConfigError> {
    let scanned: Repository = repository.clone();
    let filter: Filter<u64> =
        Filter::bloom(move |sink| scanned.clone().scan_ids(sink), NewKeys::Announced);
    let mut users: KeyspaceBuilder<u64> = Keyspace::builder("users").filter(adjusted(filter, args));
    if let Some(url) = &args.redis {
        users = users.feed(RedisFeed::new(url)?);
    }
    users.start()
}

fn adjusted(filter: Filter<u64>, args: &Args) -> Filter<u64> {
    let filter: Filter<u64> = filter.rebuild_every(args.rebuild_interval());
    match &args.snapshot {
        Some(path) => filter.snapshot(path),
        None => filter,
    }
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
