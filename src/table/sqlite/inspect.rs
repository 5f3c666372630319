//! What SQLite's catalog and planner say of a table.

use futures::FutureExt;
use futures::future::BoxFuture;

use super::statements::{SqliteStatements, literal};
use crate::table::dialect::{Asked, Dialect, Inspection, LookupPlan, Plans, Statements};
use crate::table::driver::Row;
use crate::table::error::TableError;
use crate::table::name::Syntax;
use crate::table::session::Session;
use crate::table::target::{Column, Target};
use crate::table::value::{Kind, Value};

const SYNTAX: Syntax = Syntax { quotes: &[('"', '"'), ('`', '`'), ('[', ']')], folds_case: false };
/// A row takes at least this much of the file.
const MIN_ROW_BYTES: u64 = 8;

pub(super) struct SqliteDialect;

impl Dialect for SqliteDialect {
    fn syntax(&self) -> Syntax {
        SYNTAX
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

async fn inspect(session: &Session, target: &Target) -> Result<Inspection, TableError> {
    let (schema, table) = schema_and_table(target);
    let pragma = |name: &str| format!("PRAGMA {schema}{name}({})", SYNTAX.quote(table));
    let described: Vec<Row> = match session.rows(pragma("table_xinfo")).await {
        // SQLite has no code for this error.
        Err(error) if error.to_string().contains("unknown database") => Vec::new(),
        described => described?,
    };
    if described.is_empty() {
        return Err(target.no_table());
    }
    let encoding: String = session.last_row("PRAGMA encoding").await?.parse("encoding")?;
    let listed: Vec<Row> = session.rows(pragma("table_list")).await?;
    let is_view: bool = listed.iter().any(|row| row.get("type") == Some("view"));
    for column in &target.columns {
        let declared: &str = declared_type(target, column, &described)?;
        // A view also says `BLOB` of a column that has no type, or several.
        if !(is_view && declared == "BLOB") {
            check_affinity(column, declared)?;
        }
        // Hex is read as text in the file's encoding.
        if encoding != "UTF-8" && matches!(column.key, Kind::Text | Kind::Uuid) {
            let remedy: &str = "convert the database to UTF-8, or write a `confirm` query";
            return Err(column.refuse(&format!("{declared} in {encoding}"), remedy));
        }
        // sqlx stores a `Uuid` as a blob even in a `TEXT` column, where no `String` equals it.
        if matches!(column.key, Kind::Text | Kind::Integer)
            && holds_blobs(session, target, column).await?
        {
            return Err(
                column.wrong_type(&format!("{declared} with blobs in it"), Some(Kind::Bytes))
            );
        }
    }
    Ok(Inspection {
        statements: Box::new(SqliteStatements),
        plans: plans(session, target).await?,
        is_read_only: false,
        materialized_view: None,
    })
}

fn declared_type<'r>(
    target: &Target,
    column: &Column,
    described: &'r [Row],
) -> Result<&'r str, TableError> {
    let is_it = |name: &str| name.eq_ignore_ascii_case(&column.name);
    match described.iter().find(|row| row.get("name").is_some_and(is_it)) {
        Some(row) => Ok(row.get("type").unwrap_or_default()),
        None if is_it("rowid") => Ok("INTEGER"),
        None => Err(target.no_column(column)),
    }
}

/// Follows SQLite's rules for a column's affinity. Another type, or none, may hold any key.
fn check_affinity(column: &Column, declared: &str) -> Result<(), TableError> {
    let upper: String = declared.to_ascii_uppercase();
    let has = |words: &[&str]| words.iter().any(|word| upper.contains(word));
    let stored: Kind = if has(&["INT"]) {
        Kind::Integer
    } else if has(&["CHAR", "CLOB", "TEXT"]) {
        Kind::Text
    } else if has(&["BLOB"]) {
        Kind::Bytes
    } else if has(&["REAL", "FLOA", "DOUB"]) {
        return Err(column.wrong_type(declared, None));
    } else {
        return Ok(());
    };
    let holds_uuids: bool = column.key == Kind::Uuid && stored != Kind::Integer;
    if stored != column.key && !holds_uuids {
        return Err(column.wrong_type(declared, Some(stored)));
    }
    Ok(())
}

/// Whether the column's first value is a blob.
async fn holds_blobs(
    session: &Session,
    target: &Target,
    column: &Column,
) -> Result<bool, TableError> {
    let name: &str = &column.quoted;
    let sql: String = format!(
        "SELECT typeof(t.{name}) AS held FROM {} t WHERE t.{name} NOTNULL LIMIT 1",
        target.table
    );
    let first: Option<Row> = session.rows(sql).await?.pop();
    Ok(first.is_some_and(|row| row.get("held") == Some("blob")))
}

async fn plans(session: &Session, target: &Target) -> Result<Plans, TableError> {
    let samples: Vec<Asked> = Asked::samples(&SqliteStatements, target);
    let lookup: Vec<String> = plan(session, SqliteStatements.confirm_sql(target, &samples)).await?;
    let order: Vec<String> = plan(session, target.first_keys(None, 1)).await?;
    let reads_every_row = |step: &String| {
        let reads_keys: bool =
            ["asked", "CONSTANT ROW", "VALUES CLAUSE"].iter().any(|source| step.contains(source));
        // An automatic index is built from the whole table for each statement.
        (step.starts_with("SCAN ") && !reads_keys) || step.contains(" AUTOMATIC ")
    };
    let is_full_scan: bool = lookup.iter().any(reads_every_row);
    Ok(Plans {
        lookup: if is_full_scan { LookupPlan::FullScan } else { LookupPlan::Index },
        is_ordered: !order.iter().any(|step| step.contains("TEMP B-TREE")),
    })
}

async fn plan(session: &Session, sql: String) -> Result<Vec<String>, TableError> {
    let steps: Vec<Row> = session.rows_if_allowed(format!("EXPLAIN QUERY PLAN {sql}")).await?;
    steps.iter().map(|step| step.parse("detail")).collect()
}

async fn estimate_rows(session: &Session, target: &Target) -> Option<u64> {
    let (schema, name) = schema_and_table(target);
    let name: String = literal(&Value::Text(name.into()));
    let analyzed: String = format!(
        "SELECT max(CAST(stat AS INTEGER)) AS n FROM {schema}sqlite_stat1 \
         WHERE tbl = {name} COLLATE NOCASE"
    );
    // Counting would read the whole table. Row ids are mostly dense, and if they are far from
    // it, the file is too small for their range.
    let spanned: String = format!(
        "SELECT n FROM (SELECT (SELECT max(t.rowid) FROM {0} t) - (SELECT min(t.rowid) FROM {0} t) \
         + 1 AS n), pragma_page_count, pragma_page_size \
         WHERE n <= page_count * page_size / {MIN_ROW_BYTES}",
        target.table
    );
    for sql in [analyzed, spanned] {
        if let Ok(rows) = session.last_row(sql).await.and_then(|row| row.parse("n")) {
            return Some(rows);
        }
    }
    None
}

/// The schema in quotes with its dot, if there is one, and the table without quotes.
fn schema_and_table(target: &Target) -> (String, &str) {
    match target.table_parts.as_slice() {
        [schema, table] => (format!("{}.", SYNTAX.quote(schema)), table),
        parts => (String::new(), &parts[0]),
    }
}
