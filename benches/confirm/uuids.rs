//! Users with random UUIDs, so that missing ids are scattered through the index. There is no cache.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use sqlx::mysql::MySqlPoolOptions;
use sqlx::postgres::PgPoolOptions;
use sqlx::{Connection, MySqlConnection, MySqlPool, query_as, query_scalar, raw_sql};
use tower_miss_guard::{BoxError, Keyspace};
use uuid::Uuid;

use crate::load::Ids;
use crate::servers::{MySql, Postgres};
use crate::service::Service;

const CONNECTIONS: u32 = 16;
/// The ids are hashes of the names, so these are spread over the whole index.
const SAMPLE: &str = "SELECT id FROM users WHERE name LIKE '%00'";

pub async fn on_postgres(postgres: &mut Postgres) -> Result<Service, BoxError> {
    // Half the size of the index, so that the flood reads pages that the server does not hold.
    postgres.psql("ALTER SYSTEM SET shared_buffers = '32MB'");
    postgres.restart();
    postgres.psql(
        "CREATE TABLE users AS
            SELECT md5(n::text)::uuid AS id, 'user ' || n AS name FROM generate_series(1, 2000000) n;
        ALTER TABLE users ADD PRIMARY KEY (id)",
    );
    postgres.psql("VACUUM ANALYZE");
    postgres.psql("CHECKPOINT");
    let pool = PgPoolOptions::new().max_connections(CONNECTIONS).connect(&postgres.url()).await?;
    let sizes =
        "SELECT pg_relation_size('users_pkey'), pg_size_bytes(current_setting('shared_buffers'))";
    let (index, buffers): (i64, i64) = query_as(sizes).fetch_one(&pool).await?;
    println!("the index has {} MiB, and shared_buffers {} MiB", index >> 20, buffers >> 20);
    if index <= buffers {
        return Err("the index fits in shared_buffers".into());
    }

    let users = Keyspace::for_table(&pool, "users", "id").await?.start()?;
    let sample = query_scalar(SAMPLE).fetch_all(&pool).await?;
    let name = "SELECT name FROM users WHERE id = $1";
    serve(users, sample, move |id| {
        let pool = pool.clone();
        async move { query_scalar(name).bind(id).fetch_optional(&pool).await }
    })
    .await
}

pub async fn on_mariadb(mariadb: &MySql) -> Result<(Service, MySqlPool), BoxError> {
    let fill = "CREATE DATABASE app; USE app;
        CREATE TABLE users (id BINARY(16) PRIMARY KEY, name VARCHAR(20) NOT NULL);
        INSERT INTO users SELECT unhex(md5(seq)), concat('user ', seq) FROM seq_1_to_1000000 ORDER BY 1;
        ANALYZE TABLE users";
    raw_sql(fill).execute(&mut MySqlConnection::connect(&mariadb.url()).await?).await?;
    let url = format!("{}/app", mariadb.url());
    let pool = MySqlPoolOptions::new().max_connections(CONNECTIONS).connect(&url).await?;

    let users = Keyspace::for_table(&pool, "users", "id").await?.start()?;
    let sample = query_scalar(SAMPLE).fetch_all(&pool).await?;
    let queried = pool.clone();
    let name = "SELECT name FROM users WHERE id = ?";
    let service = serve(users, sample, move |id| {
        let pool = queried.clone();
        async move { query_scalar(name).bind(id).fetch_optional(&pool).await }
    });
    Ok((service.await?, pool))
}

async fn serve<F>(
    users: Keyspace<Uuid>,
    sample: Vec<Uuid>,
    name_of: impl Fn(Uuid) -> F + Clone + Send + Sync + 'static,
) -> Result<Service, BoxError>
where
    F: Future<Output = sqlx::Result<Option<String>>> + Send + 'static,
{
    users.ready().await;
    let show = get(move |Path(id): Path<Uuid>| {
        let name = name_of(id);
        async move {
            match name.await {
                Ok(Some(name)) => Json(json!({ "id": id, "name": name })).into_response(),
                Ok(None) => (StatusCode::NOT_FOUND, missing(id)).into_response(),
                Err(_) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
            }
        }
    });
    let guarded = users.path("id").existence_is_public().not_found(missing).guard(show.clone());
    let [unguarded, guarded] = [show, guarded].map(|show| Router::new().route("/users/{id}", show));
    Service::start(unguarded, guarded, Ids::Sample(sample.into())).await
}

fn missing(id: Uuid) -> Json<Value> {
    Json(json!({ "missing": id }))
}
