//! Applies a change here and tells the other instances.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::state::KeyspaceState;
use crate::error::AnnounceError;
use crate::feed::outbox::Lane;
use crate::feed::{Action, Change};
use crate::key::{EncodedKey, MAX_KEY_BYTES};

/// Keys are packed into a message until it is this long.
const MESSAGE_BYTES: usize = 8 * 1024;
/// What a key adds to a message besides its own length.
const KEY_OVERHEAD: usize = 16;

/// The future of [`Keyspace::created`](crate::Keyspace::created) and the other calls that announce a
/// change.
///
/// The change already holds in this process. The future ends once the change is in the
/// [feed](crate::feed), which every instance reads before it answers "not found" by itself. With no
/// feed it is ready at once. Dropping it does not cancel the change.
///
/// # Errors
///
/// It gives an [`AnnounceError`] if the feed cannot be reached. The change stays queued and is sent
/// again, so log the error and do not fail the request.
#[must_use = "other instances may still say \"not found\" until this is awaited"]
pub struct Announcement(Option<BoxFuture<'static, Result<(), AnnounceError>>>);

impl Future for Announcement {
    type Output = Result<(), AnnounceError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.0 {
            Some(delivery) => delivery.poll_unpin(cx),
            None => Poll::Ready(Ok(())),
        }
    }
}

impl fmt::Debug for Announcement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Announcement").finish_non_exhaustive()
    }
}

/// Changes that have been applied here, and are sent together.
pub(crate) struct Announcer<'a> {
    state: &'a Arc<KeyspaceState>,
    /// For how long no "not found" is stored for the named keys.
    hold_off: Duration,
    changes: Vec<Change>,
    lane: Lane,
}

impl<'a> Announcer<'a> {
    pub(crate) fn new(state: &'a Arc<KeyspaceState>, hold_off: Duration) -> Self {
        Self { state, hold_off, changes: Vec::new(), lane: Lane::Writes }
    }

    pub(crate) fn keys<K>(
        mut self,
        action: Action,
        keys: impl IntoIterator<Item = EncodedKey<K>>,
    ) -> Self {
        let mut room: usize = 0;
        for key in keys {
            let key: &[u8] = key.as_bytes();
            // Such a key is never answered as missing, so there is nothing to undo.
            if key.len() > MAX_KEY_BYTES {
                continue;
            }
            self.state.apply(action, [key], self.hold_off);
            let Some(feed) = self.state.feed() else { continue };
            if key.len() < room
                && let Some(change) = self.changes.last_mut()
            {
                change.keys.push(key.to_vec());
            } else {
                // More than one message is an import, which must not delay other writes.
                if !self.changes.is_empty() {
                    self.lane = Lane::Backlog;
                    feed.outbox.push(self.lane, self.changes.drain(..));
                }
                self.changes.push(Change::new(action, vec![key.to_vec()], self.hold_off));
                room = MESSAGE_BYTES;
            }
            room = room.saturating_sub(key.len() + KEY_OVERHEAD);
        }
        self
    }

    /// Forgets every stored "not found". The hold-off is for the named keys only.
    pub(crate) fn clear(mut self) -> Self {
        self.state.apply(Action::Clear, [], Duration::ZERO);
        self.changes.push(Change::new(Action::Clear, Vec::new(), Duration::ZERO));
        self
    }

    /// Makes every instance forget its stored answers and rebuild its filter.
    pub(crate) fn resync(mut self) -> Self {
        // With a feed, this process applies the message when it comes back. Applying it now as well
        // would start a scan that the message then spoils.
        if self.state.feed().is_none() {
            self.state.apply(Action::Resync, [], self.hold_off);
        }
        self.changes.push(Change::gap());
        self
    }

    pub(crate) fn send(self) -> Announcement {
        if let Some(feed) = self.state.feed()
            && !self.changes.is_empty()
        {
            return Announcement(Some(feed.clone().send(self.lane, self.changes).boxed()));
        }
        Announcement(None)
    }
}
