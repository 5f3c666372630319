//! A filter as a file. `docs/formats.md` describes the layout.

mod summing;

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crc32fast::Hasher;

use self::summing::Summing;
use super::set::SetKind;
use super::state::{Loaded, ScanStart};
use super::wire::{malformed, read_array, read_bytes, read_u64, write_bytes, write_u64};
use crate::clock::Moment;
use crate::error::SnapshotError;

const MAGIC: &[u8; 8] = b"MISSGRD\n";
const VERSION: u32 = 1;
/// Magic, version, the body's length and checksum, and the checksum of those four.
const PREAMBLE: usize = 8 + 4 + 8 + 4 + 4;
const MAX_TEXT: u64 = 4096;
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(60);

/// Whether a time is further in the future than clocks may differ.
pub(crate) fn lies_ahead(time: SystemTime) -> bool {
    time.duration_since(SystemTime::now()).is_ok_and(|ahead| ahead > MAX_CLOCK_SKEW)
}

/// Tells a file from the one before it: its time, its length and its preamble. Time and length
/// alone may be the same for both.
pub(super) type FileVersion = (SystemTime, u64, Vec<u8>);

#[derive(Clone)]
pub(crate) struct SnapshotFile {
    pub(crate) path: PathBuf,
    pub(crate) keyspace: Arc<str>,
    pub(crate) key_kind: String,
    pub(crate) set_kind: Arc<dyn SetKind>,
}

