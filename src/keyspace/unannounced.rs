//! What follows when a check finds its record, in a keyspace with no confirm query. The filter lacked a
//! key that exists, so somebody may have failed to announce it.

use std::sync::Arc;
use std::time::Duration;

use super::announce::Announcer;
use super::state::{KeyspaceState, Stored};
use crate::counters::Event;
use crate::feed::Action;
use crate::filter::state::NewKeys;
use crate::key::{EncodedKey, HashedKey};

/// Makes the key known at once. Whether anybody was at fault is left to [`count_wrong_rejections`].
#[cold]
pub(super) fn found_by_check(state: &Arc<KeyspaceState>, stored: &Stored, key: HashedKey<'_>) {
    let Some(filter) = &state.filter else { return };
    let filter_lacks_key = || filter.lacks(key, state.clock.now()) == Ok(true);
    // The key may have been announced while the request ran.
    if !filter_lacks_key() {
        return;
    }
    if filter.new_keys == NewKeys::AtRebuild {
        state.counters.event(Event::WrongRejection);
        return;
    }
    // The announcement below is heard here, and again when it comes back on the feed.
    let own_announcements: u8 = if stored.feed.is_some() { 2 } else { 1 };
    stored.checks.add_suspect(key, own_announcements);
    // An announcement that came just before the key became a suspect has gone unheard.
    if !filter_lacks_key() {
        stored.checks.note_announced(key.digest);
    }
    let key: EncodedKey<()> = EncodedKey::written(|out| out.push(key.bytes));
    drop(Announcer::new(state, Duration::ZERO).keys(Action::Created, [key]).send());
}

/// A background task. It reports each key that a check found, and that nobody announced in time.
pub(super) async fn count_wrong_rejections(state: Arc<KeyspaceState>) {
    let Some(stored) = state.stored() else { return };
    let Some(filter) = &state.filter else { return };
    loop {
        let key: Box<[u8]> = stored.checks.next_unannounced().await;
        filter.note_unannounced(state.key_privacy.for_log(&key));
        state.counters.event(Event::WrongRejection);
    }
}
