//! Guards a plain `Service<u64>` that answers `Option<String>`.
//!
//! ```sh
//! cargo run --example plain
//! ```

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use clap::Parser;
use tokio::sync::RwLock;
use tower::{Layer, ServiceExt, service_fn};
use tower_miss_guard::{BoxError, Filter, KeySink, Keyspace, NewKeys, plain};

/// Looks up existing, deleted, unknown and new ids through `protect`.
#[derive(Parser)]
struct Args {}

/// Stands in for a database.
#[derive(Clone)]
struct Table(Arc<RwLock<HashMap<u64, String>>>);

impl Table {
    async fn find(self, id: u64) -> Result<Option<String>, Infallible> {
        Ok(self.0.read().await.get(&id).cloned())
    }

    async fn scan_ids(self, mut sink: KeySink<u64>) -> Result<(), Infallible> {
        for id in self.0.read().await.keys() {
            sink.push(id).await;
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    Args::parse();
    let rows: HashMap<u64, String> = (1..=1000).map(|id| (id, format!("user {id}"))).collect();
    let table: Table = Table(Arc::new(RwLock::new(rows)));

    let scanned: Table = table.clone();
    let filter: Filter<u64> =
        Filter::bloom(move |sink| scanned.clone().scan_ids(sink), NewKeys::Announced);
    let users: Keyspace<u64> = Keyspace::builder("users").filter(filter).start()?;
    let queried: Table = table.clone();
    let find = users.protect(plain::option()).layer(service_fn(move |id| queried.clone().find(id)));
    // A server need not wait: requests pass through until the filter has loaded.
    users.ready().await;
    println!("user 7: {:?}", find.clone().oneshot(7).await?);

    // The filter still holds a deleted id, so the negative cache absorbs the repeats.
    table.0.write().await.remove(&7);
    for _ in 0..1000 {
        find.clone().oneshot(7).await?;
    }
    // Ids that never repeat are the filter's job.
    for id in 5000..6000 {
        find.clone().oneshot(id).await?;
    }

    // Commit first, then announce.
    table.0.write().await.insert(5000, "ada".into());
    users.created(&5000).await?;
    println!("user 5000: {:?}", find.oneshot(5000).await?);

    let total = users.report().total;
    println!("lookups of missing ids: {}", total.missing());
    println!("  rejected by the filter: {}", total.rejected);
    println!("  answered by the negative cache: {}", total.negative_hits);
    println!("  reached the table: {}", total.empty_hits);
    Ok(())
}
