//! Reads names as SQL does, and writes them back in quotes.

use super::error::TableError;

const MAX_KEYSPACE_NAME: usize = 64;

/// How a database writes names.
#[derive(Clone, Copy)]
pub struct Syntax {
    /// Opening and closing quotes. Names are written with the first pair.
    pub(super) quotes: &'static [(char, char)],
    /// Whether a name without quotes stands for its lower case.
    pub(super) folds_case: bool,
}

impl Syntax {
    /// The parts of a name such as `shop."Order"`, without their quotes.
    pub(super) fn parse(self, name: &str, max_parts: usize) -> Result<Vec<String>, TableError> {
        let mut parts: Vec<String> = Vec::new();
        let mut rest: &str = name;
        while let Some((part, after)) = self.first_part(rest) {
            if part.is_empty() || part.contains('\0') || parts.len() == max_parts {
                break;
            }
            parts.push(part);
            match after.strip_prefix('.') {
                Some(next) => rest = next,
                None if after.is_empty() => return Ok(parts),
                None => break,
            }
        }
        Err(TableError::Name { name: name.into() })
    }

    /// The first part of a name, and the text after it.
    fn first_part(self, text: &str) -> Option<(String, &str)> {
        for &(open, close) in self.quotes {
            if let Some(inside) = text.strip_prefix(open) {
                return Self::quoted_part(inside, close);
            }
        }
        let ends = |c: char| c.is_ascii() && !c.is_ascii_alphanumeric() && !"_$".contains(c);
        let (part, rest) = text.split_at(text.find(ends).unwrap_or(text.len()));
        let part: String = if self.folds_case { part.to_ascii_lowercase() } else { part.into() };
        Some((part, rest))
    }

    /// Reads up to the closing quote. Two in a row stand for one in the name.
    fn quoted_part(mut rest: &str, close: char) -> Option<(String, &str)> {
        let mut part: String = String::new();
        loop {
            let (piece, after) = rest.split_once(close)?;
            part.push_str(piece);
            let Some(after_doubled_quote) = after.strip_prefix(close) else {
                return Some((part, after));
            };
            part.push(close);
            rest = after_doubled_quote;
        }
    }

    pub(super) fn quote(self, part: &str) -> String {
        let (open, close) = self.quotes[0];
        format!("{open}{}{close}", part.replace(close, &format!("{close}{close}")))
    }
}

/// The parts joined by dots. If that is not a valid name, a checksum keeps it apart from others.
pub(super) fn keyspace_name(parts: &[String]) -> String {
    let name: String = parts.join(".");
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    if name.len() <= MAX_KEYSPACE_NAME && name.chars().all(is_plain) {
        return name;
    }
    let checksum: String = format!("-{:08x}", crc32fast::hash(name.as_bytes()));
    let plain = name.chars().map(|c| if is_plain(c) { c } else { '_' });
    plain.take(MAX_KEYSPACE_NAME - checksum.len()).chain(checksum.chars()).collect()
}
