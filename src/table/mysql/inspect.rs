//! What the catalog and planner of MySQL or MariaDB say of a table.

use futures::FutureExt;
use futures::future::BoxFuture;
use sqlx::mysql::MySqlDatabaseError;

use super::statements::{ColumnType, IS_READ_ONLY, MySqlStatements, SPEAKS_UTF8};
use crate::table::dialect::{Asked, Dialect, Inspection, LookupPlan, Plans};
use crate::table::driver::Row;
use crate::table::error::TableError;
use crate::table::name::Syntax;
use crate::table::session::Session;
use crate::table::target::{Column, Target};
use crate::table::value::Kind;

/// Finds a replica that was left writable, if the role is allowed to ask.
pub(super) const REPLICA_STATUS: &str = "SHOW REPLICA STATUS";

pub(super) struct MySqlDialect;

impl Dialect for MySqlDialect {
    fn syntax(&self) -> Syntax {
        Syntax { quotes: &[('`', '`'), ('"', '"')], folds_case: false }
    }

    fn inspect<'a>(
        &self,
        session: &'a Session,
        target: &'a Target,
    ) -> BoxFuture<'a, Result<Inspection, TableError>> {
        inspect(session, target).boxed()
    }

    fn estimate_rows<'a>(
        &self,
        session: &'a Session,
        target: &'a Target,
    ) -> BoxFuture<'a, Option<u64>> {
        estimate_rows(session, target).boxed()
    }
}

pub(super) fn refuse_if_replicating(sources: &[Row]) -> Result<(), TableError> {
    for source in sources {
        if source.get("Replica_SQL_Running").or(source.get("Slave_SQL_Running")) == Some("Yes") {
            return Err(TableError::Replica);
        }
    }
    Ok(())
}

async fn inspect(session: &Session, target: &Target) -> Result<Inspection, TableError> {
    let sql: String = format!("SELECT {IS_READ_ONLY} AS replica, {SPEAKS_UTF8} AS speaks_utf8");
    let server: Row = session.last_row(sql).await?;
    if server.get("replica") != Some("0") {
        return Err(TableError::Replica);
    }
    refuse_if_replicating(&session.rows_if_allowed(REPLICA_STATUS).await?)?;

    let mut collations: Vec<Row> = Vec::new();
    for column in &target.columns {
        let null: String = target.null_of(column);
        let sql: String =
            format!("SELECT CHARSET({null}) AS charset, COLLATION({null}) AS collated");
        let row: Result<Row, TableError> = session.last_row(sql).await;
        collations.push(row.map_err(|error| name_cause(error, target, column))?);
    }
    let described: Vec<Row> = session.rows(format!("SHOW COLUMNS FROM {}", target.table)).await?;
    let mut types: Vec<ColumnType> = Vec::new();
    for (column, collation) in target.columns.iter().zip(collations) {
        types.push(ColumnType {
            kind: column_kind(target, column, &described)?,
            charset: collation.word("charset")?,
            collation: collation.word("collated")?,
        });
    }
    let statements: MySqlStatements = MySqlStatements {
        types,
        speaks_utf8: server.get("speaks_utf8") == Some("1"),
        // A view has no index of its own. This needs no privilege, where its definition does.
        may_be_view: described.iter().all(|row| row.get("Key").unwrap_or_default().is_empty()),
    };
    let plans: Plans = plans(session, target, &statements).await?;
    let statements: Box<MySqlStatements> = Box::new(statements);
    Ok(Inspection { statements, plans, is_read_only: false, materialized_view: None })
}

async fn plans(
    session: &Session,
    target: &Target,
    statements: &MySqlStatements,
) -> Result<Plans, TableError> {
    let samples: Vec<Asked> = Asked::samples(statements, target);
    let lookup: Vec<Row> = plan(session, statements.lookup_sql(target, &samples)).await?;
    let order: Vec<Row> = plan(session, target.first_keys(None, 1)).await?;
    let sorts = |step: &Row| step.get("Extra").unwrap_or_default().contains("filesort");
    let reads_every_row = |step: &Row| {
        // A name such as `<derived2>` stands for rows that the statement itself made.
        let is_stored: bool = step.get("table").is_some_and(|table| !table.starts_with('<'));
        // A small table is read whole even if it has an index.
        let has_index: bool = step.get("possible_keys").is_some();
        is_stored && !has_index && matches!(step.get("type"), Some("ALL" | "index"))
    };
    let is_full_scan: bool = lookup.iter().any(reads_every_row);
    Ok(Plans {
        lookup: if is_full_scan { LookupPlan::FullScan } else { LookupPlan::Index },
        is_ordered: !order.iter().any(sorts),
    })
}

async fn estimate_rows(session: &Session, target: &Target) -> Option<u64> {
    // Unlike `information_schema`, this covers views, and is not cached for a day.
    let sql: String = format!("SELECT {} FROM {} t", target.column_list(), target.table);
    plan(session, sql).await.ok()?.first()?.parse("rows").ok()
}

async fn plan(session: &Session, sql: String) -> Result<Vec<Row>, TableError> {
    session.rows_if_allowed(format!("EXPLAIN FORMAT=TRADITIONAL {sql}")).await
}

/// What the column holds, by its row in `SHOW COLUMNS`, if that fits the key.
fn column_kind(target: &Target, column: &Column, described: &[Row]) -> Result<Kind, TableError> {
    let name: String = column.name.to_lowercase();
    let is_it = |row: &&Row| row.get("Field").unwrap_or_default().to_lowercase() == name;
    let Some(found) = described.iter().find(is_it).and_then(|row| row.get("Type")) else {
        return Err(target.no_column(column));
    };
    let kind: Kind = match found.split(['(', ' ']).next().unwrap_or_default() {
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => Kind::Integer,
        "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => Kind::Text,
        "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => Kind::Bytes,
        "uuid" => Kind::Uuid,
        _ => return Err(column.wrong_type(found, None)),
    };
    let fits: bool = match (column.key, kind) {
        (Kind::Text, Kind::Bytes) | (Kind::Uuid, Kind::Text) => true,
        // A longer column may hold the UUID as text, or padded.
        (Kind::Uuid, Kind::Bytes) => found.ends_with("binary(16)"),
        _ => column.key == kind,
    };
    if fits { Ok(kind) } else { Err(column.wrong_type(found, Some(kind))) }
}

/// Turns an error from reading a column into one that names the remedy, if there is one.
fn name_cause(error: TableError, target: &Target, column: &Column) -> TableError {
    let TableError::Query(cause) = &error else { return error };
    let refusal: Option<&MySqlDatabaseError> =
        cause.as_database_error().and_then(|error| error.try_downcast_ref());
    match refusal.map(MySqlDatabaseError::number) {
        // No database is selected; no such database; no such table.
        Some(1046 | 1049 | 1146) => target.no_table(),
        Some(1054) => target.no_column(column),
        // No access to the database, the table or the column.
        Some(1044 | 1142 | 1143) => {
            TableError::Denied { table: target.table.clone(), cause: cause.clone() }
        }
        _ => error,
    }
}
