//! The formats in which servers write a line.

mod common;
mod json;
mod time;

use crate::entry::{Entry, Unreadable};

pub const KNOWN: &str = "Common or Combined Log Format (with or without a virtual host first), \
                         Caddy's JSON and Traefik's JSON";

pub fn parse(line: &str) -> Result<Entry, Unreadable> {
    let line = without_service_name(line.trim_start_matches('\u{feff}')).trim_ascii();
    // A tool that collects logs may put more before an object, such as a time.
    let (before, object) = line.split_at(line.find('{').unwrap_or(0));
    let is_json = line.starts_with('{') || (object.ends_with('}') && !before.contains('"'));
    if is_json { json::parse(object) } else { common::parse(line) }
}

/// `docker compose logs` starts each line with a name and a bar, as in `web-1  | `.
fn without_service_name(line: &str) -> &str {
    let parts = line.split_once(" | ").filter(|(name, _)| !name.trim_end().contains([' ', '"']));
    parts.map_or(line, |(_, rest)| rest)
}
