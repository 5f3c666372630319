//! A page that shows what keyspaces are doing now. See [`StatusPage`].

mod reading;
mod routes;

use std::sync::Arc;

use axum::Router;

use self::reading::Reporter;
use crate::{Key, Keyspace};

/// A read-only page for any number of keyspaces.
///
/// It charts how requests end, puts the alarm and the advice in words, lists the keys, callers and
/// routes with the most misses, and shows the health of each guard. It loads nothing from elsewhere.
///
/// The page shows clients' keys and addresses, and the errors of your queries. It asks for no
/// password, so serve it on a private listener or behind your own authentication. Its figures are
/// those of one process, so reach it directly and not through a load balancer.
///
/// ```no_run
/// use tokio::net::TcpListener;
/// use tower_miss_guard::{Keyspace, status::StatusPage};
///
/// # async fn serve(users: Keyspace<i64>, orders: Keyspace<String>) -> std::io::Result<()> {
/// let page = StatusPage::new().with(&users).with(&orders).into_router();
/// axum::serve(TcpListener::bind("127.0.0.1:9000").await?, page).await
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct StatusPage {
    keyspaces: Vec<Arc<dyn Reporter>>,
}

impl StatusPage {
    /// A page with no keyspace yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a keyspace, which gets a tab of its own. The page keeps it running, as a layer does.
    pub fn with<K: Key>(mut self, keyspace: &Keyspace<K>) -> Self {
        self.keyspaces.push(Arc::new(keyspace.clone()));
        self
    }

    /// A router with one route, `GET /`. With the query `?json` it gives each keyspace's
    /// [`Report`](crate::report::Report), which the page asks for once a second.
    ///
    /// It works under any prefix. axum's `nest` matches the prefix exactly as you write it, and
    /// `nest_service` matches it with and without a trailing slash:
    ///
    /// ```
    /// # use tower_miss_guard::{Keyspace, status::StatusPage};
    /// # fn mount(admin: axum::Router, users: Keyspace<i64>) -> axum::Router {
    /// admin.nest_service("/misses", StatusPage::new().with(&users).into_router())
    /// # }
    /// ```
    pub fn into_router<S: Clone + Send + Sync + 'static>(self) -> Router<S> {
        routes::router(self.keyspaces.into())
    }
}
