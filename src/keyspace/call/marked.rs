//! A read that is known only if the same request found its record lately.
//!
//! What is found with credentials is marked for those credentials alone. Otherwise a stranger could
//! tell from being served sooner that a private record exists.

use super::ending::Ending;
use super::request::KeyedRequest;
use crate::keyspace::state::KeyspaceState;
use crate::lookup::Credentials;

/// The mark that remembers that a request found its record.
#[derive(Clone, Copy)]
pub(super) struct FoundMark {
    /// `None` if the request's credentials cannot be read, so that nothing may be remembered.
    hash: Option<u64>,
    /// Whether any caller may learn that this one found the record.
    pub(super) is_public: bool,
}

impl FoundMark {
    pub(super) const NONE: Self = Self { hash: None, is_public: false };

    /// `url` is the hash of the request's URL, if that decides its key.
    #[inline]
    pub(super) fn new(request: &KeyedRequest, url: Option<u64>, credentials: Credentials) -> Self {
        let subject: u64 = url.unwrap_or(request.digest.low());
        match credentials {
            // The key's own mark would be shared with every caller who may be told.
            Credentials::None if url.is_none() && !request.may_be_told => Self::NONE,
            Credentials::None => Self { hash: Some(subject), is_public: true },
            Credentials::Hashed(hash) => Self { hash: Some(subject ^ hash), is_public: false },
            Credentials::Unreadable => Self::NONE,
        }
    }

    #[inline]
    pub(super) fn is_always_found(self, state: &KeyspaceState) -> bool {
        self.hash.is_some_and(|hash| state.found_lately.is_always_found(hash))
    }

    #[inline]
    pub(super) fn is_set(self, state: &KeyspaceState) -> bool {
        self.hash.is_some_and(|hash| state.found_lately.contains(hash))
    }

    #[inline]
    pub(super) fn is_for_key(self, request: &KeyedRequest) -> bool {
        self.hash == Some(request.digest.low())
    }

    #[inline]
    pub(super) fn note_found(
        self,
        state: &KeyspaceState,
        was_missed_lately: impl FnOnce() -> bool,
    ) {
        if let Some(hash) = self.hash {
            state.found_lately.note_found(hash, was_missed_lately);
        }
    }

    #[inline]
    pub(super) fn note_missing(self, state: &KeyspaceState) {
        if let Some(hash) = self.hash {
            state.found_lately.note_missing(hash);
        }
    }
}

/// A read in a keyspace with a confirm query, by a caller who may not be told that a key is missing.
/// Only the handler can answer it.
pub(super) struct PrivateRead {
    pub(super) request: KeyedRequest,
    pub(super) mark: FoundMark,
}

impl PrivateRead {
    #[inline]
    pub(super) fn end(&self, state: &KeyspaceState, ending: Ending) {
        match ending {
            Ending::Record | Ending::CachedRecord | Ending::Redirect => {
                self.mark.note_found(state, || false);
            }
            Ending::Missing => self.mark.note_missing(state),
            _ => {}
        }
    }
}
