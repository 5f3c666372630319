//! A key that the user's closure reads from the whole request.

use std::borrow::Cow;
use std::mem;

use http::uri::{Parts, PathAndQuery};
use http::{Request, Uri};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use super::HttpLookup;
use super::locate::{Locate, Located};
use crate::key::Key;
use crate::lookup::Variant;
use crate::protocols::head::Head;

/// A lookup that reads the key with your closure, for a key that [`by_path`](super::by_path) cannot
/// reach. If the closure returns `None`, the request goes to the inner service and is not counted.
///
/// Parse as the handler does: if the handler takes `007` for 7, so must the closure. The closure sees
/// the URL as it was sent. If it finds a key only once the URL is percent-decoded, the request is
/// counted and goes to the miss limit, but is never rejected.
///
/// ```
/// use tower_miss_guard::http::by_request;
///
/// // GET http://7.shops.example/
/// let by_shop = by_request(|request| request.uri().host()?.split('.').next()?.parse::<u64>().ok())
///     .existence_is_public();
/// ```
pub fn by_request<K, F>(key_of: F) -> HttpLookup<K>
where
    K: Key,
    F: Fn(&Request<()>) -> Option<K> + Send + Sync + 'static,
{
    HttpLookup::new(ByRequest(key_of))
}

struct ByRequest<F>(F);

impl<K: Key, F> Locate<K> for ByRequest<F>
where
    F: Fn(&Request<()>) -> Option<K> + Send + Sync + 'static,
{
    fn key(&self, head: &mut Head<'_>) -> Located<K> {
        head.as_request(|request| {
            if let Some(key) = self.0(request) {
                return Located::Key(key);
            }
            let Some(decoded) = decoded(request.uri()) else { return Located::Foreign };
            let sent: Uri = mem::replace(request.uri_mut(), decoded);
            let has_key: bool = self.0(request).is_some();
            *request.uri_mut() = sent;
            // The handler may decode the URL or not, so the key is not certain.
            if has_key { Located::Unreadable } else { Located::Foreign }
        })
    }

    /// Only the closure knows.
    fn is_surely_lookup(&self, _: &Head<'_>) -> bool {
        false
    }

    fn is_key_in_url(&self) -> bool {
        false
    }

    fn variant_for_all_callers(&self, head: &mut Head<'_>, variant: &mut Variant) {
        head.vary_by_path(variant);
    }
}

/// The URI with only those escapes that it cannot do without. `None` if it has no escapes.
fn decoded(uri: &Uri) -> Option<Uri> {
    const ILLEGAL: &AsciiSet =
        &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'`');
    let target: &str = uri.path_and_query()?.as_str();
    let Cow::Owned(bytes) = Cow::<[u8]>::from(percent_decode_str(target)) else { return None };
    let mut parts: Parts = uri.clone().into_parts();
    let target: String = percent_encode(&bytes, ILLEGAL).to_string();
    parts.path_and_query = Some(PathAndQuery::try_from(target).ok()?);
    Uri::from_parts(parts).ok()
}
