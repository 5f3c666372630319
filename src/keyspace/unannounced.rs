//! Joins the checks to the filter, for a check that found its record where no query confirms keys.

use std::sync::Arc;
use std::time::Duration;

use super::announce::Announcer;
use super::state::{KeyspaceState, Stored};
use crate::counters::Event;
use crate::feed::Action;
use crate::filter::state::{FilterState, NewKeys};
use crate::key::{EncodedKey, HashedKey};

/// Makes the key known at once. Whether anybody was at fault is left to [`count_wrong_rejections`].
#[cold]
pub(super) fn found_by_check(state: &Arc<KeyspaceState>, stored: &Stored, key: HashedKey<'_>) {
    let lacks = |filter: &&Arc<_>| FilterState::lacks(filter, key, state.clock.now()) == Ok(true);
    // A key that was announced while the request ran is no suspect.
    let Some(filter) = state.filter.as_ref().filter(lacks) else { return };
    if filter.new_keys == NewKeys::AtRebuild {
        return state.counters.event(Event::WrongRejection);
    }
    // The announcement below is heard here, and again when it comes back on the feed.
    stored.checks.suspect(key, 1 + u8::from(stored.feed.is_some()));
    if !lacks(&filter) {
        stored.checks.note_announced(key.digest);
    }
    let key = EncodedKey::<()>::written(|out| out.push(key.bytes));
    drop(Announcer::new(state, Duration::ZERO).keys(Action::Created, [key]).send());
}

pub(super) async fn count_wrong_rejections(state: Arc<KeyspaceState>) {
    let Some((stored, filter)) = state.stored().zip(state.filter.as_ref()) else { return };
    loop {
        let key = stored.checks.next_unannounced().await;
        filter.note_unannounced(state.key_privacy.for_log(&key));
        state.counters.event(Event::WrongRejection);
    }
}
