//! The table and columns that the user named, and the SQL that all databases read alike.

use super::error::TableError;
use super::name::{Syntax, keyspace_name};
use super::value::Kind;

/// A table and its key's columns. Statements call the table `t`.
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
    #[cfg_attr(not(any(feature = "mysql", feature = "sqlite")), expect(dead_code))]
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
        let table_parts: Vec<String> = syntax.parse(table, 2)?;
        let mut names: Vec<String> = table_parts.clone();
        let mut parsed: Vec<Column> = Vec::new();
        for (column, &key) in columns.iter().zip(kinds) {
            let name: String = syntax.parse(column, 1)?.concat();
            names.push(name.clone());
            parsed.push(Column { quoted: syntax.quote(&name), name, key });
        }
        Ok(Self {
            table: join(table_parts.iter().map(|part| syntax.quote(part)), "."),
            keyspace_name: keyspace_name(&names),
            table_parts,
            columns: parsed,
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
        let keys: String = self.each(", ", |i, column| format!("{column} AS k{i}"));
        let mut wanted: String = self.has_no_null();
        if let Some(condition) = condition {
            wanted += &format!(" AND ({condition})");
        }
        let order: String = self.column_list();
        format!("SELECT {keys} FROM {} t WHERE {wanted} ORDER BY {order} LIMIT {rows}", self.table)
    }

    pub(super) fn has_no_null(&self) -> String {
        self.each(" AND ", |_, column| format!("{column} IS NOT NULL"))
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
    pub(super) fn wrong_type(&self, found: &str, stored: Option<Kind>) -> TableError {
        let remedy: &str = match stored {
            Some(Kind::Integer) => "use an integer key, such as `i64`",
            Some(Kind::Text) => "use `String` as the key",
            Some(Kind::Bytes) => "use `Vec<u8>` as the key, `[u8; 32]` for a hash, or `Uuid`",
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
