//! The distinct keys of one call, each with the requests that wait for it.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::query::KeyText;
use crate::clock::Moment;
use crate::outcome::PassReason;
use crate::wait::{HeapBytes, Reply, Taker};

/// One request's key, in the queue for the query.
pub(crate) struct Question {
    pub(super) key: KeyText,
    pub(super) asked: Moment,
    /// The keys that one caller asks about together all count as one request.
    pub(super) is_in_list: bool,
}

impl HeapBytes for Question {
    fn heap_bytes(&self) -> usize {
        self.key.len()
    }
}

/// What the query says of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Presence {
    Exists,
    Missing,
    Unsure(PassReason),
}

/// In the order of the keys, which suits an index.
#[derive(Default)]
pub(super) struct Batch {
    keys: BTreeMap<KeyText, SmallVec<[Reply<Presence>; 1]>>,
    /// How many of the requests are not part of a list.
    pub(super) lone_requests: usize,
    /// When the first request was made.
    pub(super) oldest: Option<Moment>,
}

impl Batch {
    pub(super) fn len(&self) -> usize {
        self.keys.len()
    }

    pub(super) fn keys(&self) -> Vec<&[u8]> {
        self.keys.keys().map(|key| &**key).collect()
    }

    pub(super) fn fill_from(&mut self, queue: &Taker<Question, Presence>, max_keys: usize) {
        loop {
            let taken: Vec<(Question, Reply<Presence>)> = queue.take(max_keys - self.len());
            if taken.is_empty() {
                return;
            }
            for (Question { key, asked, is_in_list }, reply) in taken {
                self.lone_requests += usize::from(!is_in_list);
                self.oldest.get_or_insert(asked);
                self.keys.entry(key).or_default().push(reply);
            }
        }
    }

    /// Leaves out the keys that nobody waits for any more.
    pub(super) fn drop_abandoned(&mut self) {
        self.keys.retain(|_, replies| !replies.iter().all(Reply::is_canceled));
    }

    /// Does nothing if the batch does not have the key.
    pub(super) fn reply(&mut self, key: &[u8], presence: Presence) {
        if let Some(replies) = self.keys.remove(key) {
            send(replies, presence);
        }
    }

    pub(super) fn reply_to_all(self, presence: Presence) {
        send(self.keys.into_values().flatten(), presence);
    }
}

fn send(replies: impl IntoIterator<Item = Reply<Presence>>, presence: Presence) {
    for reply in replies {
        // The request may have hung up.
        let _ = reply.send(presence);
    }
}
