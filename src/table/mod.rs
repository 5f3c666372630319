//! Keyspaces for SQL tables. [`Keyspace::for_table`] writes the scan and the confirm query.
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

// A module imports only from those below it.
mod constructors;

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

mod scan;

mod trial;

mod confirm;

mod inspector;

mod connections;

mod dialect;

mod session;

mod link;

mod driver;
mod key;
mod target;

mod name;

mod error;
mod value;

pub use self::connections::{Connect, Connections, Database};
pub use self::error::TableError;
#[doc(hidden)]
pub use self::key::Newtype;
pub use self::key::TableKey;
