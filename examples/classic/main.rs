//! The classic layout: Redis as the application's cache in front of PostgreSQL, and the guard in
//! front of both.
//!
//! ```sh
//! cargo run --all-features --example classic -- \
//!     --postgres postgres://localhost/app --redis redis://localhost
//! curl -i 127.0.0.1:3000/users/123456789
//! psql app -c "INSERT INTO users (name) VALUES ('Ada') RETURNING id"
//! curl 127.0.0.1:3000/stats
//! ```
//!
//! Requests for ids that look missing share one confirm query. So a row is served as soon as it is
//! committed, whoever wrote it, and any number of copies can run with no change feed.

mod cache;
mod routes;
mod table;

use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::process::ExitCode;

use axum::serve::ListenerExt;
use clap::Parser;
use tokio::net::TcpListener;
use tower_miss_guard::BoxError;

use self::cache::Cache;
use self::routes::App;
use self::table::Table;

/// A user service on Redis and PostgreSQL that keeps lookups of missing ids off both.
///
/// Routes: GET /users/{id}, POST /users, GET /stats.
///
/// If the confirm query cannot answer and misses keep PostgreSQL busy, callers who mostly miss wait
/// their turn, and get 429 after 5 s.
#[derive(Parser)]
#[command(name = "classic")]
struct Args {
    /// The address to serve on; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// The database. The table `users` is made if it is missing. PGPASSWORD is honoured
    #[arg(long, value_name = "URL")]
    postgres: String,
    /// The Redis that caches users
    #[arg(long, value_name = "URL")]
    redis: String,
    /// Seeds an empty table with this many users
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    users: u32,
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

async fn serve(args: Args) -> Result<(), BoxError> {
    let cache: Cache =
        Cache::open(&args.redis).await.map_err(|error| format!("cannot use --redis: {error}"))?;
    let table: Table = Table::open(&args.postgres, args.users)
        .await
        .map_err(|error| format!("cannot use --postgres: {error}"))?;
    let app: App = App::start(cache, table).await?;

    let listener: TcpListener = TcpListener::bind(args.listen)
        .await
        .map_err(|error| format!("cannot listen on {}: {error}", args.listen))?;
    println!("listening on {}", listener.local_addr()?);
    let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
    // The miss limit tells callers apart by their addresses.
    let service = app.router().into_make_service_with_connect_info::<SocketAddr>();
    Ok(axum::serve(listener, service).await?)
}
