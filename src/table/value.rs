//! One part of a key, on its way to or from the database.
//!
//! Keys are sent as decimal and hexadecimal digits, and in no other form. So a statement needs no
//! parameters and takes one round trip, which any pooler can carry, and no key can be read as SQL.

use std::fmt;

/// What a part of a key, or a column, holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Integer,
    Text,
    Bytes,
    Uuid,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Integer(i128),
    /// UTF-8, unless a scan read it from a database that does not check.
    Text(Vec<u8>),
    Bytes(Vec<u8>),
}

impl Value {
    /// Reads a cell of a scanned page. It is an integer, or `s` and text with no comma, or `t` and
    /// text in hex, or `x` and bytes in hex.
    #[inline]
    pub(super) fn parse(cell: &str) -> Option<Self> {
        match cell.as_bytes() {
            [b's', text @ ..] => Some(Self::Text(text.into())),
            [b't', digits @ ..] => const_hex::decode(digits).ok().map(Self::Text),
            [b'x', digits @ ..] => const_hex::decode(digits).ok().map(Self::Bytes),
            _ => cell.parse().ok().map(Self::Integer),
        }
    }

    /// The ways in which programs write a UUID as text.
    pub(super) fn uuid_as_text(&self) -> Vec<Self> {
        let plain: String = self.to_string();
        let groups: [&str; 5] = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &plain[group]);
        let hyphenated: String = groups.join("-");
        let spellings: [String; 4] =
            [hyphenated.to_uppercase(), plain.to_uppercase(), hyphenated, plain];
        spellings.map(|text| Self::Text(text.into())).into()
    }

    /// The length of its digits, or a little more.
    pub(super) fn max_digits(&self) -> usize {
        match self {
            Self::Integer(_) => 40,
            Self::Text(bytes) | Self::Bytes(bytes) => 2 * bytes.len(),
        }
    }
}

/// Decimal for an integer, and otherwise hexadecimal.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(integer) => integer.fmt(f),
            Self::Text(bytes) | Self::Bytes(bytes) => f.write_str(&const_hex::encode(bytes)),
        }
    }
}
