//! PostgreSQL.

use std::time::Duration;

use futures::TryFutureExt;
use futures::future::BoxFuture;
use sqlx::postgres::PgDatabaseError;
use sqlx::{PgConnection, Postgres};

use super::dialect::{Asked, CHANGED, Dialect, Driver};
use super::name::Syntax;
use super::session::{Row, STATEMENT_TIMEOUT, Session, fetch_as_text};
use super::target::{Column, Target, join};
use super::value::{Kind, Value};
use super::{Database, TableError};

impl Database for Postgres {}

impl Driver for Postgres {
    type Dialect = Catalog;

    const DEAD_AFTER: Duration = STATEMENT_TIMEOUT.saturating_add(Duration::from_secs(5));
    const STATEMENTS_PER_FETCH: u32 = 2;

    fn fetch(connection: &mut PgConnection, sql: String) -> BoxFuture<'_, sqlx::Result<Vec<Row>>> {
        // Statements that are sent together form a transaction, and these settings end with it. So
        // none reaches another client of a pooler. With `row_security` off, a query that a policy
        // would filter fails, even through a view. The planner is held to the index, since it
        // expects a key to be found early in a pass over the table, and most of ours are missing.
        let limit = STATEMENT_TIMEOUT.as_secs();
        let sql = format!(
            "SELECT set_config('row_security', 'off', true), \
             set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true), \
             CASE WHEN current_setting('statement_timeout')::interval NOT BETWEEN '1ms' AND '{limit}s' \
             THEN set_config('statement_timeout', '{limit}s', true) END; {sql}"
        );
        let without_settings = |rows: Vec<Row>| rows.into_iter().skip(1).collect();
        Box::pin(fetch_as_text::<Self>(connection, sql).map_ok(without_settings))
    }
}

pub struct Catalog {
    types: Vec<Type>,
    /// The database's, or `garbled` if the server takes a handler's UTF-8 for something else.
    encoding: String,
}

/// A column's type, or that beneath its domain.
struct Type {
    kind: Kind,
    oid: u32,
    /// With its schema and without a length, since a cast to `char(12)` would cut a key short.
    name: String,
}

impl Dialect for Catalog {
    const SYNTAX: Syntax = Syntax { quotes: &[('"', '"')], folds_case: true };

    async fn inspect(session: &Session, target: &Target) -> Result<Self, TableError> {
        let sql = "SELECT pg_is_in_recovery() AS replica, \
                   CASE WHEN pg_client_encoding() = 'UTF8' OR getdatabaseencoding() = 'SQL_ASCII' \
                   THEN getdatabaseencoding() ELSE 'garbled' END AS encoding";
        let server = session.last_row(sql.into()).await?;
        if server.get("replica") != Some("f") {
            return Err(TableError::Replica);
        }
        let mut types = Vec::new();
        for column in &target.columns {
            types.push(Type::of(session, target, column).await?);
        }
        Ok(Self { types, encoding: server.parse("encoding")? })
    }

    async fn estimate_rows(session: &Session, target: &Target) -> Option<u64> {
        // Unlike `reltuples`, this covers views, partitions and rows added since the last ANALYZE.
        let present = target.each(" AND ", |_, column| format!("{column} IS NOT NULL"));
        let sql = format!("EXPLAIN SELECT FROM {} t WHERE {present}", target.table);
        let plan = plan(session, sql).await?;
        plan.lines().next()?.rsplit_once(" rows=")?.1.split(' ').next()?.parse().ok()
    }

    async fn is_indexed(session: &Session, target: &Target) -> Option<bool> {
        let sql = format!("SET LOCAL enable_sort = off; EXPLAIN {}", target.first_keys(None, 1));
        Some(!plan(session, sql).await?.contains("Sort  (cost="))
    }

    fn stored_forms(&self, target: &Target, column: usize, part: Value) -> Option<Vec<Value>> {
        let is_text = self.types[column].kind == Kind::Text;
        let can_be_held = match &part {
            // Not the column's own range, which a migration may widen.
            Value::Integer(integer) => i64::try_from(*integer).is_ok(),
            Value::Text(text) => !text.contains(&0) && self.can_encode(text)?,
            Value::Bytes(_) if is_text && target.columns[column].key == Kind::Uuid => {
                return Some(part.uuid_as_text());
            }
            Value::Bytes(_) => true,
        };
        Some(can_be_held.then_some(part).into_iter().collect())
    }

    fn confirm_sql(&self, target: &Target, asked: &[Asked]) -> String {
        // As arrays, so that `pg_stat_statements` sees one statement whatever the batch's size.
        let positions = join(asked.iter().map(|key| key.position.to_string()), ",");
        let arrays = target.each(", ", |i, _| {
            let digits = asked.iter().map(|key| format!("\"{}\"", key.values[i]));
            format!("'{{{}}}'::text[]", join(digits, ","))
        });
        let names = target.each(", ", |i, _| format!("k{i}"));
        let equal = target.each(" AND ", |i, column| format!("{column} = asked.k{i}"));
        let values =
            target.each(", ", |i, _| format!("{} AS k{i}", self.read_digits(i, &format!("k{i}"))));
        let altered = target.each(" OR ", |i, _| {
            format!("{} <> {}", base_type(target, &target.columns[i]), self.types[i].oid)
        });
        format!(
            "SELECT n FROM (SELECT n, {values} FROM unnest('{{{positions}}}'::int[], {arrays}) \
             digits (n, {names})) asked WHERE EXISTS (SELECT FROM {} t WHERE {equal}) \
             UNION ALL SELECT {CHANGED} WHERE pg_is_in_recovery() OR {altered}",
            target.table
        )
    }

