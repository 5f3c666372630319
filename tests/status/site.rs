//! A guarded service to send misses to, and a server for its page.

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use tokio::time::sleep;
use tower_miss_guard::Keyspace;
use tower_miss_guard::status::StatusPage;

use crate::browser::Browser;
use crate::support::serve;
use crate::support::site::Site;
use crate::support::table::Table;
use crate::support::time::{ms, secs};

pub const FLOODER: &str = "203.0.113.66";
pub const VISITOR: &str = "198.51.100.1";

/// `/users/{name}`, over a table in which only `ada` exists.
pub struct Users {
    pub table: Table<String>,
    pub keyspace: Keyspace<String>,
    pub site: Site,
}

impl Users {
    /// With the negative cache and the miss limit, which do not stop keys that never repeat.
    pub fn unguarded() -> Self {
        Self::behind(|_| Keyspace::builder("users").start().unwrap())
    }

    pub fn behind(keyspace: impl FnOnce(&Table<String>) -> Keyspace<String>) -> Self {
        let table: Table<String> = Table::with(["ada".to_string()]);
        let keyspace: Keyspace<String> = keyspace(&table);
        let rows: Table<String> = table.clone();
        let show = get(move |Path(name): Path<String>| rows.status(name));
        let guarded = keyspace.path("name").existence_is_public().guard(show);
        Self { table, keyspace, site: Site(Router::new().route("/users/{name}", guarded)) }
    }

    pub async fn get(&self, caller: &str, name: &str) -> u16 {
        let line: String = format!("GET /users/{name}");
        self.site.ask_with(&line, &[("x-forwarded-for", caller)]).await.status
    }

    /// Asks for names that do not exist and never repeat, with no pause between them.
    pub async fn miss(&self, caller: &str, requests: u32) {
        for _ in 0..requests {
            assert_eq!(self.get(caller, &fastrand::u64(..).to_string()).await, 404);
        }
    }

    pub async fn flood(&self, caller: &str, per_second: u32, seconds: u32) {
        for _ in 0..seconds {
            self.miss(caller, per_second).await;
            sleep(secs(1)).await;
        }
    }

    pub fn page(&self) -> Router {
        StatusPage::new().with(&self.keyspace).into_router()
    }
}

pub async fn url_of(router: Router) -> String {
    format!("http://{}", serve(router).await)
}

/// Opens the page. It then moves the clock off the keyspace's ticks, so that no sleep ends with one.
pub async fn open(page: Router) -> Browser {
    let browser: Browser = Browser::open(&url_of(page).await).await;
    sleep(ms(10)).await;
    browser
}
