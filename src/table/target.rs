//! The table and columns that the user named, and the SQL that all databases read alike.

use super::TableError;
use super::name::{Syntax, keyspace_name};
use super::value::Kind;

/// Statements call the table `t`.
pub struct Target {
    /// In quotes, with its schema if it was given one.
    pub(super) table: String,
    /// The same, in parts and without quotes.
    #[cfg_attr(not(feature = "sqlite"), expect(dead_code))]
    pub(super) table_parts: Vec<String>,
    pub(super) columns: Vec<Column>,
    pub(super) keyspace_name: String,
}

pub(super) struct Column {
    pub(super) name: String,
    pub(super) quoted: String,
    /// What the key has in this place.
    pub(super) key: Kind,
}

impl Target {
    pub(super) fn new(
        syntax: Syntax,
        table: &str,
        columns: &[&str],
        kinds: &[Kind],
    ) -> Result<Self, TableError> {
        let table_parts = syntax.parse(table, 2)?;
        let column = |(name, &key): (&&str, _)| {
            let name = syntax.parse(name, 1)?.concat();
            Ok(Column { quoted: syntax.quote(&name), name, key })
        };
        let columns = columns.iter().zip(kinds).map(column).collect::<Result<Vec<_>, _>>()?;
        let names = table_parts.iter().chain(columns.iter().map(|column| &column.name));
        Ok(Self {
            table: join(table_parts.iter().map(|part| syntax.quote(part)), "."),
            keyspace_name: keyspace_name(&names.cloned().collect::<Vec<_>>()),
            table_parts,
            columns,
        })
    }

    pub(super) fn column_list(&self) -> String {
        self.each(", ", |_, column| column.into())
    }

    /// Joins what `sql` makes of each column's position and qualified name.
    pub(super) fn each(&self, separator: &str, sql: impl Fn(usize, &str) -> String) -> String {
        let columns = self.columns.iter().enumerate();
        join(columns.map(|(i, column)| sql(i, &format!("t.{}", column.quoted))), separator)
    }

    /// A NULL that has the column's type and collation. It reads no row.
    #[cfg(any(feature = "postgres", feature = "mysql"))]
    pub(super) fn null_of(&self, column: &Column) -> String {
        format!("(SELECT t.{} FROM {} t LIMIT 0)", column.quoted, self.table)
    }

    /// The first keys in order that meet `condition`, as columns `k0`, `k1` and so on.
    pub(super) fn first_keys(&self, condition: Option<String>, rows: usize) -> String {
        let keys = self.each(", ", |i, column| format!("{column} AS k{i}"));
        let present = self.each(" AND ", |_, column| format!("{column} IS NOT NULL"));
        let condition = condition.map(|sql| format!(" AND ({sql})")).unwrap_or_default();
        let (table, order) = (&self.table, self.column_list());
        format!(
            "SELECT {keys} FROM {table} t WHERE {present}{condition} ORDER BY {order} LIMIT {rows}"
        )
    }

    pub(super) fn no_table(&self) -> TableError {
        TableError::NoTable { table: self.table.clone() }
    }

    pub(super) fn no_column(&self, column: &Column) -> TableError {
        TableError::NoColumn { table: self.table.clone(), column: column.quoted.clone() }
    }
}

impl Column {
    /// The error for a column of type `found`, which holds values of the kind `stored`.
    pub(super) fn misfit(&self, found: &str, stored: Option<Kind>) -> TableError {
        let remedy = match stored {
            Some(Kind::Integer) => "use an integer key, such as `i64`",
            Some(Kind::Text) => "use `String` as the key",
            Some(Kind::Bytes) => "use `Vec<u8>` as the key, or `Uuid` for a UUID's 16 bytes",
            Some(Kind::Uuid) => "use `Uuid` as the key, with the `uuid` feature",
            None => "name a view that casts it to an integer or text, or write a `confirm` query",
        };
        self.refuse(found, remedy)
    }

    pub(super) fn refuse(&self, found: &str, remedy: &'static str) -> TableError {
        TableError::KeyType { column: self.quoted.clone(), found: found.into(), remedy }
    }
}

pub(super) fn join(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    parts.into_iter().collect::<Vec<_>>().join(separator)
}
