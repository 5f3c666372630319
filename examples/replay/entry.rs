//! One logged request and its answer, in whichever format it was written.

use http::header::{REFERER, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tower_miss_guard::http::UrlPath;

/// What clients send and servers log, though no URI may hold it.
const NOT_IN_A_URI: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');
const NOT_IN_A_SEGMENT: &AsciiSet = &NOT_IN_A_URI.add(b'/').add(b'?').add(b'#');

/// What nginx and Traefik log when the client hangs up before the answer. Caddy logs 0.
const HUNG_UP: u16 = 499;

/// What a line says, before it is checked.
pub struct Fields<'a> {
    pub time: Timestamp,
    pub host: Option<&'a str>,
    pub method: &'a str,
    pub target: &'a str,
    pub status: u16,
    pub size: u64,
    pub referer: Option<&'a str>,
    pub user_agent: Option<&'a str>,
}

pub struct Entry {
    pub time: Timestamp,
    pub method: Method,
    /// With the virtual host, if the line names one, as its first segment. A filter knows only
    /// paths, and would otherwise take one host's page for every host's.
    pub target: Uri,
    /// Those that logs keep. They keep cache entries apart, as the others would.
    pub headers: HeaderMap,
    pub has_host: bool,
    pub status: StatusCode,
    /// The bytes in the answer's body.
    pub size: u64,
}

/// Why a line is not an entry.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("expected `[time] \"request\" status`")]
    Layout,
    #[error("expected a time such as `{0}`")]
    Time(&'static str),
    #[error("expected a request such as `GET /path HTTP/1.1`")]
    Request,
    #[error("expected a status such as `404`")]
    Status,
    #[error("expected one JSON object that logs a request, as Caddy or Traefik writes it")]
    Json,
    #[error("expected {kind} at `{field}`")]
    Field { kind: &'static str, field: &'static str },
    #[error("the line is too long")]
    TooLong,
}

impl Entry {
    pub fn new(fields: Fields<'_>) -> Result<Self, Unreadable> {
        let Fields { time, host, method, target, status, size, referer, user_agent } = fields;
        let header = |(name, value): (_, Option<&str>)| {
            let value = utf8_percent_encode(value.filter(|&value| value != "-")?, CONTROLS);
            Some((name, HeaderValue::try_from(value.to_string()).ok()?))
        };
        let headers = [(REFERER, referer), (USER_AGENT, user_agent)];
        let status = if status == 0 { HUNG_UP } else { status };
        Ok(Self {
            time,
            method: method.parse().map_err(|_| Unreadable::Request)?,
            target: uri(host, target).ok_or(Unreadable::Request)?,
            headers: headers.into_iter().filter_map(header).collect(),
            has_host: host.is_some(),
            status: status.try_into().map_err(|_| Unreadable::Status)?,
            size,
        })
    }

    pub fn path(&self) -> UrlPath {
        UrlPath::new(self.target.path())
    }

    pub fn was_answered(&self) -> bool {
        self.status != HUNG_UP
    }

    pub fn succeeded(&self) -> bool {
        self.status.as_u16() < 400
    }

    pub fn was_redirected(&self) -> bool {
        self.status.is_redirection() && self.status != StatusCode::NOT_MODIFIED
    }

    pub fn was_missing(&self) -> bool {
        matches!(self.status, StatusCode::NOT_FOUND | StatusCode::GONE)
    }
}

fn uri(host: Option<&str>, target: &str) -> Option<Uri> {
    let target: Uri = utf8_percent_encode(target, NOT_IN_A_URI).to_string().parse().ok()?;
    let Some(host) = host.map(str::to_ascii_lowercase) else { return Some(target) };
    let host = utf8_percent_encode(&host, NOT_IN_A_SEGMENT);
    let path = target.path().strip_prefix('/').unwrap_or(target.path());
    let query = target.query().map(|query| format!("?{query}")).unwrap_or_default();
    format!("/{host}/{path}{query}").parse().ok()
}
