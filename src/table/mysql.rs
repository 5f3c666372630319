//! MySQL and MariaDB.

use std::time::Duration;

use futures::future::BoxFuture;
use sqlx::mysql::MySqlDatabaseError;
use sqlx::{MySql, MySqlConnection};

use super::dialect::{Asked, CHANGED, Dialect, Driver};
use super::name::Syntax;
use super::session::{Row, STATEMENT_TIMEOUT, Session, fetch_as_text};
use super::target::{Column, Target, join};
use super::value::{Kind, Value};
use super::{Database, TableError};

/// Aurora's readers set only the second. Some releases show these as numbers, and some as words.
const IS_READ_ONLY: &str = "(CONCAT(@@global.read_only) NOT IN ('0', 'OFF') \
                            OR CONCAT(@@global.innodb_read_only) NOT IN ('0', 'OFF'))";

impl Database for MySql {}

impl Driver for MySql {
    type Dialect = Catalog;

    const DEAD_AFTER: Duration = STATEMENT_TIMEOUT.saturating_add(Duration::from_secs(5));

    fn set_up() -> Option<String> {
        // Without `autocommit`, every call would read the snapshot of the first. Only MariaDB runs
        // the first comment, and only MySQL the second.
        let (seconds, millis) = (STATEMENT_TIMEOUT.as_secs(), STATEMENT_TIMEOUT.as_millis());
        Some(format!(
            "SET autocommit = 1, sql_select_limit = {}, group_concat_max_len = {} \
             /*M! , max_statement_time = \
             IF(@@max_statement_time > 0, LEAST(@@max_statement_time, {seconds}), {seconds}) */ \
             /*!50708 , max_execution_time = CAST( \
             IF(@@max_execution_time > 0, LEAST(@@max_execution_time, {millis}), {millis}) \
             AS UNSIGNED) */",
            u64::MAX,
            1 << 30,
        ))
    }

    fn fetch(
        connection: &mut MySqlConnection,
        sql: String,
    ) -> BoxFuture<'_, sqlx::Result<Vec<Row>>> {
        fetch_as_text::<Self>(connection, sql)
    }
}

pub struct Catalog {
    types: Vec<Type>,
    /// If not, the server takes a handler's UTF-8 for other characters than ours.
    speaks_utf8: bool,
}

struct Type {
    kind: Kind,
    /// These two are letters, digits and `_`.
    charset: String,
    collation: String,
}

impl Dialect for Catalog {
    const SYNTAX: Syntax = Syntax { quotes: &[('`', '`'), ('"', '"')], folds_case: false };

    async fn inspect(session: &Session, target: &Target) -> Result<Self, TableError> {
        let sql = format!(
            "SELECT {IS_READ_ONLY} AS replica, @@character_set_client LIKE 'utf8%' \
             AND @@character_set_connection = @@character_set_client AS speaks_utf8"
        );
        let server = session.last_row(sql).await?;
        if server.get("replica") != Some("0") || is_replicating(session).await {
            return Err(TableError::Replica);
        }
        let mut types = Vec::new();
        for column in &target.columns {
            types.push(Type::of(session, target, column).await?);
        }
        Ok(Self { types, speaks_utf8: server.get("speaks_utf8") == Some("1") })
    }

    async fn estimate_rows(session: &Session, target: &Target) -> Option<u64> {
        // Unlike `information_schema`, this covers views, and is not cached for a day.
        let (columns, table) = (target.column_list(), &target.table);
        let sql = format!("EXPLAIN FORMAT=TRADITIONAL SELECT {columns} FROM {table} t");
        session.rows(sql).await.ok()?.first()?.parse("rows").ok()
    }

    async fn is_indexed(session: &Session, target: &Target) -> Option<bool> {
        let sql = format!("EXPLAIN FORMAT=TRADITIONAL {}", target.first_keys(None, 1));
        let plan = session.rows(sql).await.ok()?;
        Some(
            !plan.iter().filter_map(|row| row.get("Extra")).any(|extra| extra.contains("filesort")),
        )
    }

    fn stored_forms(&self, target: &Target, column: usize, part: Value) -> Option<Vec<Value>> {
        Some(match (&part, target.columns[column].key, self.types[column].kind) {
            // Not the column's own range, which a migration may widen.
            (&Value::Integer(n), ..) if i64::try_from(n).is_err() && u64::try_from(n).is_err() => {
                Vec::new()
            }
            (Value::Text(text), ..) if !self.speaks_utf8 && !text.is_ascii() => return None,
            (_, Kind::Uuid, Kind::Text) => part.uuid_as_text(),
            _ => vec![part],
        })
    }

    fn confirm_sql(&self, target: &Target, asked: &[Asked]) -> String {
        // Text stays binary until it is compared. MariaDB caches a subquery's answer by the outer
        // row's values, and would take `a` for `A` if they had a collation.
        let rows = asked.iter().map(|key| {
            let values = key.values.iter().enumerate();
            let values = values.map(|(i, value)| format!("{} k{i}", literal(value)));
            format!("SELECT {} n, {}", key.position, join(values, ", "))
        });
        let rows = join(rows, " UNION ALL ");
        let equal = target.each(" AND ", |i, column| {
            format!("{column} = {}", self.types[i].convert(&format!("asked.k{i}")))
        });
        let altered = target.each(" OR ", |i, _| {
            let column = target.null_of(&target.columns[i]);
            format!("COLLATION({column}) <> '{}'", self.types[i].collation)
        });
        // `EXISTS` could be turned into a join that reads the whole table.
        format!(
            "SELECT n FROM ({rows}) asked WHERE (SELECT 1 FROM {} t WHERE {equal} LIMIT 1) \
             UNION ALL SELECT {CHANGED} FROM DUAL WHERE {IS_READ_ONLY} OR {altered}",
            target.table
        )
    }

