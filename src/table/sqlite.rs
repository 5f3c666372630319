//! SQLite. A column can hold values of any type, so only the value says how it is written.

use std::time::Duration;

use futures::future::BoxFuture;
use sqlx::{Sqlite, SqliteConnection};

use super::dialect::{Asked, Dialect, Driver};
use super::name::Syntax;
use super::session::{Row, Session, fetch_as_text};
use super::target::{Column, Target, join};
use super::value::{Kind, Value};
use super::{Database, TableError};

/// A row takes at least this much of the file.
const MIN_ROW_BYTES: u64 = 8;

impl Database for Sqlite {}

impl Driver for Sqlite {
    type Dialect = Catalog;

    /// There is no network to lose an answer.
    const DEAD_AFTER: Duration = Duration::MAX;

    fn fetch(
        connection: &mut SqliteConnection,
        sql: String,
    ) -> BoxFuture<'_, sqlx::Result<Vec<Row>>> {
        fetch_as_text::<Self>(connection, sql)
    }
}

/// The statements do not depend on the columns' types, so no migration can outdate them.
pub struct Catalog;

impl Dialect for Catalog {
    const SYNTAX: Syntax =
        Syntax { quotes: &[('"', '"'), ('`', '`'), ('[', ']')], folds_case: false };

    async fn inspect(session: &Session, target: &Target) -> Result<Self, TableError> {
        let (schema, table) = schema_and_table(target);
        let pragma = |name| format!("PRAGMA {schema}{name}({})", Self::SYNTAX.quote(table));
        let described = match session.rows(pragma("table_xinfo")).await {
            // SQLite has no code for this error.
            Err(error) if error.to_string().contains("unknown database") => Vec::new(),
            described => described?,
        };
        if described.is_empty() {
            return Err(target.no_table());
        }
        let encoding: String =
            session.last_row("PRAGMA encoding".into()).await?.parse("encoding")?;
        let listed = session.rows(pragma("table_list")).await?;
        let is_view = listed.iter().any(|row| row.get("type") == Some("view"));
        for column in &target.columns {
            let is_it = |name: &str| name.eq_ignore_ascii_case(&column.name);
            let declared = match described.iter().find(|row| row.get("name").is_some_and(is_it)) {
                Some(row) => row.get("type").unwrap_or_default(),
                None if is_it("rowid") => "INTEGER",
                None => return Err(target.no_column(column)),
            };
            // A view also says `BLOB` of a column that has no type, or several.
            if !(is_view && declared == "BLOB") {
                check_type(column, declared)?;
            }
            // Hex is read as text in the file's encoding.
            if encoding != "UTF-8" && matches!(column.key, Kind::Text | Kind::Uuid) {
                let remedy = "convert the database to UTF-8, or write a `confirm` query";
                return Err(column.refuse(&format!("{declared} in {encoding}"), remedy));
            }
            // sqlx stores a `Uuid` as a blob even in a `TEXT` column, where no `String` equals it.
            let (name, table) = (&column.quoted, &target.table);
            let sql = format!(
                "SELECT typeof(t.{name}) AS held FROM {table} t WHERE t.{name} NOTNULL LIMIT 1"
            );
            let first = session.rows(sql).await?.pop();
            let holds_blobs = first.is_some_and(|row| row.get("held") == Some("blob"));
            if holds_blobs && matches!(column.key, Kind::Text | Kind::Integer) {
                return Err(
                    column.misfit(&format!("{declared} with blobs in it"), Some(Kind::Bytes))
                );
            }
        }
        Ok(Self)
    }

