//! The confirm statement and the scan's pages, in SQLite's SQL.

use crate::table::dialect::{Asked, Statements, UNCHANGED};
use crate::table::target::{Target, join};
use crate::table::value::{Kind, Value};

/// A column can hold values of any type, so only a value says how it is written. No migration can
/// outdate these statements.
pub(super) struct SqliteStatements;

impl Statements for SqliteStatements {
    fn stored_forms(&self, target: &Target, column: usize, part: Value) -> Option<Vec<Value>> {
        if target.columns[column].key == Kind::Uuid {
            // sqlx writes a blob and most others write text, whatever the column's type.
            let mut forms: Vec<Value> = part.uuid_as_text();
            forms.push(part);
            return Some(forms);
        }
        match part {
            Value::Integer(integer) if i64::try_from(integer).is_err() => Some(Vec::new()),
            _ => Some(vec![part]),
        }
    }

    fn confirm_sql(&self, target: &Target, asked: &[Asked]) -> String {
        let rows = asked.iter().map(|key| {
            format!("({}, {})", key.position, join(key.values.iter().map(literal), ", "))
        });
        // The left side's collation is used. `+` leaves the key with no affinity, like a parameter.
        let equal: String =
            target.each(" AND ", |i, column| format!("{column} = +asked.column{}", i + 2));
        format!(
            "SELECT asked.column1 AS n FROM (VALUES {}) asked \
             WHERE (SELECT 1 FROM {} t WHERE {equal} LIMIT 1) UNION ALL SELECT {UNCHANGED}",
            join(rows, ", "),
            target.table
        )
    }

    fn page_sql(&self, target: &Target, after: Option<&[Value]>, rows: usize) -> String {
        let mut condition: String =
            target.each(" AND ", |_, column| format!("typeof({column}) <> 'real'"));
        if let Some(after) = after {
            let last: String = join(after.iter().map(literal), ", ");
            condition += &format!(" AND ({}) > ({last})", target.column_list());
        }
        let cells: String = target.each(" || ',' || ", |i, _| {
            format!(
                "CASE typeof(k{i}) WHEN 'integer' THEN k{i} WHEN 'text' THEN 't' || hex(k{i}) \
                 ELSE 'x' || hex(k{i}) END"
            )
        });
        let keys: String = target.first_keys(Some(condition), rows);
        format!("SELECT count(*) AS n, group_concat({cells}) || ',' AS cells FROM ({keys})")
    }
}

pub(super) fn literal(value: &Value) -> String {
    match value {
        Value::Integer(_) => value.to_string(),
        // A cast has an affinity, which `VALUES` would apply to the blobs in its column.
        Value::Text(_) => format!("+CAST(x'{value}' AS TEXT)"),
        Value::Bytes(_) => format!("x'{value}'"),
    }
}
