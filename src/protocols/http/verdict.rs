//! What an HTTP response says of the record.

use http::{Response, StatusCode};

use super::options::Subject;
use super::{Absent, HttpLookup, callers};
use crate::key::Key;
use crate::lookup::Verdict;
use crate::outcome::Outcome;

impl<K: Key> HttpLookup<K> {
    #[inline]
    pub(super) fn verdict<B>(&self, response: &Response<B>) -> Verdict {
        let status: StatusCode = response.status();
        if status.is_server_error() || is_refusal(response) {
            return Verdict::Error;
        }
        if self.says_absent(response) {
            return Verdict::Absent;
        }
        match (self.subject, verdict_of_status(status)) {
            (Subject::List, Verdict::Found) => Verdict::Inconclusive,
            // The app's own 4xx is no miss of the token. Nor does it prove that the token exists,
            // since a router can give it before the auth layer has run.
            (Subject::Token, Verdict::Other) => Verdict::Redirected,
            (_, verdict) => verdict,
        }
    }

    #[inline]
    fn says_absent<B>(&self, response: &Response<B>) -> bool {
        // Behind a token, the mark is about some other record.
        if self.subject != Subject::Token && response.extensions().get::<Absent>().is_some() {
            return true;
        }
        match &self.is_absent {
            Some(is_absent) => is_absent(response.status(), response.headers()),
            None => matches!(response.status(), StatusCode::NOT_FOUND | StatusCode::GONE),
        }
    }
}

/// Whether a layer beneath refused the request. Its status is whatever the user gave it.
#[inline]
pub(crate) fn is_refusal<B>(response: &Response<B>) -> bool {
    callers::outcome(response) == Some(Outcome::Refused)
}

/// What a status means, if the response does not say that the record is missing.
#[inline]
pub(crate) fn verdict_of_status(status: StatusCode) -> Verdict {
    match status.as_u16() {
        200..300 | 304 => Verdict::Found,
        100..200 | 300..400 => Verdict::Redirected,
        // A timeout layer beneath gives 408 when the handler is too slow.
        408 | 500.. => Verdict::Error,
        429 => Verdict::Overloaded,
        _ => Verdict::Other,
    }
}
