//! The SQL that differs between the databases.

use futures::future::BoxFuture;

use super::error::TableError;
use super::name::Syntax;
use super::session::Session;
use super::target::Target;
use super::value::{Kind, Value};

/// The last row of a confirm statement, if the server and the columns are as they were when inspected.
/// An answer without it proves nothing, since it may have been cut short.
pub(super) const UNCHANGED: i64 = -1;
/// The last row otherwise.
pub(super) const CHANGED: i64 = -2;

/// What can be asked of a database about any table.
pub trait Dialect: Send + Sync {
    fn syntax(&self) -> Syntax;

    /// How many statements the server runs when a session is given one.
    fn statements_per_call(&self) -> u32 {
        1
    }

    /// Reads the catalog, and refuses a server, role or column that could give wrong answers.
    fn inspect<'a>(
        &self,
        session: &'a Session,
        target: &'a Target,
    ) -> BoxFuture<'a, Result<Inspection, TableError>>;

    fn estimate_rows<'a>(
        &self,
        session: &'a Session,
        target: &'a Target,
    ) -> BoxFuture<'a, Option<u64>>;
}

/// What a database says of one table.
pub struct Inspection {
    pub(super) statements: Box<dyn Statements>,
    pub(super) plans: Plans,
    /// Whether the connection could not write, though the server is no replica.
    pub(super) is_read_only: bool,
    /// A materialized view that the rows come from.
    pub(super) materialized_view: Option<String>,
}

/// How the server would run the statements. A role may be allowed to read a view but not to explain
/// it, and then both plans are taken to be quick.
#[derive(Clone, Copy)]
pub struct Plans {
    pub(super) lookup: LookupPlan,
    /// Whether an index gives the keys in order. If not, each page of a scan sorts all that remain.
    pub(super) is_ordered: bool,
}

/// How the confirm statement finds a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LookupPlan {
    Index,
    FullScan,
    /// It asks another server, or reads a file.
    #[cfg(feature = "postgres")]
    ForeignTable,
}

/// The statements for one table, as it was when inspected.
pub trait Statements: Send + Sync {
    /// The forms in which the column at this position may hold a part of a key. There are none if
    /// it cannot hold it. `None` means that asking could fail the statement or mislead.
    fn stored_forms(&self, target: &Target, column: usize, part: Value) -> Option<Vec<Value>>;

    /// Whether a key may have no stored form only because this database lacks one of its characters.
    fn encoding_rules_out_keys(&self) -> bool {
        false
    }

    /// A statement with a column `n`. It has a row with the position of each key that is found, and
    /// one with [`UNCHANGED`] or [`CHANGED`].
    fn confirm_sql(&self, target: &Target, asked: &[Asked]) -> String;

    /// A statement whose last row describes the first `rows` keys beyond `after`. Its `n` is their
    /// number. Its `cells` has all their parts, as [`Value::parse`] reads them, each then a comma.
    fn page_sql(&self, target: &Target, after: Option<&[Value]>, rows: usize) -> String;
}

/// One form of a key, with that key's position in the batch.
pub struct Asked {
    pub(super) position: usize,
    pub(super) values: Vec<Value>,
}

impl Asked {
    /// Every combination of the forms of a key's parts, or `None` if the key cannot be asked about.
    pub(super) fn forms_of(
        statements: &dyn Statements,
        target: &Target,
        position: usize,
        parts: Vec<Value>,
    ) -> Option<Vec<Self>> {
        let mut keys: Vec<Vec<Value>> = vec![Vec::new()];
        for (column, part) in parts.into_iter().enumerate() {
            let forms: Vec<Value> = statements.stored_forms(target, column, part)?;
            let mut longer: Vec<Vec<Value>> = Vec::new();
            for key in &keys {
                for form in &forms {
                    longer.push(key.iter().chain([form]).cloned().collect());
                }
            }
            keys = longer;
        }
        Some(keys.into_iter().map(|values| Self { position, values }).collect())
    }

    /// Two made-up keys that any column can hold, to explain or to try the confirm statement with.
    pub(super) fn samples(statements: &dyn Statements, target: &Target) -> Vec<Self> {
        let mut asked: Vec<Self> = Vec::new();
        for (position, digit) in [b'1', b'2'].into_iter().enumerate() {
            let parts = target.columns.iter().map(|column| match column.key {
                Kind::Integer => Value::Integer(digit.into()),
                Kind::Text => Value::Text(vec![digit]),
                Kind::Bytes | Kind::Uuid => Value::Bytes(vec![digit; 16]),
            });
            let forms = Self::forms_of(statements, target, position, parts.collect());
            asked.extend(forms.unwrap_or_default());
        }
        asked
    }
}
