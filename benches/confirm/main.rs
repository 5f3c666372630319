//! What a flood of missing ids costs a database behind `for_table`, and behind the same service with
//! no guard.
//!
//! `cargo bench --all-features --bench confirm` starts its own PostgreSQL, MariaDB and Redis. Add
//! `-- classic`, `-- lock`, `-- uuid`, `-- mariadb` or `-- shared` for one part. It needs Linux, 1 GB of
//! disk, and `ulimit -n` of 8,192 or more.

#[path = "../../examples/classic/cache.rs"]
mod cache;
mod database;
mod flood;
mod load;
mod lock;
#[path = "../../examples/classic/routes.rs"]
mod routes;
#[path = "../../tests/support/servers/mod.rs"]
mod servers;
mod service;
mod shared;
#[path = "../../examples/classic/table.rs"]
mod table;
mod uuids;

use axum::Router;
use axum::routing::get;
use tokio::runtime::Runtime;
use tower_miss_guard::BoxError;

use self::cache::Cache;
use self::database::Database;
use self::load::Ids;
use self::routes::{App, show};
use self::servers::{MySql, Postgres, Redis};
use self::service::Service;
use self::table::Table;

const USERS: u32 = 1_000_000;

fn main() -> Result<(), BoxError> {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let all = ["classic", "lock", "uuid", "mariadb", "shared"].map(String::from);
    for part in if chosen.is_empty() { &all[..] } else { &chosen } {
        match part.as_str() {
            "classic" => {
                println!("The classic example, with a million users");
                with_classic(|postgres, service| {
                    flood::compare(&Database::Postgres(postgres), service)
                })?;
            }
            "lock" => {
                println!("The classic example, flooded on 1,000 connections and locked for 3 s");
                with_classic(lock::compare)?;
            }
            "uuid" => {
                println!("PostgreSQL, with 2 million random UUIDs");
                let mut postgres = counting_postgres();
                let runtime = Runtime::new()?;
                let service = runtime.block_on(uuids::on_postgres(&mut postgres))?;
                flood::compare(&Database::Postgres(&postgres), &service)?;
            }
            "mariadb" => {
                println!("MariaDB, with a million random UUIDs");
                let mariadb = MySql::start_with(&["--innodb-log-file-size=96M"]);
                let runtime = Runtime::new()?;
                let (service, pool) = runtime.block_on(uuids::on_mariadb(&mariadb))?;
                flood::compare(&Database::MariaDb(&pool, &runtime), &service)?;
            }
            "shared" => {
                println!(
                    "PostgreSQL, with 30 tables that are flooded together on 1,000 connections"
                );
                shared::compare(&counting_postgres())?;
            }
            _ => return Err(format!("expected one of {all:?}, not {part:?}").into()),
        }
        println!("load average: {}\n", std::fs::read_to_string("/proc/loadavg")?.trim());
    }
    Ok(())
}

fn counting_postgres() -> Postgres {
    let postgres = Postgres::start();
    postgres.psql("CREATE EXTENSION pg_stat_statements");
    postgres
}

fn with_classic(measure: fn(&Postgres, &Service) -> Result<(), BoxError>) -> Result<(), BoxError> {
    let postgres = counting_postgres();
    let redis = Redis::start();
    let runtime = Runtime::new()?;
    let service = runtime.block_on(async {
        let table = Table::open(&postgres.url(), USERS).await?;
        // Otherwise PostgreSQL would do this during one of the floods.
        postgres.psql("VACUUM ANALYZE");
        let app = App::start(Cache::open(&redis.url()).await?, table).await?;
        app.users.ready().await;
        let unguarded = Router::new().route("/users/{id}", get(show)).with_state(app.clone());
        Service::start(unguarded, app.router(), Ids::UpTo(USERS.into())).await
    })?;
    measure(&postgres, &service)
}
