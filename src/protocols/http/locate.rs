//! Where in a request the key is.

use http::{HeaderMap, Request, Uri};

use crate::key::{EncodedKey, Key};
use crate::lookup::Variant;
use crate::protocols::head::Head;

pub(crate) enum Located<K> {
    Key(K),
    #[cfg_attr(not(feature = "axum"), allow(dead_code, reason = "only routes have parameters"))]
    Unreadable,
    Foreign,
}

impl<K> Located<K> {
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
    fn merged_variant(&self, head: &mut Head<'_>, variant: &mut Variant);

    /// Whether the key is certain enough for the filter, which has no variant to fall back on.
    fn may_reject(&self, _head: &Head<'_>) -> bool {
        true
    }

    /// The keys that a write's response names.
    fn named_by_response(&self, _target: &Uri, _headers: &HeaderMap) -> Vec<EncodedKey<K>> {
        Vec::new()
    }
}

pub(super) struct ByRequest<F>(pub(super) F);

impl<K: Key, F> Locate<K> for ByRequest<F>
where
    F: Fn(&Request<()>) -> Option<K> + Send + Sync + 'static,
{
    fn key(&self, head: &mut Head<'_>) -> Located<K> {
        let mut bodiless = Request::new(());
        head.swap_head(&mut bodiless);
        let key = self.0(&bodiless);
        head.swap_head(&mut bodiless);
        key.map_or(Located::Foreign, Located::Key)
    }

    /// Only the closure knows.
    fn is_surely_lookup(&self, _: &Head<'_>) -> bool {
        false
    }

    fn is_key_in_url(&self) -> bool {
        false
    }

    /// The closure may give one key for `/users/7` and `/users/7/avatar`.
    fn merged_variant(&self, head: &mut Head<'_>, variant: &mut Variant) {
        variant.field(head.original_uri().path().as_bytes());
        variant.field(head.uri().path().as_bytes());
    }
}
