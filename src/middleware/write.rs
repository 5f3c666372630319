//! A write that passes through a guard, and is announced however it ends. A keyspace with a confirm
//! query has no need of that.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;

use crate::checks::RunningWrite;
use crate::counters::Event;
use crate::feed::Action;
use crate::key::{Digest, EncodedKey, HashedKey};
use crate::keyspace::announce::{Announcement, Announcer};
use crate::keyspace::state::KeyspaceState;
use crate::lookup::{OpenWrite, Verdict, WriteEnd, Writes};
use crate::scope::{Scope, Tag};

/// How long a write that may still commit keeps its target from being stored as absent.
const UNSETTLED_HOLD: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    Creates,
    CreatesAnything,
    /// It changes or deletes a record, and creates none.
    Changes,
}

/// Announces on drop, since a write whose caller has gone may commit all the same.
pub(super) struct Write {
    state: Arc<KeyspaceState>,
    reach: Reach,
    /// The write's target, and then the keys that its response names.
    keys: Vec<Vec<u8>>,
    hold: Duration,
    /// Whether it may have changed something that has not been announced.
    is_open: bool,
    tag: Tag,
    running: Option<RunningWrite>,
}

impl Write {
    /// `None` if nothing is announced in this keyspace, or a guard further out will announce this write.
    pub(super) fn new(
        state: &Arc<KeyspaceState>,
        reach: Reach,
        key: HashedKey<'_>,
    ) -> Option<Self> {
        let tag = Digest(key.digest.0 ^ reach as u128).tag();
        (state.stored().is_some() && Scope::outer().announced_write != tag).then(|| Self {
            state: state.clone(),
            reach,
            keys: vec![key.bytes.to_vec()],
            hold: Duration::ZERO,
            is_open: false,
            tag,
            running: None,
        })
    }

    /// The inner service gets the write.
    pub(super) fn begin(&mut self) -> Tag {
        self.is_open = true;
        self.running = self.state.stored().map(|stored| stored.checks.write_began());
        self.tag
    }

    /// `None` if there is nothing to announce.
    pub(super) fn end<K, Answer, State>(
        &mut self,
        writes: Option<&dyn Writes<K, Answer, State>>,
        lookup_state: &State,
        answer: &mut Answer,
        verdict: Verdict,
    ) -> Option<Announcement> {
        let named;
        (named, self.hold) = match writes.map(|writes| writes.write_end(lookup_state, answer)) {
            _ if !self.is_open => return None,
            Some(WriteEnd::Refused) => {
                self.is_open = false;
                return None;
            }
            Some(WriteEnd::Done(named)) => (named, Duration::ZERO),
            Some(WriteEnd::Unsettled(named)) => (named, UNSETTLED_HOLD),
            None if verdict == Verdict::Error => (Vec::new(), UNSETTLED_HOLD),
            None => (Vec::new(), Duration::ZERO),
        };
        self.keys.extend(named.iter().map(|key| key.as_bytes().to_vec()));
        // First, as it may poll the body, which may commit.
        writes.into_iter().for_each(|writes| writes.end_write_with_body(answer, &|| self.reopen()));
        Some(self.announce())
    }

    /// The same write, to be announced once more when its response's body ends.
    fn reopen(&self) -> OpenWrite {
        let (state, keys) = (self.state.clone(), self.keys.clone());
        let mut write = Self { state, keys, running: None, ..*self };
        write.begin();
        OpenWrite(Box::new(move |is_over| {
            let announcement = write.announce();
            write.is_open = !is_over;
            announcement.map(drop).boxed()
        }))
    }

    fn announce(&mut self) -> Announcement {
        self.is_open = false;
        let action =
            if self.reach == Reach::Changes { Action::Invalidate } else { Action::Created };
        let keys = self.keys.iter().map(|key| EncodedKey::<()>::written(|out| out.push(key)));
        let mut announcer = Announcer::new(&self.state, self.hold).keys(action, keys);
        if self.reach == Reach::CreatesAnything {
            // With no hold, or one failing POST now and then would keep the whole cache off.
            self.state.counters.event(Event::FlushedByWrite);
            announcer = announcer.clear();
        }
        announcer.send()
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        if self.is_open {
            self.hold = UNSETTLED_HOLD;
            drop(self.announce());
        }
    }
}
