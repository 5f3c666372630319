//! Text from a client, cut to a fixed size for reports and logs.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

const SHOWN_BYTES: usize = 64;

/// `Display` escapes all but printable ASCII, and marks a cut with `...`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Label {
    bytes: [u8; SHOWN_BYTES],
    len: u8,
    /// The hash of a text that was cut, so that long texts which start alike stay apart.
    cut: Option<u64>,
}

impl Label {
    #[inline]
    pub(crate) fn new(text: &[u8]) -> Self {
        let (mut bytes, len) = ([0; SHOWN_BYTES], text.len().min(SHOWN_BYTES));
        bytes[..len].copy_from_slice(&text[..len]);
        let hash = || BuildHasherDefault::<DefaultHasher>::new().hash_one(text);
        Self { bytes, len: len as u8, cut: (text.len() > len).then(hash) }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cut = if self.cut.is_some() { "..." } else { "" };
        write!(f, "{}{cut}", self.bytes[..self.len.into()].escape_ascii())
    }
}
