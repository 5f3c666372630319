//! Names of headers or types, which come from clients and applications and so must be bounded.

use std::fmt;

const CAPACITY: usize = u8::MAX as usize;
const LONGEST: usize = 120;

/// The names that an [`Advice`](super::advice::Advice) blames. Each is cut to 120 bytes, and those
/// that do not fit in 255 bytes are left out. `Display` lists them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Names {
    /// Each name ends with a line feed.
    text: [u8; CAPACITY],
    len: u8,
}

impl Names {
    pub(crate) const NONE: Self = Self { text: [0; CAPACITY], len: 0 };

    pub(crate) fn cut(name: &str) -> &str {
        &name[..name.floor_char_boundary(LONGEST)]
    }

    pub(crate) fn push(&mut self, name: &str) {
        let (start, name) = (usize::from(self.len), Self::cut(name));
        if let Some([room @ .., end]) = self.text.get_mut(start..=start + name.len()) {
            room.copy_from_slice(name.as_bytes());
            *end = b'\n';
            self.len += name.len() as u8 + 1;
        }
    }

    /// Each name in turn.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        str::from_utf8(&self.text[..self.len.into()]).unwrap_or_default().lines()
    }

    /// Whether there is no name.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl fmt::Debug for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter()
            .enumerate()
            .try_for_each(|(nth, name)| write!(f, "{}`{name}`", if nth == 0 { "" } else { ", " }))
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Names {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}
