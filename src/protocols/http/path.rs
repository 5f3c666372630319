//! A key at the end of a URL's path, for services that have no axum router.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use super::HttpLookup;
use super::locate::{Locate, Located};
use crate::key::Key;
use crate::lookup::Variant;
use crate::protocols::head::Head;

/// A lookup for the paths that start with `prefix`. `parse` gets the rest of the path, percent-decoded,
/// and must read the key from it as the handler does.
///
/// If `parse` returns `None`, the request is counted, and goes to the miss limit and the inner service.
/// A request for any other path is passed on and not counted.
///
/// ```
/// use tower_miss_guard::http::by_path;
///
/// // GET /users/usr_42
/// let by_id = by_path("/users/", |text| text.strip_prefix("usr_")?.parse::<i64>().ok())
///     .existence_is_public();
/// ```
///
/// # Panics
///
/// If `prefix` does not start with `/`.
#[track_caller]
pub fn by_path<K: Key>(
    prefix: &str,
    parse: impl Fn(&str) -> Option<K> + Send + Sync + 'static,
) -> HttpLookup<K> {
    assert!(prefix.starts_with('/'), "the prefix {prefix:?} matches no path: start it with `/`");
    HttpLookup::new(ByPath { prefix: prefix.to_owned(), parse })
}

struct ByPath<F> {
    prefix: String,
    parse: F,
}

impl<F> ByPath<F> {
    /// What follows the prefix, if anything does.
    #[inline]
    fn rest<'a>(&self, path: &'a str) -> Option<&'a str> {
        path.strip_prefix(&self.prefix).filter(|rest| !rest.is_empty())
    }
}

impl<K: Key, F> Locate<K> for ByPath<F>
where
    F: Fn(&str) -> Option<K> + Send + Sync + 'static,
{
    #[inline]
    fn key(&self, head: &mut Head<'_>) -> Located<K> {
        let path: &str = head.target().path();
        if let Some(rest) = self.rest(path) {
            let text: Option<Cow<'_, str>> = percent_decode_str(rest).decode_utf8().ok();
            return Located::read(text.and_then(|text| (self.parse)(&text)));
        }
        // Services differ on whether a prefix with escapes in it is the same route.
        match self.rest(&percent_decode_str(path).decode_utf8_lossy()) {
            Some(_) => Located::Unreadable,
            None => Located::Foreign,
        }
    }

    #[inline]
    fn is_surely_lookup(&self, head: &Head<'_>) -> bool {
        self.rest(head.target().path()).is_some()
    }

    fn variant_for_all_callers(&self, head: &mut Head<'_>, variant: &mut Variant) {
        head.vary_by_path(variant);
    }

    /// The handler of a rewritten path may read another key.
    #[inline]
    fn may_reject(&self, head: &Head<'_>) -> bool {
        !head.is_rewritten()
    }
}
