//! Common Log Format: `client ident user [time] "METHOD target HTTP/1.1" status size "referer" "agent"`.

use std::net::IpAddr;

use jiff::Timestamp;

use super::time::since_1970;
use crate::entry::{Entry, Fields, Unreadable};

pub fn parse(line: &str) -> Result<Entry, Unreadable> {
    let (before, rest) = line.split_once("] \"").ok_or(Unreadable::Layout)?;
    let (before, time) = before.rsplit_once('[').ok_or(Unreadable::Layout)?;
    let (request, status, size) = request_status_and_size(rest).ok_or(Unreadable::Layout)?;
    let after_request = &rest[request.len() + 1..];
    let time = timestamp(time).ok_or(Unreadable::Time("[01/Aug/1995:02:00:00 -0400]"))?;
    let (method, rest) = request.split_once(' ').ok_or(Unreadable::Request)?;
    // HTTP/0.9 names no version.
    let target = rest.rsplit_once(" HTTP/").map_or(rest, |(target, _)| target).trim();
    let host = virtual_host(before);
    let mut quoted = quoted_fields(after_request);
    let referer = quoted.next();
    let user_agent = quoted.next();
    Entry::new(Fields { time, host, method, target, status, size, referer, user_agent })
}

fn timestamp(time: &str) -> Option<Timestamp> {
    let usual = Timestamp::strptime("%d/%b/%Y:%H:%M:%S%.f %z", time);
    usual.or_else(|_| time.parse()).ok().or_else(|| since_1970(time.parse().ok()?))
}

/// What stands between quotes, with its escapes left in.
fn quoted_fields(text: &str) -> impl Iterator<Item = &str> {
    let mut is_escaped = false;
    let is_quote = move |character| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && character == '\\';
        !was_escaped && character == '"'
    };
    text.split(is_quote).skip(1).step_by(2)
}

/// A field before the client, as in Apache's `vhost_combined`. A user's name may have spaces, so
/// the count of fields does not tell. A bare address there is a forwarded client, not a host.
fn virtual_host(before_time: &str) -> Option<&str> {
    let fields: Vec<_> = before_time.split_ascii_whitespace().take(4).collect();
    let [host, client, "-", _user] = fields[..] else { return None };
    let is_address = host.trim_end_matches(',').parse::<IpAddr>().is_ok();
    (client != "-" && !is_address).then_some(host)
}

/// The request ends at the first unescaped quote that a status follows. Old servers escape none.
fn request_status_and_size(text: &str) -> Option<(&str, u16, u64)> {
    text.match_indices("\" ").find_map(|(at, quote)| {
        let request = &text[..at];
        let backslashes = request.len() - request.trim_end_matches('\\').len();
        let mut after = text[at + quote.len()..].split_ascii_whitespace();
        let status = after.next()?.parse().ok()?;
        // An empty body is written as `-`.
        let size = after.next().and_then(|size| size.parse().ok()).unwrap_or(0);
        backslashes.is_multiple_of(2).then_some((request, status, size))
    })
}
