//! The confirm query. The database answers with positions, so a key is returned as it was asked.

use std::sync::Arc;
use std::time::Duration;

use super::dialect::{Asked, CHANGED, Inspection, Statements, UNCHANGED};
use super::driver::Row;
use super::error::TableError;
use super::inspector::Inspector;
use super::key::TableKey;
use super::pause::Pause;
use super::session::Session;
use super::target::Target;
use crate::confirm::query::Confirmation;
use crate::error::BoxError;

/// A batch of very long keys is split, to stay well under MySQL's `max_allowed_packet`.
const MAX_STATEMENT_BYTES: usize = 1 << 20;
/// At least the SQL around one value.
const BYTES_AROUND_VALUE: usize = 40;
/// How long calls fail with no statement after a refusal, so that a flood does not inspect a table
/// again for each call.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(500);

pub(super) struct Confirm {
    inspector: Arc<Inspector>,
    pause: Pause,
}

#[derive(Clone, Copy)]
enum Presence {
    Exists,
    Missing,
    Unsure,
}

impl Confirm {
    pub(super) fn new(inspector: Arc<Inspector>) -> Self {
        Self { inspector, pause: Pause::default() }
    }

    pub(super) async fn call<K: TableKey>(
        self: Arc<Self>,
        keys: Vec<K>,
    ) -> Result<Confirmation<K>, BoxError> {
        self.pause.check()?;
        let asked: Result<Vec<Presence>, TableError> = self.inspect_and_ask(&keys).await;
        if let Err(error) = &asked
            && !error.is_outage()
        {
            self.pause.begin(error, PAUSE_AFTER_REFUSAL);
        }
        let presences: Vec<Presence> = asked?;
        let mut answer: Confirmation<K> = Confirmation { existing: Vec::new(), unsure: Vec::new() };
        for (key, presence) in keys.into_iter().zip(presences) {
            match presence {
                Presence::Exists => answer.existing.push(key),
                Presence::Unsure => answer.unsure.push(key),
                Presence::Missing => {}
            }
        }
        Ok(answer)
    }

    fn session(&self) -> &Session {
        &self.inspector.connections.calls
    }

    async fn inspect_and_ask<K: TableKey>(&self, keys: &[K]) -> Result<Vec<Presence>, TableError> {
        if let Some(inspection) = self.inspector.passed() {
            match self.ask(&inspection, keys).await {
                // A new inspection follows a failover or an altered column. For anything else, it
                // gives the error that names the remedy.
                Err(error) if !error.is_outage() => {}
                answer => return answer,
            }
        }
        let inspection: Arc<Inspection> = self.inspector.inspect(self.session()).await?;
        self.ask(&inspection, keys).await
    }

    async fn ask<K: TableKey>(
        &self,
        inspection: &Inspection,
        keys: &[K],
    ) -> Result<Vec<Presence>, TableError> {
        let target: &Target = &self.inspector.target;
        let statements: &dyn Statements = &*inspection.statements;
        let mut presences: Vec<Presence> = vec![Presence::Missing; keys.len()];
        let mut asked: Vec<Asked> = Vec::new();
        for (position, key) in keys.iter().enumerate() {
            match Asked::forms_of(statements, target, position, key.to_values()) {
                Some(forms) => asked.extend(forms),
                None => presences[position] = Presence::Unsure,
            }
        }
        // The table may have moved to a database that can hold these keys.
        if asked.is_empty() && statements.encoding_rules_out_keys() {
            ask_for_samples(self.session(), statements, target).await?;
        }
        let mut rest: &[Asked] = &asked;
        while !rest.is_empty() {
            let (part, after) = rest.split_at(fit_in_a_statement(rest));
            for position in find(self.session(), statements, target, part).await? {
                let presence: Option<&mut Presence> = presences.get_mut(position);
                *presence.ok_or_else(TableError::unexpected_answer)? = Presence::Exists;
            }
            rest = after;
        }
        Ok(presences)
    }
}

/// Shows that the confirm statement runs, and that nothing has changed since the inspection.
pub(super) async fn ask_for_samples(
    session: &Session,
    statements: &dyn Statements,
    target: &Target,
) -> Result<(), TableError> {
    find(session, statements, target, &Asked::samples(statements, target)).await.map(drop)
}

/// Runs one confirm statement, and returns the positions of the keys that it found.
async fn find(
    session: &Session,
    statements: &dyn Statements,
    target: &Target,
    asked: &[Asked],
) -> Result<Vec<usize>, TableError> {
    let rows: Vec<Row> = match session.rows(statements.confirm_sql(target, asked)).await {
        Err(TableError::Query(cause)) => {
            return Err(TableError::ConfirmRefused { table: target.table.clone(), cause });
        }
        rows => rows?,
    };
    let numbers: Vec<i64> = rows.iter().map(|row| row.parse("n")).collect::<Result<_, _>>()?;
    positions(&numbers)
}

fn positions(numbers: &[i64]) -> Result<Vec<usize>, TableError> {
    if numbers.contains(&CHANGED) {
        return Err(TableError::protocol("the server or a column changed during the query"));
    }
    if !numbers.contains(&UNCHANGED) {
        return Err(TableError::protocol("the answer was cut short"));
    }
    Ok(numbers.iter().filter_map(|&number| usize::try_from(number).ok()).collect())
}

/// How many of the first keys go into one statement: at least one.
fn fit_in_a_statement(asked: &[Asked]) -> usize {
    let mut bytes: usize = 0;
    for (count, key) in asked.iter().enumerate() {
        for value in &key.values {
            bytes += value.max_digits() + BYTES_AROUND_VALUE;
        }
        if bytes > MAX_STATEMENT_BYTES {
            return count.max(1);
        }
    }
    asked.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_answer_with_its_last_row_proves_that_the_other_keys_are_missing() {
        assert_eq!(positions(&[0, 2, UNCHANGED]).unwrap(), [0, 2]);
        assert!(positions(&[UNCHANGED]).unwrap().is_empty());
        assert!(positions(&[]).is_err());
        assert!(positions(&[0, 2]).is_err());
        assert!(positions(&[0, 2, CHANGED]).is_err());
    }
}
