//! Whether RFC 9111 lets a shared cache reuse a response, and for how long.

use std::time::{Duration, SystemTime};

use headers::{Age, CacheControl, Date, Expires, Header, HeaderMapExt};
use http::header::{AGE, CACHE_CONTROL, EXPIRES, SET_COOKIE};
use http::{HeaderMap, HeaderValue};

use crate::lookup::Captured;
use crate::outcome::NotStored;

pub(crate) struct Freshness {
    /// What other caches have declared in `Age`.
    declared_age: Duration,
    /// That, or the time since `Date` if that is longer (section 4.2.3).
    pub(super) age: Duration,
    /// What is left of the origin's own lifetime, if it gave one.
    remaining: Option<Duration>,
}

impl Freshness {
    pub(crate) fn apply_to<A>(&self, captured: Captured<A>) -> Captured<A> {
        match self.remaining {
            Some(left) => captured.fresh_for(left),
            None => captured.aged(self.declared_age),
        }
    }
}

pub(crate) fn freshness(headers: &HeaderMap, now: SystemTime) -> Result<Freshness, NotStored> {
    if headers.contains_key(SET_COOKIE) {
        return Err(NotStored::SetCookie);
    }
    let date = headers.typed_get::<Date>().map_or(now, SystemTime::from);
    let lifetime = match max_age(headers)? {
        // Section 5.3: a date that cannot be read is in the past.
        None if headers.contains_key(EXPIRES) => {
            let expires = headers.typed_get::<Expires>().ok_or(NotStored::Expired)?;
            Some(SystemTime::from(expires).duration_since(date).unwrap_or_default())
        }
        max_age => max_age,
    };
    let declared_age = match headers.typed_get::<Age>() {
        None if headers.contains_key(AGE) => return Err(NotStored::Expired),
        age => age.map_or(Duration::ZERO, Duration::from),
    };
    let apparent_age = Duration::from_secs(now.duration_since(date).unwrap_or_default().as_secs());
    let age = declared_age.max(apparent_age);
    Ok(Freshness {
        declared_age,
        age,
        remaining: lifetime.map(|lifetime| lifetime.saturating_sub(age)),
    })
}

fn max_age(headers: &HeaderMap) -> Result<Option<Duration>, NotStored> {
    let lines: Vec<_> = headers.get_all(CACHE_CONTROL).iter().map(HeaderValue::as_bytes).collect();
    // Directives ignore case (section 5.2), and the parser does not.
    let value = HeaderValue::from_bytes(&lines.join(&b',').to_ascii_lowercase())
        .map_err(|_| NotStored::Forbidden)?;
    let text = value.to_str().map_err(|_| NotStored::Forbidden)?;
    // The parser skips these when they name fields, as in `private="x"`.
    if ["no-store", "no-cache", "private"].iter().any(|directive| text.contains(directive)) {
        return Err(NotStored::Forbidden);
    }
    // Section 4.2.1: a lifetime that is invalid or given twice makes the response stale.
    let control =
        CacheControl::decode(&mut [&value].into_iter()).map_err(|_| NotStored::Expired)?;
    let read_once = |name, parsed: Option<Duration>| {
        text.matches(name).count() == usize::from(parsed.is_some())
    };
    if !read_once("max-age", control.max_age()) || !read_once("s-maxage", control.s_max_age()) {
        return Err(NotStored::Expired);
    }
    Ok(control.s_max_age().or(control.max_age()))
}
