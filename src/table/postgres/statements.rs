//! The confirm statement and the scan's pages, in PostgreSQL's SQL.

use crate::table::dialect::{Asked, CHANGED, Statements, UNCHANGED};
use crate::table::target::{Column, Target, join};
use crate::table::value::{Kind, Value};

/// One word for all that inspection asks of the server, so that each call can see if it has changed.
pub(super) const SERVER_STATE: &str = "concat_ws('_', pg_is_in_recovery(), \
     current_setting('transaction_read_only'), getdatabaseencoding(), pg_client_encoding())";

pub(super) struct PostgresStatements {
    pub(super) types: Vec<ColumnType>,
    pub(super) encoding: TextEncoding,
    /// The value of [`SERVER_STATE`] at the inspection.
    pub(super) server_state: String,
    /// Whether the confirm statement has a subquery for each key, in place of one join. Only a
    /// subquery takes a key to the indexes beneath a `UNION`. With no index, a join is far quicker.
    pub(super) looks_up_each_key: bool,
}

/// A column's type, or that beneath its domain.
pub(super) struct ColumnType {
    pub(super) kind: Kind,
    pub(super) oid: u32,
    /// With its schema and without a length, since a cast to `char(12)` would cut a key short.
    pub(super) name: String,
}

/// Which text keys can be asked about. The server fails the whole statement if one has a character
/// that its encoding lacks, so that must be known here.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TextEncoding {
    Utf8,
    Latin1,
    /// `SQL_ASCII`, which stores any bytes as they come.
    Unchecked,
    /// Only ASCII is certain to be stored, and to mean to the server what it means to a handler.
    Other,
}

impl TextEncoding {
    /// From the names of the database's encoding and the connection's.
    pub(super) fn of(stored: &str, client: &str) -> Self {
        match (stored, client) {
            ("SQL_ASCII", _) => Self::Unchecked,
            ("UTF8", "UTF8") => Self::Utf8,
            ("LATIN1", "UTF8") => Self::Latin1,
            _ => Self::Other,
        }
    }

    /// Whether the database can store this UTF-8, if that is known.
    fn can_store(self, text: &[u8]) -> Option<bool> {
        if text.contains(&0) {
            return Some(false);
        }
        match self {
            Self::Utf8 | Self::Unchecked => Some(true),
            Self::Latin1 => Some(str::from_utf8(text).ok()?.chars().all(|c| c <= '\u{ff}')),
            Self::Other => text.is_ascii().then_some(true),
        }
    }

    /// The encoding of text that travels as hex. An unchecked row may not be UTF-8, and must not fail
    /// the scan.
    fn of_hex(self) -> &'static str {
        if self == Self::Unchecked { "SQL_ASCII" } else { "UTF8" }
    }
}

impl Statements for PostgresStatements {
    fn stored_forms(&self, target: &Target, column: usize, part: Value) -> Option<Vec<Value>> {
        if target.columns[column].key == Kind::Uuid && self.types[column].kind == Kind::Text {
            return Some(part.uuid_as_text());
        }
        let can_be_stored: bool = match &part {
            // Not the column's own range, which a migration may widen.
            Value::Integer(integer) => i64::try_from(*integer).is_ok(),
            Value::Text(text) => self.encoding.can_store(text)?,
            Value::Bytes(_) => true,
        };
        Some(if can_be_stored { vec![part] } else { Vec::new() })
    }

    fn encoding_rules_out_keys(&self) -> bool {
        self.encoding == TextEncoding::Latin1
    }

