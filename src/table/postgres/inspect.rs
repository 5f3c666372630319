//! What PostgreSQL's catalog and planner say of a table.

use futures::FutureExt;
use futures::future::BoxFuture;
use sqlx::postgres::PgDatabaseError;

use super::statements::{ColumnType, PostgresStatements, SERVER_STATE, TextEncoding, base_type};
use crate::table::dialect::{Asked, Dialect, Inspection, LookupPlan, Plans, Statements};
use crate::table::driver::Row;
use crate::table::error::TableError;
use crate::table::name::Syntax;
use crate::table::session::Session;
use crate::table::target::{Column, Target};
use crate::table::value::Kind;

pub(super) struct PostgresDialect;

impl Dialect for PostgresDialect {
    fn syntax(&self) -> Syntax {
        Syntax { quotes: &[('"', '"')], folds_case: true }
    }

    /// The settings are a statement of their own.
    fn statements_per_call(&self) -> u32 {
        2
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
    // All in one statement, so that `state` is that of the server which was judged.
    let sql: String = format!(
        "SELECT {SERVER_STATE} AS state, pg_is_in_recovery() AS replica, \
         current_setting('transaction_read_only') AS read_only, \
         getdatabaseencoding() AS stored, pg_client_encoding() AS client"
    );
    let server: Row = session.last_row(sql).await?;
    if server.get("replica") != Some("f") {
        return Err(TableError::Replica);
    }
    let mut types: Vec<ColumnType> = Vec::new();
    for column in &target.columns {
        types.push(column_type(session, target, column).await?);
    }
    let relation: Row = session.last_row(relation_sql(target)).await?;
    let is_table: bool = relation.get("is_table") == Some("t");
    let mut statements: PostgresStatements = PostgresStatements {
        types,
        encoding: TextEncoding::of(&server.word("stored")?, &server.word("client")?),
        server_state: server.word("state")?,
        looks_up_each_key: true,
    };

    let samples: Vec<Asked> = Asked::samples(&statements, target);
    let confirm_sql: String = statements.confirm_sql(target, &samples);
    let lookup_plan: Vec<String> = plan(session, format!("EXPLAIN {confirm_sql}")).await?;
    let first_key: String = target.first_keys(None, 1);
    let order_plan: Vec<String> =
        plan(session, format!("SET LOCAL enable_sort = off; EXPLAIN {first_key}")).await?;

    let is_ordered: bool = !order_plan.iter().any(|step| step.contains("Sort  (cost="));
    // A key that no index is searched for is compared with every row, in a `Filter`.
    let filters_by_key: bool =
        lookup_plan.iter().any(|step| step.contains("Filter: ") && step.contains("asked.k0"));
    // A plan also searches an index that has the key as a later column, and then reads all of it.
    let uses_hash_index: bool = relation.get("has_hash_index") == Some("t");
    let reads_whole_index: bool = is_table && !is_ordered && !uses_hash_index;
    let lookup: LookupPlan = if lookup_plan.iter().any(|step| step.contains("Foreign Scan")) {
        LookupPlan::ForeignTable
    } else if filters_by_key || reads_whole_index {
        LookupPlan::FullScan
    } else {
        LookupPlan::Index
    };
    statements.looks_up_each_key = !is_table && !filters_by_key;
    Ok(Inspection {
        statements: Box::new(statements),
        plans: Plans { lookup, is_ordered },
        is_read_only: server.get("read_only") != Some("off"),
        materialized_view: relation.get("materialized_view").map(String::from),
    })
}

async fn estimate_rows(session: &Session, target: &Target) -> Option<u64> {
    // Unlike `reltuples`, this covers views, partitions and rows added since the last ANALYZE.
    let sql: String =
        format!("EXPLAIN SELECT FROM {} t WHERE {}", target.table, target.has_no_null());
    let steps: Vec<String> = plan(session, sql).await.ok()?;
    let (_, after_label) = steps.first()?.rsplit_once(" rows=")?;
    after_label.split(' ').next()?.parse().ok()
}

/// The lines of a plan. There are none if the server will not explain the statement.
async fn plan(session: &Session, explain: String) -> Result<Vec<String>, TableError> {
    let lines: Vec<Row> = session.rows_if_allowed(explain).await?;
    lines.iter().map(|line| line.parse("QUERY PLAN")).collect()
}

/// Says what kind of relation the target is. It follows views down to the relations that they read.
fn relation_sql(target: &Target) -> String {
    let name: String = target.table.replace('\\', "\\\\").replace('\'', "''");
    format!(
        "WITH RECURSIVE sources (id) AS (SELECT E'{name}'::regclass::oid UNION \
         SELECT refobjid FROM sources JOIN pg_rewrite ON ev_class = id AND ev_type = '1' \
         JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = pg_rewrite.oid \
         AND refclassid = 'pg_class'::regclass) \
         SELECT relkind IN ('r', 'p', 'm') AS is_table, \
         (SELECT id::regclass FROM sources JOIN pg_class source ON source.oid = id \
         WHERE source.relkind = 'm' LIMIT 1) AS materialized_view, \
         EXISTS (SELECT FROM pg_index JOIN pg_class i ON i.oid = indexrelid \
         JOIN pg_am ON pg_am.oid = i.relam WHERE indrelid = named.oid AND amname = 'hash') \
         AS has_hash_index FROM pg_class named WHERE oid = E'{name}'::regclass"
    )
}

async fn column_type(
    session: &Session,
    target: &Target,
    column: &Column,
) -> Result<ColumnType, TableError> {
    let sql: String = format!(
        "SELECT oid, typname, format('%s.%I', typnamespace::regnamespace, typname) AS name, \
         format_type(oid, NULL) AS shown, pg_type_is_visible(oid) AS visible \
         FROM pg_type WHERE oid = {}",
        base_type(target, column)
    );
    let row: Row =
        session.last_row(sql).await.map_err(|error| name_cause(error, target, column))?;
    let found: &str = row.get("shown").unwrap_or_default();
    // It would be sorted as `citext` but compared as `text`, which skips rows and the index.
    if row.get("typname") == Some("citext") && row.get("visible") != Some("t") {
        let remedy: &str = "put that type's schema in the role's `search_path`, and grant it USAGE";
        return Err(column.refuse(found, remedy));
    }
    let kind: Kind = match row.get("typname") {
        Some("int2" | "int4" | "int8") => Kind::Integer,
        Some("text" | "varchar" | "bpchar" | "citext") => Kind::Text,
        Some("bytea") => Kind::Bytes,
        Some("uuid") => Kind::Uuid,
        _ => return Err(column.wrong_type(found, None)),
    };
    let holds_uuids: bool = column.key == Kind::Uuid && kind != Kind::Integer;
    if kind != column.key && !holds_uuids {
        return Err(column.wrong_type(found, Some(kind)));
    }
    Ok(ColumnType { kind, oid: row.parse("oid")?, name: row.parse("name")? })
}

/// Turns an error from reading a column into one that names the remedy, if there is one.
fn name_cause(error: TableError, target: &Target, column: &Column) -> TableError {
    let TableError::Query(cause) = &error else { return error };
    let refusal: Option<&PgDatabaseError> =
        cause.as_database_error().and_then(|error| error.try_downcast_ref());
    let table: String = target.table.clone();
    match refusal.map(|refusal| (refusal.code(), refusal.routine())) {
        Some(("42P01" | "3F000", _)) => target.no_table(),
        Some(("42703", _)) => target.no_column(column),
        // The code is that of any missing privilege, and the message may be translated.
        Some(("42501", Some("check_enable_rls"))) => TableError::RowSecurity { table },
        Some(("42501", _)) => TableError::Denied { table, cause: cause.clone() },
        _ => error,
    }
}
