//! A flood on many tables at once: with no guard, with a connection for each table, and with shared
//! connections.

use std::net::SocketAddr;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, PgPool, query_scalar};
use tokio::runtime::Runtime;
use tower_miss_guard::table::Connections;
use tower_miss_guard::{BoxError, Keyspace};

use crate::database::Database;
use crate::flood::measure;
use crate::load::{Ids, Load, Readers};
use crate::servers::Postgres;
use crate::service::serve;

const TABLES: u32 = 30;
const ROWS: u64 = 30_000;
const FLOOD_CONNECTIONS: usize = 1000;
const HANDLER_CONNECTIONS: u32 = 16;

#[derive(Clone, Copy)]
enum Guard {
    None,
    OwnConnections,
    SharedConnections,
}

pub fn compare(postgres: &Postgres) -> Result<(), BoxError> {
    for table in 0..TABLES {
        postgres.psql(&format!(
            "CREATE TABLE t{table} AS
                SELECT n::bigint AS id, 'user ' || n AS name FROM generate_series(1, {ROWS}) n;
            ALTER TABLE t{table} ADD PRIMARY KEY (id)"
        ));
    }
    postgres.psql("VACUUM ANALYZE");
    println!(
        "set-up                404s/s  statements/s  of them settings  guard's connections  existing p99 (ms)  existing refused"
    );
    for (name, guard) in [
        ("unguarded", Guard::None),
        ("own connections", Guard::OwnConnections),
        ("shared connections", Guard::SharedConnections),
    ] {
        // Dropping it closes the connections of this set-up.
        let runtime = Runtime::new()?;
        let server = runtime.block_on(start(&postgres.url(), guard))?;
        let ids = Ids::InTables { tables: TABLES, last: ROWS };
        let load = Load::connect(server, FLOOD_CONNECTIONS, Readers::AtOwnAddresses, ids)?;
        let figures = measure(&Database::Postgres(postgres), &load)?;
        // A connection that the flood has used stays open for 10 s more.
        let connections =
            postgres.psql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'guard'");
        println!(
            "{name:<20}{:>8.0}{:>14.0}{:>18.0}{connections:>21}{:>19.1}{:>18}",
            figures.flood_per_second,
            figures.statements_per_second,
            figures.settings_per_second,
            figures.existing_p99_ms,
            figures.existing_refused,
        );
    }
    Ok(())
}

async fn start(url: &str, guard: Guard) -> Result<SocketAddr, BoxError> {
    let pool = PgPoolOptions::new().max_connections(HANDLER_CONNECTIONS).connect(url).await?;
    // It only lends its name to the guard's connections, so that they can be counted.
    let named = PgPool::connect_lazy(&format!("{url}?application_name=guard"))?;
    let shared = Connections::new(&named);
    let mut router = Router::new();
    for number in 0..TABLES {
        let table = format!("t{number}");
        let builder = match guard {
            Guard::None => None,
            Guard::OwnConnections => Some(Keyspace::<i64>::for_table(&named, &table, "id").await?),
            Guard::SharedConnections => Some(Keyspace::for_table(&shared, &table, "id").await?),
        };
        let pool = pool.clone();
        let mut show = get(move |Path(id): Path<i64>| show(pool.clone(), number, id));
        if let Some(builder) = builder {
            let users = builder.start()?;
            users.ready().await;
            show = users.path("id").existence_is_public().not_found(missing).guard(show);
        }
        router = router.route(&format!("/users/{number}/{{id}}"), show);
    }
    serve(router).await
}

async fn show(pool: PgPool, table: u32, id: i64) -> impl IntoResponse {
    let sql = AssertSqlSafe(format!("SELECT name FROM t{table} WHERE id = $1"));
    match query_scalar::<_, String>(sql).bind(id).fetch_optional(&pool).await {
        Ok(Some(name)) => Json(json!({ "id": id, "name": name })).into_response(),
        Ok(None) => (StatusCode::NOT_FOUND, missing(id)).into_response(),
        Err(_) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
    }
}

fn missing(id: i64) -> Json<Value> {
    Json(json!({ "missing": id }))
}
