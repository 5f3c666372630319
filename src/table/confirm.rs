//! The confirm query. The database answers with positions, so a key is returned as it was asked.

use std::sync::Arc;

use arc_swap::ArcSwapOption;

use super::dialect::{Asked, CHANGED, Dialect};
use super::session::Session;
use super::target::Target;
use super::value::Value;
use super::{TableError, TableKey};
use crate::confirm::query::Confirmation;
use crate::error::BoxError;

/// A batch of very long keys is split, to stay well under MySQL's `max_allowed_packet`.
const MAX_STATEMENT_BYTES: usize = 1 << 20;
/// At least the SQL around one value.
const BYTES_AROUND_VALUE: usize = 40;

pub(super) struct Confirm<D> {
    session: Session,
    target: Arc<Target>,
    /// `None` after a refusal, since the query alone does not notice every cause of one.
    dialect: ArcSwapOption<D>,
}

impl<D: Dialect> Confirm<D> {
    pub(super) fn new(session: Session, target: Arc<Target>, dialect: D) -> Self {
        Self { session, target, dialect: ArcSwapOption::from_pointee(dialect) }
    }

    pub(super) async fn existing<K: TableKey>(
        self: Arc<Self>,
        keys: Vec<K>,
    ) -> Result<Confirmation<K>, BoxError> {
        let answer = match self.dialect.load_full() {
            Some(dialect) => self.ask(&dialect, &keys).await.ok(),
            None => None,
        };
        let exists = match answer {
            Some(exists) => exists,
            None => self.ask(&*self.start_afresh().await?, &keys).await?,
        };
        let existing =
            keys.into_iter().zip(exists).filter_map(|(key, exists)| exists.then_some(key));
        Ok(Confirmation { existing: existing.collect(), unsure: Vec::new() })
    }

    /// Mends a dead connection, a failover or an altered column. For anything else, it gives the
    /// error that names the remedy.
    async fn start_afresh(&self) -> Result<Arc<D>, TableError> {
        self.session.disconnect().await;
        let inspected = D::inspect(&self.session, &self.target).await.map(Arc::new);
        if !matches!(inspected, Err(TableError::Connect(_) | TableError::Query(_))) {
            self.dialect.store(inspected.as_ref().ok().cloned());
        }
        inspected
    }

    async fn ask<K: TableKey>(&self, dialect: &D, keys: &[K]) -> Result<Vec<bool>, TableError> {
        let (mut exists, mut asked) = (vec![false; keys.len()], Vec::new());
        for (position, key) in keys.iter().enumerate() {
            match self.stored_forms(dialect, key.to_values()) {
                Some(forms) => {
                    asked.extend(forms.into_iter().map(|values| Asked { position, values }))
                }
                None => exists[position] = true,
            }
        }
        let mut rest = asked.as_slice();
        while !rest.is_empty() {
            let (part, after) = rest.split_at(fit_in_a_statement(rest));
            rest = after;
            for row in self.session.rows(dialect.confirm_sql(&self.target, part)).await? {
                let position: i64 = row.parse("n")?;
                if position == CHANGED {
                    let changed = "the server or a column changed during the query";
                    return Err(TableError::Query(sqlx::Error::Protocol(changed.into())));
                }
                let found = usize::try_from(position).ok().and_then(|at| exists.get_mut(at));
                *found.ok_or_else(TableError::unexpected_answer)? = true;
            }
        }
        Ok(exists)
    }

    /// Every combination of the forms of the key's parts.
    fn stored_forms(&self, dialect: &D, parts: Vec<Value>) -> Option<Vec<Vec<Value>>> {
        let mut keys = vec![Vec::new()];
        for (column, part) in parts.into_iter().enumerate() {
            let forms = dialect.stored_forms(&self.target, column, part)?;
            let longer = keys.iter().flat_map(|key: &Vec<Value>| {
                forms.iter().map(move |form| key.iter().chain([form]).cloned().collect())
            });
            keys = longer.collect();
        }
        Some(keys)
    }
}

/// How many of the first keys go into one statement: at least one.
fn fit_in_a_statement(asked: &[Asked]) -> usize {
    let mut bytes = 0;
    let fitting = asked.iter().take_while(|key| {
        bytes +=
            key.values.iter().map(|part| part.max_digits() + BYTES_AROUND_VALUE).sum::<usize>();
        bytes <= MAX_STATEMENT_BYTES
    });
    fitting.count().max(1)
}
