//! The confirm statement and the scan's pages, in the SQL of MySQL and MariaDB.

use crate::table::dialect::{Asked, CHANGED, Statements, UNCHANGED};
use crate::table::target::{Target, join};
use crate::table::value::{Kind, Value};

/// Aurora's readers set only the second. Some releases show these as numbers, and some as words.
pub(super) const IS_READ_ONLY: &str = "(CONCAT(@@global.read_only) NOT IN ('0', 'OFF') \
     OR CONCAT(@@global.innodb_read_only) NOT IN ('0', 'OFF'))";
/// If not, the server reads a handler's UTF-8 as other characters.
pub(super) const SPEAKS_UTF8: &str = "(@@character_set_client LIKE 'utf8%' \
     AND @@character_set_connection = @@character_set_client)";

pub(super) struct MySqlStatements {
    pub(super) types: Vec<ColumnType>,
    /// The value of [`SPEAKS_UTF8`] at the inspection.
    pub(super) speaks_utf8: bool,
    pub(super) may_be_view: bool,
}

pub(super) struct ColumnType {
    pub(super) kind: Kind,
    /// These two are letters, digits and `_`.
    pub(super) charset: String,
    pub(super) collation: String,
}

impl Statements for MySqlStatements {
    fn stored_forms(&self, target: &Target, column: usize, part: Value) -> Option<Vec<Value>> {
        if target.columns[column].key == Kind::Uuid && self.types[column].kind == Kind::Text {
            return Some(part.uuid_as_text());
        }
        match &part {
            // Not the column's own range, which a migration may widen.
            &Value::Integer(n) if i64::try_from(n).is_err() && u64::try_from(n).is_err() => {
                Some(Vec::new())
            }
            Value::Text(text) if !self.speaks_utf8 && !text.is_ascii() => None,
            _ => Some(vec![part]),
        }
    }

    fn confirm_sql(&self, target: &Target, asked: &[Asked]) -> String {
        let altered: String = target.each(" OR ", |i, _| {
            let column: String = target.null_of(&target.columns[i]);
            format!("COLLATION({column}) <> '{}'", self.types[i].collation)
        });
        format!(
            "{} UNION ALL SELECT IF({IS_READ_ONLY} OR {SPEAKS_UTF8} <> {} OR {altered}, \
             {CHANGED}, {UNCHANGED})",
            self.lookup_sql(target, asked),
            self.speaks_utf8,
        )
    }

    fn page_sql(&self, target: &Target, after: Option<&[Value]>, rows: usize) -> String {
        let beyond: Option<String> = after.map(|after| self.beyond(target, after));
        let cells: String = target.each(", ',', ", |i, _| match self.types[i].kind {
            Kind::Integer => format!("k{i}"),
            // `CONVERT` takes time even where it changes nothing.
            Kind::Text if self.types[i].charset.starts_with("utf8") => format!("'t', HEX(k{i})"),
            Kind::Text => format!("'t', HEX(CONVERT(k{i} USING utf8mb4))"),
            Kind::Bytes | Kind::Uuid => format!("'x', HEX(k{i})"),
        });
        let keys: String = target.first_keys(beyond, rows);
        format!(
            "SELECT COUNT(*) AS n, GROUP_CONCAT({cells}, ',' SEPARATOR '') AS cells \
             FROM ({keys}) page"
        )
    }
}

impl MySqlStatements {
    /// The part of the confirm statement that finds the keys.
    pub(super) fn lookup_sql(&self, target: &Target, asked: &[Asked]) -> String {
        // Text stays binary until it is compared. MariaDB caches a subquery's answer by the outer
        // row's values, and would take `a` for `A` if they had a collation.
        let rows = asked.iter().map(|key| {
            let values: String =
                target.each(", ", |i, _| format!("{} k{i}", literal(&key.values[i])));
            format!("SELECT {} n, {values}", key.position)
        });
        let rows: String = join(rows, " UNION ALL ");
        let mut wanted: String = target.each(" AND ", |i, column| {
            format!("{column} = {}", self.types[i].convert(&format!("asked.k{i}")))
        });
        // The server copies a view that has a `UNION`, and only constants narrow what it copies.
        if self.may_be_view {
            wanted += &target.each("", |i, column| {
                let values =
                    asked.iter().map(|key| self.types[i].convert(&literal(&key.values[i])));
                format!(" AND {column} IN ({})", join(values, ", "))
            });
        }
        // `EXISTS` could be turned into a join that reads the whole table.
        format!(
            "SELECT n FROM ({rows}) asked WHERE (SELECT 1 FROM {} t WHERE {wanted} LIMIT 1)",
            target.table
        )
    }

    /// The condition for keys beyond `after`. `(a, b) > (1, 2)` would read the index from its start.
    fn beyond(&self, target: &Target, after: &[Value]) -> String {
        let mut condition: String = "FALSE".into();
        for (i, column) in target.columns.iter().enumerate().rev() {
            let name: &str = &column.quoted;
            let value: String = self.types[i].convert(&literal(&after[i]));
            condition = format!("t.{name} > {value} OR t.{name} = {value} AND ({condition})");
        }
        condition
    }
}

impl ColumnType {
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