    fn page_sql(&self, target: &Target, after: Option<&[Value]>, rows: usize) -> String {
        let beyond = after.map(|after| {
            // A subquery's collation yields to the column's. It also hides the value from the
            // planner, which would otherwise sort the last pages if its statistics end before them.
            let last = target.each(", ", |i, _| {
                format!("(SELECT {})", self.read_digits(i, &format!("'{}'", after[i])))
            });
            format!("({}) > ({last})", target.column_list())
        });
        let cells = target.each(" || ',' || ", |i, _| match self.types[i].kind {
            Kind::Integer => format!("k{i}::text"),
            Kind::Text => {
                let (text, encoding) = (format!("k{i}::text"), self.hex_encoding());
                let hex = format!("'t' || encode(convert_to({text}, '{encoding}'), 'hex')");
                // Hex takes most of a page's time, so it is kept for text that needs it.
                let is_plain = match self.encoding.as_str() {
                    "UTF8" => format!("strpos({text} COLLATE \"C\", ',') = 0"),
                    _ => "false".into(),
                };
                format!("CASE WHEN {is_plain} THEN 's' || {text} ELSE {hex} END")
            }
            Kind::Bytes => format!("'x' || encode(k{i}, 'hex')"),
            Kind::Uuid => format!("'x' || encode(uuid_send(k{i}), 'hex')"),
        });
        let keys = target.first_keys(beyond, rows);
        format!("SELECT count(*) AS n, string_agg({cells}, ',') || ',' AS cells FROM ({keys}) page")
    }
}

impl Catalog {
    /// Turns text that holds a value's digits into something that compares as the column does.
    fn read_digits(&self, column: usize, digits: &str) -> String {
        let Type { kind, name, .. } = &self.types[column];
        match kind {
            Kind::Integer => format!("{digits}::int8"),
            Kind::Bytes => format!("decode({digits}, 'hex')"),
            Kind::Uuid => format!("{digits}::uuid"),
            // `convert_from` would pass on the "C" collation of its second argument.
            Kind::Text => format!(
                "convert_from(decode({digits}, 'hex'), '{}')::{name} COLLATE \"default\"",
                self.hex_encoding()
            ),
        }
    }

    /// The encoding of text that travels as hex. `SQL_ASCII` takes any bytes, so a row there may
    /// not be UTF-8, and must not fail the scan.
    fn hex_encoding(&self) -> &'static str {
        if self.encoding == "SQL_ASCII" { "SQL_ASCII" } else { "UTF8" }
    }

    /// Whether the database's encoding has all the characters of this UTF-8, if that is known here.
    /// The server cannot be asked, since it fails the whole statement if one is lacking.
    fn can_encode(&self, text: &[u8]) -> Option<bool> {
        match self.encoding.as_str() {
            "UTF8" | "SQL_ASCII" => Some(true),
            "LATIN1" => Some(str::from_utf8(text).ok()?.chars().all(|c| u8::try_from(c).is_ok())),
            _ => text.is_ascii().then_some(true),
        }
    }
}

impl Type {
    async fn of(session: &Session, target: &Target, column: &Column) -> Result<Self, TableError> {
        let sql = format!(
            "SELECT oid, typname, format('%s.%I', typnamespace::regnamespace, typname) AS name, \
             format_type(oid, NULL) AS shown, pg_type_is_visible(oid) AS visible \
             FROM pg_type WHERE oid = {}",
            base_type(target, column)
        );
        let row = session.last_row(sql).await.map_err(|error| explain(error, target, column))?;
        let found = row.get("shown").unwrap_or_default();
        // It would be sorted as `citext` but compared as `text`, which skips rows and the index.
        if row.get("typname") == Some("citext") && row.get("visible") != Some("t") {
            let remedy = "put that type's schema in the role's `search_path`, and grant it USAGE";
            return Err(column.refuse(found, remedy));
        }
        let stored = match row.get("typname") {
            Some("int2" | "int4" | "int8") => Some(Kind::Integer),
            Some("text" | "varchar" | "bpchar" | "citext") => Some(Kind::Text),
            Some("bytea") => Some(Kind::Bytes),
            Some("uuid") => Some(Kind::Uuid),
            _ => None,
        };
        let fits =
            |&kind: &Kind| kind == column.key || column.key == Kind::Uuid && kind != Kind::Integer;
        match stored.filter(fits) {
            Some(kind) => Ok(Self { kind, oid: row.parse("oid")?, name: row.parse("name")? }),
            None => Err(column.misfit(found, stored)),
        }
    }
}

/// The OID of a column's type. `COALESCE` takes a domain down to its base.
fn base_type(target: &Target, column: &Column) -> String {
    format!("pg_typeof(COALESCE({}, NULL))::oid", target.null_of(column))
}

async fn plan(session: &Session, explain: String) -> Option<String> {
    let rows = session.rows(explain).await.ok()?;
    Some(join(rows.iter().filter_map(|row| row.get("QUERY PLAN")).map(String::from), "\n"))
}

/// Names the remedy for an error from reading a column, if there is one.
fn explain(error: TableError, target: &Target, column: &Column) -> TableError {
    let TableError::Query(cause) = error else { return error };
    let refusal = cause.as_database_error().and_then(|e| e.try_downcast_ref::<PgDatabaseError>());
    let table = target.table.clone();
    match refusal.map(|refusal| (refusal.code(), refusal.routine())) {
        Some(("42P01" | "3F000", _)) => target.no_table(),
        Some(("42703", _)) => target.no_column(column),
        // The code is that of any missing privilege, and the message may be translated.
        Some(("42501", Some("check_enable_rls"))) => TableError::RowSecurity { table },
        Some(("42501", _)) => TableError::Denied { table, cause },
        _ => TableError::Query(cause),
    }
}
