//! PostgreSQL.

mod inspect;
mod statements;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use sqlx::error::DatabaseError;
use sqlx::{PgConnection, Postgres};

use super::connections::Database;
use super::dialect::Dialect;
use super::driver::{Cause, Driver, Limits, Row, fetch_as_text};

/// libpq's parameters that hold a secret and that sqlx does not know.
const UNUSED_SECRETS: [&str; 4] =
    ["sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key"];

impl Database for Postgres {
    const DIALECT: &'static dyn Dialect = &inspect::PostgresDialect;
}

impl Driver for Postgres {
    fn fetch<'c>(
        connection: &'c mut PgConnection,
        sql: &str,
        limits: Limits,
    ) -> BoxFuture<'c, sqlx::Result<Vec<Row>>> {
        // Statements that are sent together form a transaction, and the settings end with it. So
        // none reaches another client of a pooler.
        let sql: String = format!("{}; {sql}", settings(limits));
        let without_settings = |rows: Vec<Row>| rows.into_iter().skip(1).collect();
        fetch_as_text::<Self>(connection, sql).map_ok(without_settings).boxed()
    }

    fn cause(error: &dyn DatabaseError) -> Option<Cause> {
        match &*error.code()? {
            "55P03" => Some(Cause::Locked),
            "57014" => Some(Cause::TooSlow),
            "53300" => Some(Cause::TooManyConnections),
            _ => None,
        }
    }
}

/// With `row_security` off, a query that a policy would filter fails, even through a view. The planner
/// is held to the index, since it expects to find a key early in a pass over the table, and most of
/// ours are missing.
fn settings(limits: Limits) -> String {
    let millis: u128 = limits.statement_timeout.as_millis();
    let mut sql: String = format!(
        "SELECT set_config('row_security', 'off', true), \
         set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true), \
         CASE WHEN current_setting('statement_timeout')::interval NOT BETWEEN '1ms' AND '{millis}ms' \
         THEN set_config('statement_timeout', '{millis}ms', true) END"
    );
    if limits.is_shared {
        sql += ", set_config('lock_timeout', '5ms', true)";
    }
    sql
}

/// sqlx ignores a parameter that it does not know, and logs its value.
pub(super) fn without_unused_secrets(url: &str) -> String {
    let Some((address, query)) = url.split_once('?') else { return url.to_owned() };
    let mut parameters: Vec<&str> = query.split('&').collect();
    parameters.retain(|parameter| !UNUSED_SECRETS.iter().any(|name| parameter.starts_with(name)));
    format!("{address}?{}", parameters.join("&"))
}
