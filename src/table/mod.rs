//! Keyspaces for SQL tables. [`Keyspace::for_table`](crate::Keyspace::for_table) writes the scan and
//! the confirm query.
//!
//! | Key | PostgreSQL | MySQL and MariaDB | SQLite |
//! |---|---|---|---|
//! | Any integer | `smallint`, `integer`, `bigint` | `TINYINT` to `BIGINT`, signed or not | `INTEGER` |
//! | `String` | `text`, `varchar`, `char`, `citext` | `CHAR`, `VARCHAR`, `TEXT`, or a binary type | `TEXT` |
//! | `Vec<u8>`, `Bytes`, `[u8; N]` | `bytea` | `BINARY`, `VARBINARY`, `BLOB` | `BLOB` |
//! | `Uuid` | `uuid`, `bytea`, or a text type | `UUID`, `BINARY(16)`, or a text type | `BLOB` or `TEXT` |
//!
//! A tuple of these takes one column for each part. A wrapper such as `UserId(i64)` counts as what
//! it wraps, once it is given to [`newtype_key!`](crate::newtype_key). A domain counts as its base
//! type. In a text column, a `Uuid` is looked for in lower and upper case, with and without hyphens.
//!
//! For many tables in one database, share [`Connections`] among them.

// `constructors` wires a `scan` and a `confirm` query to an `inspector`. They get their SQL from a
// `dialect`, and queue it in a `session`, whose `link` runs it through a `driver`. Each of these
// imports only from those after it. A database's own module is its dialect and its driver.
mod confirm;
mod connections;
mod constructors;
mod dialect;
mod driver;
mod error;
mod inspector;
mod key;
mod link;
#[cfg(feature = "mysql")]
mod mysql;
mod name;
mod pause;
#[cfg(feature = "postgres")]
mod postgres;
mod scan;
mod session;
#[cfg(feature = "sqlite")]
mod sqlite;
mod target;
mod trial;
mod value;

pub use self::connections::{Connect, Connections, Database};
pub use self::error::TableError;
#[doc(hidden)]
pub use self::key::Newtype;
pub use self::key::TableKey;
