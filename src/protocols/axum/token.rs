//! A key in a header or a cookie, such as an API token or a session's id.

use std::borrow::Cow;

use http::header::COOKIE;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode;

use crate::key::Key;
use crate::lookup::Variant;
use crate::protocols::head::Head;
use crate::protocols::http::locate::{Locate, Located};

pub(super) enum Carrier {
    Header(HeaderName),
    Cookie(&'static str),
}

impl Carrier {
    /// The token as it was sent.
    #[inline]
    fn find<'a>(&self, headers: &'a HeaderMap) -> Located<&'a [u8]> {
        match self {
            Self::Header(name) => only(headers.get_all(name).iter().map(HeaderValue::as_bytes)),
            Self::Cookie(name) => only(cookies_named(headers, name)),
        }
    }

    fn text<'a>(&self, sent: &'a [u8]) -> Option<Cow<'a, str>> {
        match self {
            Self::Header(_) => str::from_utf8(sent).ok().map(Cow::Borrowed),
            Self::Cookie(_) => percent_decode(sent).decode_utf8().ok(),
        }
    }
}

#[inline]
fn only<'a>(mut values: impl Iterator<Item = &'a [u8]>) -> Located<&'a [u8]> {
    match (values.next(), values.next()) {
        // Signing out often leaves an empty cookie.
        (None | Some(b""), None) => Located::Foreign,
        (Some(value), None) => Located::Key(value),
        // Auth layers differ on which of two counts.
        (_, Some(_)) => Located::Unreadable,
    }
}

/// Goes by bytes, so that a cookie which is not text does not hide the others.
fn cookies_named<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a [u8]> {
    let lines = headers.get_all(COOKIE).into_iter().map(HeaderValue::as_bytes);
    let cookies = lines.flat_map(|line| line.split(|&byte| byte == b';'));
    cookies.filter_map(move |cookie| {
        let equals: usize = cookie.iter().position(|&byte| byte == b'=')?;
        let is_wanted: bool = percent_decode(cookie[..equals].trim_ascii()).eq(name.bytes());
        is_wanted.then(|| cookie[equals + 1..].trim_ascii())
    })
}

pub(super) struct ByToken<F> {
    pub(super) carrier: Carrier,
    pub(super) parse: F,
}

impl<K: Key, F> Locate<K> for ByToken<F>
where
    F: Fn(&str) -> Option<K> + Send + Sync + 'static,
{
    #[inline]
    fn key(&self, head: &mut Head<'_>) -> Located<K> {
        match self.carrier.find(head.headers()) {
            Located::Key(sent) => {
                Located::read(self.carrier.text(sent).and_then(|text| (self.parse)(&text)))
            }
            Located::Unreadable => Located::Unreadable,
            Located::Foreign => Located::Foreign,
        }
    }

    #[inline]
    fn is_surely_lookup(&self, head: &Head<'_>) -> bool {
        !matches!(self.carrier.find(head.headers()), Located::Foreign)
    }

    fn is_key_in_url(&self) -> bool {
        false
    }

    fn variant_for_all_callers(&self, head: &mut Head<'_>, variant: &mut Variant) {
        head.vary_by_path(variant);
    }
}
