//! MySQL and MariaDB.

mod inspect;
mod statements;

use futures::FutureExt;
use futures::future::BoxFuture;
use sqlx::error::DatabaseError;
use sqlx::mysql::MySqlDatabaseError;
use sqlx::{MySql, MySqlConnection};

use self::inspect::{MySqlDialect, REPLICA_STATUS, refuse_if_replicating};
use super::connections::Database;
use super::dialect::Dialect;
use super::driver::{Cause, Driver, Limits, Row, classify, fetch_as_text};
use super::error::TableError;

impl Database for MySql {
    const DIALECT: &'static dyn Dialect = &MySqlDialect;
}

impl Driver for MySql {
    fn set_up(
        connection: &mut MySqlConnection,
        limits: Limits,
    ) -> BoxFuture<'_, Result<(), TableError>> {
        set_up(connection, limits).boxed()
    }

    fn fetch<'c>(
        connection: &'c mut MySqlConnection,
        sql: &str,
        _limits: Limits,
    ) -> BoxFuture<'c, sqlx::Result<Vec<Row>>> {
        fetch_as_text::<Self>(connection, sql.into())
    }

    fn cause(error: &dyn DatabaseError) -> Option<Cause> {
        match error.try_downcast_ref::<MySqlDatabaseError>()?.number() {
            1205 => Some(Cause::Locked),
            // MariaDB's number, and MySQL's.
            1969 | 3024 => Some(Cause::TooSlow),
            // The limits of the server, of all users and of one user.
            1040 | 1203 | 1226 => Some(Cause::TooManyConnections),
            _ => None,
        }
    }
}

async fn set_up(connection: &mut MySqlConnection, limits: Limits) -> Result<(), TableError> {
    let set: sqlx::Result<Vec<Row>> = MySql::fetch(connection, &settings(limits), limits).await;
    set.map_err(|error| classify::<MySql>(error, TableError::Connect))?;
    // The confirm statement cannot see this, and each new connection may be to another server.
    match MySql::fetch(connection, REPLICA_STATUS, limits).await {
        Ok(sources) => refuse_if_replicating(&sources),
        // The role may not ask.
        Err(sqlx::Error::Database(_)) => Ok(()),
        Err(error) => Err(TableError::ConnectionLost(error.into())),
    }
}

/// Without `autocommit`, every call would read the snapshot of the first.
fn settings(limits: Limits) -> String {
    let seconds: f64 = limits.statement_timeout.as_secs_f64();
    let millis: u128 = limits.statement_timeout.as_millis();
    // MariaDB would make a subquery of a long `IN` list, which no longer reaches a view's tables.
    let mut mariadb: String = format!(
        "in_predicate_conversion_threshold = 0, max_statement_time = \
         IF(@@max_statement_time > 0, LEAST(@@max_statement_time, {seconds}), {seconds})"
    );
    let mut mysql: String = format!(
        "max_execution_time = CAST( \
         IF(@@max_execution_time > 0, LEAST(@@max_execution_time, {millis}), {millis}) AS UNSIGNED)"
    );
    if limits.is_shared {
        // The shortest that each allows, in seconds.
        mariadb += ", lock_wait_timeout = 0";
        mysql += ", lock_wait_timeout = 1";
    }
    // Only MariaDB runs the first comment, and only MySQL the second.
    format!(
        "SET autocommit = 1, sql_select_limit = {}, group_concat_max_len = {} \
         /*M! , {mariadb} */ /*!50708 , {mysql} */",
        u64::MAX,
        1 << 30,
    )
}
