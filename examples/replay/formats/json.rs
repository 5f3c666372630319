//! Caddy's and Traefik's access logs: one JSON object on each line.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::time::since_1970;
use crate::entry::{Entry, Fields, Unreadable};

/// Where a server puts each field, as JSON pointers.
struct Layout {
    /// The first that is there counts.
    time: &'static [&'static str],
    /// Nanoseconds from that time to the end of the request, if the time is its start.
    duration: Option<&'static str>,
    host: &'static str,
    method: &'static str,
    target: &'static str,
    status: &'static str,
    size: &'static str,
    referer: &'static str,
    user_agent: &'static str,
}

const CADDY: Layout = Layout {
    time: &["/ts"],
    duration: None,
    host: "/request/host",
    method: "/request/method",
    target: "/request/uri",
    status: "/status",
    size: "/size",
    referer: "/request/headers/Referer/0",
    user_agent: "/request/headers/User-Agent/0",
};

const TRAEFIK: Layout = Layout {
    time: &["/StartUTC", "/StartLocal"],
    duration: Some("/Duration"),
    host: "/RequestHost",
    method: "/RequestMethod",
    target: "/RequestPath",
    status: "/DownstreamStatus",
    size: "/DownstreamContentSize",
    referer: "/request_Referer",
    user_agent: "/request_User-Agent",
};

pub fn parse(line: &str) -> Result<Entry, Unreadable> {
    let line: Value = serde_json::from_str(line).map_err(|_| Unreadable::Json)?;
    let has_request = |layout: &Layout| line.pointer(layout.target).is_some();
    let layout = [CADDY, TRAEFIK].into_iter().find(has_request).ok_or(Unreadable::Json)?;
    let text = |field| {
        line.pointer(field).and_then(Value::as_str).ok_or(Unreadable::Field { kind: "text", field })
    };
    let number = |field| {
        let number = line.pointer(field).and_then(as_number);
        let whole = number.filter(|number| *number >= 0.0 && number.fract() == 0.0);
        whole.map(|whole| whole as u64).ok_or(Unreadable::Field { kind: "a whole number", field })
    };
    let time = layout.time.iter().find_map(|field| line.pointer(field));
    let took = Duration::from_nanos(layout.duration.and_then(|at| number(at).ok()).unwrap_or(0));
    let ended = time.and_then(timestamp).and_then(|time| time.checked_add(took).ok());
    Entry::new(Fields {
        host: text(layout.host).ok(),
        referer: text(layout.referer).ok(),
        user_agent: text(layout.user_agent).ok(),
        method: text(layout.method)?,
        target: text(layout.target)?,
        status: number(layout.status)?.try_into().map_err(|_| Unreadable::Status)?,
        // Caddy's error log repeats a request and its status with no size, and must not count.
        size: number(layout.size)?,
        time: ended.ok_or(Unreadable::Time("2026-03-01T10:00:00Z"))?,
    })
}

/// Tools that ship logs may write 404 as `404.0` or `"404"`.
fn as_number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

/// A number, or a date and time with its offset.
fn timestamp(time: &Value) -> Option<Timestamp> {
    as_number(time).map_or_else(|| time.as_str()?.parse().ok(), since_1970)
}
