//! Text from a client, cut to a fixed size for reports and logs.

use std::fmt::{self, Write};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

const SHOWN_BYTES: usize = 64;

/// `Display` shows letters of any script as they are. It escapes whatever could break a line, hide
/// text or reorder it, and marks a cut with `...`.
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
        let mut len: usize = text.len();
        let mut cut: Option<u64> = None;
        if len > SHOWN_BYTES {
            cut = Some(BuildHasherDefault::<DefaultHasher>::new().hash_one(text));
            // A character has up to three continuation bytes, and is not cut in the middle.
            len = SHOWN_BYTES;
            while len > SHOWN_BYTES - 3 && text[len] & 0b1100_0000 == 0b1000_0000 {
                len -= 1;
            }
        }
        let mut bytes: [u8; SHOWN_BYTES] = [0; SHOWN_BYTES];
        bytes[..len].copy_from_slice(&text[..len]);
        Self { bytes, len: len as u8, cut }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.bytes[..self.len.into()].utf8_chunks() {
            for character in chunk.valid().chars() {
                write_escaped(character, f)?;
            }
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
        if self.cut.is_some() {
            f.write_str("...")?;
        }
        Ok(())
    }
}

fn write_escaped(character: char, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    if character == '\'' {
        return f.write_char(character);
    }
    if character.is_ascii() {
        return write!(f, "{}", (character as u8).escape_ascii());
    }
    // `escape_debug` knows which characters are printable. It escapes a combining mark only at the
    // start of a string, and many scripts need those marks, so a letter goes first.
    let escaped: String = format!("a{character}").escape_debug().skip(1).collect();
    f.write_str(&escaped)
}

#[cfg(test)]
mod tests {
    use super::Label;

    #[test]
    fn letters_read_as_such_and_all_that_could_mislead_is_escaped() {
        let cases: [(&[u8], &str); 8] = [
            ("josé 用户 o'brien".as_bytes(), "josé 用户 o'brien"),
            ("हिन्दी".as_bytes(), "हिन्दी"),
            ("a\u{202e}b\u{2066}c\u{200f}".as_bytes(), r"a\u{202e}b\u{2066}c\u{200f}"),
            ("a\u{85}\u{2028}\u{200b}".as_bytes(), r"a\u{85}\u{2028}\u{200b}"),
            (b"a\r\n\x1b[2J\0", r"a\r\n\x1b[2J\x00"),
            (br#"\n""#, r#"\\n\""#),
            (b"\xff\xc3", r"\xff\xc3"),
            (b"", ""),
        ];
        for (text, shown) in cases {
            assert_eq!(Label::new(text).to_string(), shown);
        }
    }

    #[test]
    fn a_cut_leaves_no_half_of_a_character() {
        assert_eq!(Label::new("用".repeat(30).as_bytes()).to_string(), "用".repeat(21) + "...");
    }
}
