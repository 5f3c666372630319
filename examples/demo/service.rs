//! An ordinary user service: axum, then a cache of the users that were found, then SQLite.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Router, ServiceExt};
use quick_cache::sync::Cache;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tower_miss_guard::{BoxError, Keyspace, note_cache_hit};

use crate::setup::{Guarded, Setup};
use crate::storage::Storage;

const CACHED_USERS: usize = 1000;

struct App {
    storage: Storage,
    cache: Cache<u64, String>,
    keyspace: Keyspace<u64>,
    setup: Setup,
}

/// The running service. Dropping it stops it.
pub struct Users {
    pub address: SocketAddr,
    #[cfg_attr(not(feature = "status"), expect(dead_code, reason = "only `--serve` calls it"))]
    pub service: Guarded,
    pub keyspace: Keyspace<u64>,
    pub storage: Storage,
    _server: JoinSet<io::Result<()>>,
}

impl Users {
    /// Serves the ids `1..=count`, once any filter has loaded.
    pub async fn start(count: u64, setup: Setup) -> Result<Self, BoxError> {
        let storage = Storage::with_users(count).await?;
        let keyspace = setup.keyspace(&storage)?;
        keyspace.ready().await;

        let cache = Cache::new(CACHED_USERS);
        let app = App { storage: storage.clone(), cache, keyspace: keyspace.clone(), setup };
        let router = Router::new().route("/users/{id}", get(show)).route("/users", post(create));
        let service = setup.guard(&keyspace, router.with_state(Arc::new(app)));

        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let mut server = JoinSet::new();
        server.spawn(axum::serve(listener, service.clone().into_make_service()).into_future());
        Ok(Self { address, service, keyspace, storage, _server: server })
    }
}

async fn show(State(app): State<Arc<App>>, Path(id): Path<u64>) -> Result<String, StatusCode> {
    if let Some(name) = app.cache.get(&id) {
        note_cache_hit();
        return Ok(name);
    }
    // A missing user leaves nothing to put in the cache, so the next request comes here too.
    let name = app.storage.name(id).await.map_err(failed)?.ok_or(StatusCode::NOT_FOUND)?;
    app.cache.insert(id, name.clone());
    Ok(name)
}

async fn create(State(app): State<Arc<App>>, name: String) -> Result<StatusCode, StatusCode> {
    let insert = app.storage.clone().insert(name);
    let created = match app.setup {
        Setup::Confirmed => insert.await,
        _ => app.keyspace.creating(insert, |&id| id).await,
    };
    created.map(|_| StatusCode::CREATED).map_err(failed)
}

fn failed(error: sqlx::Error) -> StatusCode {
    eprintln!("a query failed: {error}");
    StatusCode::INTERNAL_SERVER_ERROR
}
