//! Finds a parameter in a query string.

use std::borrow::Cow;

use http::Uri;
use percent_encoding::percent_decode_str;

/// Whether the query has the parameter `name` with a value. A form sends `name=` for a field that was
/// left blank, and handlers take that for no parameter.
#[inline]
pub(super) fn has_value(uri: &Uri, name: &str) -> bool {
    let query: &str = uri.query().unwrap_or_default();
    let mut pairs = query.split('&').filter_map(|pair| pair.split_once('='));
    pairs.any(|(other, value)| is_name(other, name) && !is_blank(value))
}

pub(super) fn names(uri: &Uri) -> impl Iterator<Item = Cow<'_, str>> {
    form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).map(|(name, _)| name)
}

#[inline]
fn is_name(encoded: &str, name: &str) -> bool {
    if encoded == name {
        return true;
    }
    encoded.contains(['%', '+'])
        && form_urlencoded::parse(encoded.as_bytes()).any(|(decoded, _)| decoded == name)
}

#[inline]
fn is_blank(encoded: &str) -> bool {
    encoded.split('+').flat_map(percent_decode_str).all(|byte| byte.is_ascii_whitespace())
}
