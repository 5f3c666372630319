//! One line of a log: `host ident user [time] "METHOD target HTTP/1.1" status size ...`.

use http::{Method, StatusCode, Uri};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tower_miss_guard::http::UrlPath;

/// What clients send and servers log, though no URI may hold it.
const NOT_IN_A_URI: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

pub struct Entry {
    pub time: Timestamp,
    pub method: Method,
    pub target: Uri,
    pub status: StatusCode,
}

/// Why a line is not an entry.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("expected `[time] \"request\" status`")]
    Layout,
    #[error("expected a time such as `[01/Aug/1995:02:00:00 -0400]`")]
    Time,
    #[error("expected a request such as `GET /path HTTP/1.1`")]
    Request,
    #[error("the line is too long")]
    TooLong,
}

impl Entry {
    pub fn parse(line: &str) -> Result<Self, Unreadable> {
        let (before, rest) = line.split_once("] \"").ok_or(Unreadable::Layout)?;
        let (_, time) = before.rsplit_once('[').ok_or(Unreadable::Layout)?;
        let (request, status) = request_and_status(rest).ok_or(Unreadable::Layout)?;
        let time =
            Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", time).map_err(|_| Unreadable::Time)?;
        let (method, target) = method_and_target(request).ok_or(Unreadable::Request)?;
        Ok(Self { time, method, target, status })
    }

    pub fn path(&self) -> UrlPath {
        UrlPath::new(self.target.path())
    }

    pub fn succeeded(&self) -> bool {
        self.status.as_u16() < 400
    }

    pub fn was_missing(&self) -> bool {
        matches!(self.status, StatusCode::NOT_FOUND | StatusCode::GONE)
    }
}

/// The request ends at the first unescaped quote that a status follows. Old servers escape none.
fn request_and_status(text: &str) -> Option<(&str, StatusCode)> {
    text.match_indices("\" ").find_map(|(at, quote)| {
        let request = &text[..at];
        let backslashes = request.len() - request.trim_end_matches('\\').len();
        let status = text[at + quote.len()..].split_ascii_whitespace().next()?.parse().ok()?;
        backslashes.is_multiple_of(2).then_some((request, status))
    })
}

fn method_and_target(request: &str) -> Option<(Method, Uri)> {
    let (method, rest) = request.split_once(' ')?;
    // HTTP/0.9 names no version.
    let target = rest.rsplit_once(" HTTP/").map_or(rest, |(target, _)| target).trim();
    let target = utf8_percent_encode(target, NOT_IN_A_URI).to_string();
    Some((method.parse().ok()?, target.parse().ok()?))
}
