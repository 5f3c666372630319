//! Names of headers or types, which come from clients and applications and so must be bounded.

use std::fmt;

const CAPACITY: usize = u8::MAX as usize;
const LONGEST: usize = 120;

/// The names that an [`Advice`](super::advice::Advice) gives. Each is cut to 120 bytes, and those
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

    /// Leaves the name out if it does not fit.
    pub(crate) fn push(&mut self, name: &str) {
        let name: &[u8] = Self::cut(name).as_bytes();
        let start: usize = self.len.into();
        let end: usize = start + name.len();
        if end < CAPACITY {
            self.text[start..end].copy_from_slice(name);
            self.text[end] = b'\n';
            self.len = end as u8 + 1;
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
        for (nth, name) in self.iter().enumerate() {
            let separator: &str = if nth == 0 { "" } else { ", " };
            write!(f, "{separator}`{name}`")?;
        }
        Ok(())
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Names {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}
