//! One part of a key, on its way to or from the database.
//!
//! Keys travel as decimal and hexadecimal digits, and in no other form. So a statement needs no
//! parameters and takes one round trip, which any pooler can carry, and no key can be read as SQL.

use std::fmt::{self, Write};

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
    /// Reads a cell of a scanned page: an integer, or `t` for text or `x` for bytes and then hex.
    #[inline]
    pub(super) fn parse(cell: &str) -> Option<Self> {
        match cell.as_bytes() {
            [b't', digits @ ..] => unhex(digits).map(Self::Text),
            [b'x', digits @ ..] => unhex(digits).map(Self::Bytes),
            _ => cell.parse().ok().map(Self::Integer),
        }
    }

    /// The ways in which programs write a UUID as text.
    pub(super) fn uuid_as_text(&self) -> Vec<Self> {
        let plain = self.to_string();
        let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &plain[group]);
        let hyphenated = groups.join("-");
        let spellings = [hyphenated.to_uppercase(), plain.to_uppercase(), hyphenated, plain];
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
            Self::Text(bytes) | Self::Bytes(bytes) => {
                let mut halves = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
                halves.try_for_each(|half| f.write_char(HEX[usize::from(half)].into()))
            }
        }
    }
}

const HEX: &[u8; 16] = b"0123456789abcdef";

fn unhex(digits: &[u8]) -> Option<Vec<u8>> {
    let (pairs, []) = digits.as_chunks() else { return None };
    // With no branch, since random digits would mispredict it. Letters have bit 6 set.
    let half = |digit: u8| (digit & 15) + 9 * (digit >> 6);
    let is_hex = digits.iter().fold(true, |all, digit| all & digit.is_ascii_hexdigit());
    is_hex.then(|| pairs.iter().map(|&[high, low]| half(high) << 4 | half(low)).collect())
}