    fn confirm_sql(&self, target: &Target, asked: &[Asked]) -> String {
        // As arrays, so that `pg_stat_statements` sees one statement whatever the batch's size.
        let positions: String = join(asked.iter().map(|key| key.position.to_string()), ",");
        let arrays: String = target.each(", ", |i, _| {
            let digits = asked.iter().map(|key| format!("\"{}\"", key.values[i]));
            format!("'{{{}}}'::text[]", join(digits, ","))
        });
        let names: String = target.each(", ", |i, _| format!("k{i}"));
        let values: String =
            target.each(", ", |i, _| format!("{} AS k{i}", self.read_digits(i, &format!("k{i}"))));
        let equal: String = target.each(" AND ", |i, column| format!("{column} = asked.k{i}"));
        let altered: String = target.each(" OR ", |i, _| {
            format!("{} <> {}", base_type(target, &target.columns[i]), self.types[i].oid)
        });
        // The planner does not merge a subquery that has an `OFFSET` into the query around it.
        let fence: &str = if self.looks_up_each_key { " OFFSET 0" } else { "" };
        format!(
            "SELECT n FROM (SELECT n, {values} FROM unnest('{{{positions}}}'::int[], {arrays}) \
             digits (n, {names}){fence}) asked \
             WHERE EXISTS (SELECT FROM {table} t WHERE {equal}{fence}) \
             UNION ALL SELECT CASE WHEN {SERVER_STATE} <> '{state}' OR {altered} \
             THEN {CHANGED} ELSE {UNCHANGED} END",
            table = target.table,
            state = self.server_state,
        )
    }

    fn page_sql(&self, target: &Target, after: Option<&[Value]>, rows: usize) -> String {
        let beyond: Option<String> = after.map(|after| {
            // A subquery's collation yields to the column's. It also hides the value from the
            // planner, which would otherwise sort the last pages if its statistics end before them.
            let last: String = target.each(", ", |i, _| {
                format!("(SELECT {})", self.read_digits(i, &format!("'{}'", after[i])))
            });
            format!("({}) > ({last})", target.column_list())
        });
        let cells: String = target.each(" || ',' || ", |i, _| self.cell(i));
        let keys: String = target.first_keys(beyond, rows);
        format!("SELECT count(*) AS n, string_agg({cells}, ',') || ',' AS cells FROM ({keys}) page")
    }
}

impl PostgresStatements {
    /// Turns text that holds a value's digits into something that compares as the column does.
    fn read_digits(&self, column: usize, digits: &str) -> String {
        let ColumnType { kind, name, .. } = &self.types[column];
        match kind {
            Kind::Integer => format!("{digits}::int8"),
            Kind::Bytes => format!("decode({digits}, 'hex')"),
            Kind::Uuid => format!("{digits}::uuid"),
            // `convert_from` would pass on the "C" collation of its second argument.
            Kind::Text => format!(
                "convert_from(decode({digits}, 'hex'), '{}')::{name} COLLATE \"default\"",
                self.encoding.of_hex()
            ),
        }
    }

    /// Writes a page's column as [`Value::parse`] reads it.
    fn cell(&self, column: usize) -> String {
        match self.types[column].kind {
            Kind::Integer => format!("k{column}::text"),
            Kind::Bytes => format!("'x' || encode(k{column}, 'hex')"),
            Kind::Uuid => format!("'x' || encode(uuid_send(k{column}), 'hex')"),
            Kind::Text => {
                let text: String = format!("k{column}::text");
                let encoding: &str = self.encoding.of_hex();
                let hex: String = format!("'t' || encode(convert_to({text}, '{encoding}'), 'hex')");
                if self.encoding != TextEncoding::Utf8 {
                    return hex;
                }
                // Hex takes most of a page's time, so it is kept for text that needs it.
                let has_no_comma: String = format!("strpos({text} COLLATE \"C\", ',') = 0");
                format!("CASE WHEN {has_no_comma} THEN 's' || {text} ELSE {hex} END")
            }
        }
    }
}

/// The OID of a column's type. `COALESCE` takes a domain down to its base.
pub(super) fn base_type(target: &Target, column: &Column) -> String {
    format!("pg_typeof(COALESCE({}, NULL))::oid", target.null_of(column))
}