    async fn estimate_rows(session: &Session, target: &Target) -> Option<u64> {
        let (schema, name) = schema_and_table(target);
        let name = literal(&Value::Text(name.into()));
        let analyzed = format!(
            "SELECT max(CAST(stat AS INTEGER)) AS n FROM {schema}sqlite_stat1 \
             WHERE tbl = {name} COLLATE NOCASE"
        );
        // Counting would read the whole table. Row ids are mostly dense, and if they are far from
        // it, the file is too small for their range.
        let spanned = format!(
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

    async fn is_indexed(session: &Session, target: &Target) -> Option<bool> {
        let sql = format!("EXPLAIN QUERY PLAN {}", target.first_keys(None, 1));
        let plan = session.rows(sql).await.ok()?;
        Some(
            !plan
                .iter()
                .filter_map(|row| row.get("detail"))
                .any(|step| step.contains("TEMP B-TREE")),
        )
    }

    fn stored_forms(&self, target: &Target, column: usize, part: Value) -> Option<Vec<Value>> {
        Some(match (&part, target.columns[column].key) {
            (&Value::Integer(integer), _) if i64::try_from(integer).is_err() => Vec::new(),
            // sqlx writes a blob and most others write text, whatever the column's type.
            (_, Kind::Uuid) => part.uuid_as_text().into_iter().chain([part]).collect(),
            _ => vec![part],
        })
    }

    fn confirm_sql(&self, target: &Target, asked: &[Asked]) -> String {
        let rows = asked.iter().map(|key| {
            format!("({}, {})", key.position, join(key.values.iter().map(literal), ", "))
        });
        // The left side's collation is used. `+` leaves the key with no affinity, like a parameter.
        let equal = target.each(" AND ", |i, column| format!("{column} = +asked.column{}", i + 2));
        format!(
            "SELECT asked.column1 AS n FROM (VALUES {}) asked \
             WHERE (SELECT 1 FROM {} t WHERE {equal} LIMIT 1)",
            join(rows, ", "),
            target.table
        )
    }

    fn page_sql(&self, target: &Target, after: Option<&[Value]>, rows: usize) -> String {
        let mut condition = target.each(" AND ", |_, column| format!("typeof({column}) <> 'real'"));
        if let Some(after) = after {
            let last = join(after.iter().map(literal), ", ");
            condition += &format!(" AND ({}) > ({last})", target.column_list());
        }
        let cells = target.each(" || ',' || ", |i, _| {
            format!(
                "CASE typeof(k{i}) WHEN 'integer' THEN k{i} WHEN 'text' THEN 't' || hex(k{i}) \
                 ELSE 'x' || hex(k{i}) END"
            )
        });
        let keys = target.first_keys(Some(condition), rows);
        format!("SELECT count(*) AS n, group_concat({cells}) || ',' AS cells FROM ({keys})")
    }
}

/// The schema in quotes with its dot, if there is one, and the table without quotes.
fn schema_and_table(target: &Target) -> (String, &str) {
    match target.table_parts.as_slice() {
        [schema, table] => (format!("{}.", Catalog::SYNTAX.quote(schema)), table),
        parts => (String::new(), &parts[0]),
    }
}

/// Follows SQLite's rules for a column's affinity. Another type, or none, may hold any key.
fn check_type(column: &Column, declared: &str) -> Result<(), TableError> {
    let upper = declared.to_ascii_uppercase();
    let has = |words: &[&str]| words.iter().any(|word| upper.contains(word));
    let stored = if has(&["INT"]) {
        Some(Kind::Integer)
    } else if has(&["CHAR", "CLOB", "TEXT"]) {
        Some(Kind::Text)
    } else if has(&["BLOB"]) {
        Some(Kind::Bytes)
    } else if has(&["REAL", "FLOA", "DOUB"]) {
        None
    } else {
        return Ok(());
    };
    match (column.key, stored) {
        (Kind::Uuid, Some(Kind::Text | Kind::Bytes)) => Ok(()),
        (key, Some(stored)) if key == stored => Ok(()),
        _ => Err(column.misfit(declared, stored)),
    }
}

fn literal(value: &Value) -> String {
    match value {
        Value::Integer(_) => value.to_string(),
        // A cast has an affinity, which `VALUES` would apply to the blobs in its column.
        Value::Text(_) => format!("+CAST(x'{value}' AS TEXT)"),
        Value::Bytes(_) => format!("x'{value}'"),
    }
}
