//! Reads a log's entries, a line at a time.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};

use crate::entry::{Entry, Unreadable};
use crate::formats;
use crate::source::Source;

const MAX_LINE_BYTES: usize = 128 * 1024;
const SHOWN_BYTES: usize = 100;
const READ_AHEAD: usize = 100;

#[derive(Default)]
pub struct Skipped {
    pub count: u64,
    /// The first of them: its number, its fault and how it starts.
    pub first: Option<String>,
}

pub struct Log<'a> {
    reader: BufReader<Box<dyn Read + 'a>>,
    line: Vec<u8>,
    line_number: u64,
    skipped: Skipped,
    upcoming: VecDeque<Entry>,
}

impl<'a> Log<'a> {
    pub fn read(source: &'a mut Source) -> io::Result<Self> {
        Ok(Self {
            reader: source.text()?,
            line: Vec::new(),
            line_number: 0,
            skipped: Skipped::default(),
            upcoming: VecDeque::new(),
        })
    }

    pub fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        while self.upcoming.len() <= READ_AHEAD && self.read_line()? {
            self.line_number += 1;
            if self.line.len() > MAX_LINE_BYTES {
                self.skip(Unreadable::TooLong);
            } else if !self.line.trim_ascii().is_empty() {
                match formats::parse(&String::from_utf8_lossy(&self.line)) {
                    Ok(entry) => self.upcoming.push_back(entry),
                    Err(fault) => self.skip(fault),
                }
            }
        }
        Ok(self.upcoming.pop_front())
    }

    /// The first few entries after the last one that was returned.
    pub fn upcoming(&self) -> &VecDeque<Entry> {
        &self.upcoming
    }

    /// Reads through LF, CRLF or CR, and keeps only the start of a line that is too long.
    fn read_line(&mut self) -> io::Result<bool> {
        self.line.clear();
        let mut bytes = self.reader.by_ref().bytes();
        while let Some(byte) = bytes.next().transpose()? {
            if matches!(byte, b'\r' | b'\n') {
                if byte == b'\r' && self.reader.fill_buf()?.starts_with(b"\n") {
                    self.reader.consume(1);
                }
                return Ok(true);
            }
            if self.line.len() <= MAX_LINE_BYTES {
                self.line.push(byte);
            }
        }
        Ok(!self.line.is_empty())
    }

    fn skip(&mut self, fault: Unreadable) {
        self.skipped.count += 1;
        self.skipped.first.get_or_insert_with(|| {
            let start = self.line[..self.line.len().min(SHOWN_BYTES)].trim_ascii();
            format!("line {}: {fault}: {}", self.line_number, start.escape_ascii())
        });
    }

    pub fn into_skipped(self) -> Skipped {
        self.skipped
    }
}