impl SnapshotFile {
    fn identity(&self) -> [(&'static str, &str); 3] {
        [
            ("key type", &self.key_kind),
            ("keyspace", &self.keyspace),
            ("set kind", self.set_kind.name()),
        ]
    }

    /// Readers see the old file or the new one, never a part.
    pub(super) fn save(
        &self,
        Loaded { set, keys, start, .. }: &Loaded,
    ) -> Result<(), SnapshotError> {
        let folder = self.path.parent().filter(|folder| !folder.as_os_str().is_empty());
        // Readable by its owner only, as the seed in it must stay secret.
        let mut temporary = tempfile::NamedTempFile::new_in(folder.unwrap_or(Path::new(".")))?;
        let file = temporary.as_file_mut();
        file.write_all(&[0; PREAMBLE])?;

        let mut sum = Hasher::new();
        let mut body = BufWriter::new(Summing(&mut *file, &mut sum));
        for (_, text) in self.identity() {
            write_bytes(&mut body, text.as_bytes())?;
        }
        let started = start.time.duration_since(UNIX_EPOCH).unwrap_or_default();
        write_u64(&mut body, started.as_nanos() as u64)?;
        write_u64(&mut body, *keys)?;
        // A field that readers skip.
        write_bytes(&mut body, b"")?;
        write_bytes(&mut body, start.position.as_deref().unwrap_or_default().as_bytes())?;
        set.write_to(&mut body)?;
        body.into_inner().map_err(io::IntoInnerError::into_error)?;
        let len = file.stream_position()? - PREAMBLE as u64;

        let mut preamble =
            [MAGIC, &VERSION.to_le_bytes()[..], &len.to_le_bytes(), &sum.finalize().to_le_bytes()]
                .concat();
        preamble.extend(crc32fast::hash(&preamble).to_le_bytes());
        file.rewind()?;
        file.write_all(&preamble)?;
        file.sync_all()?;
        temporary.persist(&self.path).map_err(|failed| failed.error)?;
        Ok(())
    }

    pub(super) fn file_version(&self) -> io::Result<FileVersion> {
        let mut file = File::open(&self.path)?;
        let (metadata, preamble) = (file.metadata()?, read_preamble(&mut file)?);
        Ok((metadata.modified()?, metadata.len(), preamble))
    }

    /// Loads the file if its scan began after `newest`. The set ends no stand-down yet.
    pub(super) fn load(
        &self,
        newest: Option<SystemTime>,
        now: (Moment, SystemTime),
    ) -> Result<Option<Loaded>, SnapshotError> {
        let mut file = BufReader::with_capacity(1 << 16, File::open(&self.path)?);
        let (len, sum) = verify(&mut file)?;
        file.seek(SeekFrom::Start(PREAMBLE as u64))?;
        let mut sum_as_read = Hasher::new();
        let mut body = Summing(file, &mut sum_as_read).take(len);
        let unreadable = |error: io::Error| match error.raw_os_error() {
            Some(_) => error.into(),
            None => SnapshotError::Malformed(error.to_string()),
        };

        for (what, expected) in self.identity() {
            let found = read_text(&mut body).map_err(unreadable)?;
            if found != expected {
                return Err(SnapshotError::Mismatch { what, expected: expected.into(), found });
            }
        }
        let (start, keys) = read_scan(&mut body, now).map_err(unreadable)?;
        if Some(start.time) <= newest {
            return Ok(None);
        }
        let set_len = body.limit();
        let set = self.set_kind.read_from(&mut body, set_len).map_err(unreadable)?;
        if body.limit() > 0 {
            return Err(unreadable(malformed("bytes follow the set")));
        }
        // `cp` overwrites in place, so what was read need not be what was verified.
        if sum_as_read.finalize() != sum {
            return Err(SnapshotError::Checksum);
        }
        Ok(Some(Loaded { bytes: set.bytes(), set, keys, sample: Vec::new(), start }))
    }
}

fn read_preamble(file: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut preamble = Vec::new();
    file.take(PREAMBLE as u64).read_to_end(&mut preamble)?;
    Ok(preamble)
}

/// Checks the whole file before any of it is believed. Returns the body's length and checksum.
fn verify(file: &mut dyn Read) -> Result<(u64, u32), SnapshotError> {
    let preamble = read_preamble(file)?;
    if !preamble.iter().zip(MAGIC).all(|(found, magic)| found == magic) {
        return Err(SnapshotError::NotASnapshot);
    }
    if preamble.len() < PREAMBLE {
        return Err(SnapshotError::Truncated);
    }
    let (checked, sum) = preamble.split_at(PREAMBLE - 4);
    if crc32fast::hash(checked).to_le_bytes() != sum {
        return Err(SnapshotError::Checksum);
    }
    let fields = &mut &checked[MAGIC.len()..];
    let version = u32::from_le_bytes(read_array(fields)?);
    if version != VERSION {
        return Err(SnapshotError::Version(version));
    }
    let (len, sum) = (read_u64(fields)?, u32::from_le_bytes(read_array(fields)?));
    let mut found_sum = Hasher::new();
    let found_len = io::copy(file, &mut Summing(io::sink(), &mut found_sum))?;
    if found_len < len {
        return Err(SnapshotError::Truncated);
    }
    if found_len > len || found_sum.finalize() != sum {
        return Err(SnapshotError::Checksum);
    }
    Ok((len, sum))
}

fn read_text(body: &mut dyn Read) -> io::Result<String> {
    String::from_utf8(read_bytes(body, MAX_TEXT)?).map_err(|_| malformed("not UTF-8"))
}

/// How the scan began, and how many keys it found.
fn read_scan(body: &mut dyn Read, now: (Moment, SystemTime)) -> io::Result<(ScanStart, u64)> {
    let time = UNIX_EPOCH + Duration::from_nanos(read_u64(body)?);
    // It would never grow old, and would displace newer filters.
    if lies_ahead(time) {
        return Err(malformed("it is dated in the future; check the clocks"));
    }
    let moment = now.0.minus(now.1.duration_since(time).unwrap_or_default());
    let (keys, _skipped) = (read_u64(body)?, read_text(body)?);
    let position = Some(read_text(body)?).filter(|position| !position.is_empty());
    Ok((ScanStart { moment, time, position, stand_downs: None }, keys))
}
