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

/// For how long no "not found" is stored for the keys of a write that may still commit.
const UNSETTLED_HOLD_OFF: Duration = Duration::from_secs(5);

/// Which records a write may create.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    /// That of its own key, and those that its response names.
    Creates,
    /// Any at all, so every stored "not found" is forgotten.
    CreatesAnything,
    /// It changes or deletes a record, and creates none.
    Changes,
}

/// Announces on drop, since a write whose caller has gone may commit all the same.
pub(super) struct Write {
    state: Arc<KeyspaceState>,
    reach: Reach,
    /// The write's own key, and then the keys that its response names.
    keys: Vec<Vec<u8>>,
    hold_off: Duration,
    /// Whether it may have changed something that has not been announced.
    is_open: bool,
    /// Tells a guard beneath that this write is taken care of.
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
        let tag: Tag = Digest(key.digest.0 ^ reach as u128).tag();
        if state.stored().is_none() || Scope::outer().announced_write == tag {
            return None;
        }
        Some(Self {
            state: state.clone(),
            reach,
            keys: vec![key.bytes.to_vec()],
            hold_off: Duration::ZERO,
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
        if !self.is_open {
            return None;
        }
        let end: WriteEnd<K> = match writes {
            Some(writes) => writes.write_end(lookup_state, answer),
            None if verdict == Verdict::Error => WriteEnd::Unsettled(Vec::new()),
            None => WriteEnd::Done(Vec::new()),
        };
        let named: Vec<EncodedKey<K>> = match end {
            WriteEnd::Refused => {
                self.is_open = false;
                return None;
            }
            WriteEnd::Done(named) => named,
            WriteEnd::Unsettled(named) => {
                self.hold_off = UNSETTLED_HOLD_OFF;
                named
            }
        };
        self.keys.extend(named.iter().map(|key| key.as_bytes().to_vec()));
        // This may poll the body, which may commit. So it comes before the announcement.
        if let Some(writes) = writes {
            writes.end_write_with_body(answer, &|| self.reopen());
        }
        Some(self.announce())
    }

    /// The same write, to be announced once more when its response's body ends.
    fn reopen(&self) -> OpenWrite {
        let mut write: Self =
            Self { state: self.state.clone(), keys: self.keys.clone(), running: None, ..*self };
        write.begin();
        OpenWrite(Box::new(move |is_over: bool| {
            let announcement: Announcement = write.announce();
            write.is_open = !is_over;
            announcement.map(drop).boxed()
        }))
    }

    fn announce(&mut self) -> Announcement {
        self.is_open = false;
        let action: Action = match self.reach {
            Reach::Creates | Reach::CreatesAnything => Action::Created,
            Reach::Changes => Action::Invalidate,
        };
        let keys = self.keys.iter().map(|key| EncodedKey::<()>::written(|out| out.push(key)));
        let mut announcer: Announcer<'_> =
            Announcer::new(&self.state, self.hold_off).keys(action, keys);
        if self.reach == Reach::CreatesAnything {
            // This has no hold-off, or one failing POST now and then would keep the whole cache off.
            self.state.counters.event(Event::FlushedByWrite);
            announcer = announcer.clear();
        }
        announcer.send()
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        if self.is_open {
            self.hold_off = UNSETTLED_HOLD_OFF;
            drop(self.announce());
        }
    }
}