    fn page_sql(&self, target: &Target, after: Option<&[Value]>, rows: usize) -> String {
        // `(a, b) > (1, 2)` would read the index from its start.
        let beyond = after.map(|after| {
            let columns = target.columns.iter().zip(&self.types).zip(after).rev();
            columns.fold("FALSE".into(), |rest: String, ((column, of_type), value)| {
                let (column, value) = (&column.quoted, of_type.convert(&literal(value)));
                format!("t.{column} > {value} OR t.{column} = {value} AND ({rest})")
            })
        });
        let cells = target.each(", ',', ", |i, _| match self.types[i].kind {
            Kind::Integer => format!("k{i}"),
            // The server would convert each key even so.
            Kind::Text if self.types[i].charset.starts_with("utf8") => format!("'t', HEX(k{i})"),
            Kind::Text => format!("'t', HEX(CONVERT(k{i} USING utf8mb4))"),
            Kind::Bytes | Kind::Uuid => format!("'x', HEX(k{i})"),
        });
        let keys = target.first_keys(beyond, rows);
        format!(
            "SELECT COUNT(*) AS n, GROUP_CONCAT({cells}, ',' SEPARATOR '') AS cells \
             FROM ({keys}) page"
        )
    }
}

impl Type {
    async fn of(session: &Session, target: &Target, column: &Column) -> Result<Self, TableError> {
        let null = target.null_of(column);
        let sql = format!("SELECT CHARSET({null}) AS charset, COLLATION({null}) AS collated");
        let row = session.last_row(sql).await.map_err(|error| explain(error, target, column))?;
        let word = |name| {
            let is_word = |text: &&str| text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            row.get(name)
                .filter(is_word)
                .map(String::from)
                .ok_or_else(TableError::unexpected_answer)
        };

        let columns = session.rows(format!("SHOW COLUMNS FROM {}", target.table)).await?;
        let name = Some(column.name.to_lowercase());
        let described = columns.iter().find(|row| row.get("Field").map(str::to_lowercase) == name);
        let found = described.and_then(|row| row.get("Type")).ok_or(target.no_column(column))?;
        let stored = match found.split(['(', ' ']).next().unwrap_or_default() {
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => Some(Kind::Integer),
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => {
                Some(Kind::Text)
            }
            "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => {
                Some(Kind::Bytes)
            }
            "uuid" => Some(Kind::Uuid),
            _ => None,
        };
        let fits = |&kind: &Kind| match (column.key, kind) {
            (Kind::Text, Kind::Bytes) | (Kind::Uuid, Kind::Text) => true,
            // A longer column may hold the UUID as text, or padded.
            (Kind::Uuid, Kind::Bytes) => found.ends_with("binary(16)"),
            (key, kind) => key == kind,
        };
        let kind = stored.filter(fits).ok_or_else(|| column.misfit(found, stored))?;
        Ok(Self { kind, charset: word("charset")?, collation: word("collated")? })
    }

    /// Turns a [`literal`] into something that compares as the column does. A character that the
    /// column cannot hold becomes `?`, where a plain comparison would fail the statement.
    fn convert(&self, value: &str) -> String {
        let Self { kind, charset, collation } = self;
        match kind {
            Kind::Integer | Kind::Bytes => value.into(),
            Kind::Uuid => format!("CAST({value} AS UUID)"),
            Kind::Text => {
                format!(
                    "CONVERT(CONVERT({value} USING utf8mb4) USING {charset}) COLLATE {collation}"
                )
            }
        }
    }
}

fn literal(value: &Value) -> String {
    match value {
        Value::Integer(_) => value.to_string(),
        Value::Text(_) | Value::Bytes(_) => format!("_binary x'{value}'"),
    }
}

/// Finds a replica that was left writable, if the role is allowed to ask.
async fn is_replicating(session: &Session) -> bool {
    let sources = session.rows("SHOW REPLICA STATUS".into()).await.unwrap_or_default();
    let names = ["Replica_SQL_Running", "Slave_SQL_Running"];
    sources.iter().any(|source| names.iter().any(|name| source.get(name) == Some("Yes")))
}

/// Names the remedy for an error from reading a column, if there is one.
fn explain(error: TableError, target: &Target, column: &Column) -> TableError {
    let TableError::Query(cause) = error else { return error };
    let refusal =
        cause.as_database_error().and_then(|e| e.try_downcast_ref::<MySqlDatabaseError>());
    match refusal.map(MySqlDatabaseError::number) {
        // No database is selected; no such database; no such table.
        Some(1046 | 1049 | 1146) => target.no_table(),
        Some(1054) => target.no_column(column),
        // No access to the database, the table or the column.
        Some(1044 | 1142 | 1143) => TableError::Denied { table: target.table.clone(), cause },
        _ => TableError::Query(cause),
    }
}
