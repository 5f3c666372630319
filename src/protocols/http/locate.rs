//! Where in a request the key is.

use http::{HeaderMap, Uri};

use crate::key::{EncodedKey, Key};
use crate::lookup::Variant;
use crate::protocols::head::Head;

pub(crate) enum Located<K> {
    Key(K),
    /// The request is a lookup, but its key cannot be read.
    Unreadable,
    /// The request is no lookup of this kind.
    Foreign,
}

impl<K> Located<K> {
    /// For a request that is known to be a lookup.
    #[inline]
    pub(crate) fn read(key: Option<K>) -> Self {
        key.map_or(Self::Unreadable, Self::Key)
    }

    pub(super) fn into_key(self) -> Option<K> {
        if let Self::Key(key) = self { Some(key) } else { None }
    }

    #[inline]
    pub(super) fn map<T>(self, f: impl FnOnce(K) -> T) -> Located<T> {
        match self {
            Self::Key(key) => Located::Key(f(key)),
            Self::Unreadable => Located::Unreadable,
            Self::Foreign => Located::Foreign,
        }
    }
}

pub(crate) trait Locate<K: Key>: Send + Sync + 'static {
    fn key(&self, head: &mut Head<'_>) -> Located<K>;

    #[inline]
    fn encoded(&self, head: &mut Head<'_>) -> Located<EncodedKey<K>> {
        self.key(head).map(|key| EncodedKey::new(&key))
    }

    /// True only if [`key`](Self::key) would not give [`Located::Foreign`]. It must not read the key.
    fn is_surely_lookup(&self, head: &Head<'_>) -> bool;

    /// Whether [`encoded`](Self::encoded) adds something that the key alone does not hold.
    fn qualifies_key(&self) -> bool {
        false
    }

    /// Whether requests for one URL always have one key.
    fn is_key_in_url(&self) -> bool {
        true
    }

    /// What is left of the URL in the variant under `same_for_all_callers`.
    fn variant_for_all_callers(&self, head: &mut Head<'_>, variant: &mut Variant);

    /// Whether the key is certain enough for the filter, which has no variant to fall back on.
    fn may_reject(&self, _head: &Head<'_>) -> bool {
        true
    }

    /// Whether the user has already been told why no key can be read.
    fn has_warned(&self) -> bool {
        false
    }

    /// The keys that a write's response names.
    fn named_by_response(&self, _target: &Uri, _headers: &HeaderMap) -> Vec<EncodedKey<K>> {
        Vec::new()
    }
}
