//! A filter as a file. `docs/formats.md` describes the layout.

mod checksum;
mod preamble;
pub(super) mod wanted;

use std::fs::{File, Metadata};
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crc32fast::Hasher;
use tempfile::NamedTempFile;

use self::checksum::Checksummed;
use self::preamble::{PREAMBLE_BYTES, Preamble, read_preamble_bytes};
use self::wanted::Wanted;
use super::set::{KeySet, SetKind};
use super::state::{Loaded, ScanStart};
use super::wire::{malformed, read_bytes, read_u64, write_bytes, write_u64};
use crate::clock::Moment;
use crate::error::SnapshotError;

const MAX_TEXT_BYTES: u64 = 4096;
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(60);

/// Whether a time is further in the future than clocks may differ.
pub(super) fn is_in_the_future(time: SystemTime) -> bool {
    time.duration_since(SystemTime::now()).is_ok_and(|ahead| ahead > MAX_CLOCK_SKEW)
}

/// Tells a file from the one that was at its path before.
#[derive(Clone, PartialEq)]
pub(super) struct FileVersion {
    modified: SystemTime,
    len: u64,
    /// Two files can have the same time and length.
    preamble: Vec<u8>,
}

/// One instant on both clocks, which turns a snapshot's date into an age.
#[derive(Clone, Copy)]
pub(super) struct Now {
    pub(super) moment: Moment,
    pub(super) time: SystemTime,
}

#[derive(Clone)]
pub(crate) struct SnapshotFile {
    pub(crate) path: PathBuf,
    pub(crate) keyspace: Arc<str>,
    pub(crate) key_kind: String,
    pub(crate) set_kind: Arc<dyn SetKind>,
}

impl SnapshotFile {
    /// The names with which the body begins, each beside what an error calls it.
    fn identity(&self) -> [(&'static str, &str); 3] {
        [
            ("key type", &self.key_kind),
            ("keyspace", &self.keyspace),
            ("set kind", self.set_kind.name()),
        ]
    }

    /// Readers see the old file or the new one, never a part. The file of a later scan is kept,
    /// since servers would take an older one for an operator's choice and load it.
    pub(super) fn save(&self, loaded: &Loaded) -> Result<(), SnapshotError> {
        let folder: &Path = match self.path.parent() {
            Some(folder) if !folder.as_os_str().is_empty() => folder,
            _ => Path::new("."),
        };
        // Readable by its owner only, as the seed in it must stay secret.
        let mut temporary: NamedTempFile = NamedTempFile::new_in(folder)?;
        let file: &mut File = temporary.as_file_mut();
        file.write_all(&[0; PREAMBLE_BYTES])?;

        let mut checksum: Hasher = Hasher::new();
        let mut body = BufWriter::new(Checksummed { inner: &mut *file, checksum: &mut checksum });
        self.write_body(&mut body, loaded)?;
        body.into_inner().map_err(io::IntoInnerError::into_error)?;
        let body_len: u64 = file.stream_position()? - PREAMBLE_BYTES as u64;

        file.rewind()?;
        file.write_all(&Preamble { body_len, body_checksum: checksum.finalize() }.encode())?;
        file.sync_all()?;
        // Only now, since the other file may have come while this one was written.
        if let Ok(true) = self.has_scan_after(loaded.start.time) {
            tracing::info!("the snapshot is from a later scan than this one, so it is kept");
            return Ok(());
        }
        temporary.persist(&self.path).map_err(|failed| failed.error)?;
        Ok(())
    }

    /// Whether the file is a valid snapshot whose scan began after `time`.
    fn has_scan_after(&self, time: SystemTime) -> Result<bool, SnapshotError> {
        let mut file: File = File::open(&self.path)?;
        file.seek(SeekFrom::Start(PREAMBLE_BYTES as u64))?;
        self.check_identity(&mut file)?;
        if read_date(&mut file)? <= time {
            return Ok(false);
        }
        // Last, so that the usual save does not read the whole of the old file.
        file.rewind()?;
        Preamble::verify(&mut file)?;
        Ok(true)
    }

    fn check_identity(&self, body: &mut dyn Read) -> Result<(), SnapshotError> {
        for (what, expected) in self.identity() {
            let found: String = read_text(body).map_err(unreadable)?;
            if found != expected {
                return Err(SnapshotError::Mismatch { what, expected: expected.into(), found });
            }
        }
        Ok(())
    }

    fn write_body(&self, body: &mut dyn Write, loaded: &Loaded) -> io::Result<()> {
        for (_, name) in self.identity() {
            write_bytes(body, name.as_bytes())?;
        }
        let began: Duration = loaded.start.time.duration_since(UNIX_EPOCH).unwrap_or_default();
        write_u64(body, began.as_nanos() as u64)?;
        write_u64(body, loaded.keys)?;
        // The format's unused field.
        write_bytes(body, b"")?;
        write_bytes(body, loaded.start.position.as_deref().unwrap_or_default().as_bytes())?;
        loaded.set.write_to(body)
    }

    pub(super) fn file_version(&self) -> io::Result<FileVersion> {
        let mut file: File = File::open(&self.path)?;
        let metadata: Metadata = file.metadata()?;
        Ok(FileVersion {
            modified: metadata.modified()?,
            len: metadata.len(),
            preamble: read_preamble_bytes(&mut file)?,
        })
    }

    /// Loads the file, unless it is not wanted. The caller decides whether the set is trusted.
    pub(super) fn load(&self, wanted: &Wanted, now: Now) -> Result<Option<Loaded>, SnapshotError> {
        let mut file: BufReader<File> = BufReader::with_capacity(1 << 16, File::open(&self.path)?);
        let preamble: Preamble = Preamble::verify(&mut file)?;
        file.seek(SeekFrom::Start(PREAMBLE_BYTES as u64))?;
        let mut checksum: Hasher = Hasher::new();
        let mut body = Checksummed { inner: file, checksum: &mut checksum }.take(preamble.body_len);

        self.check_identity(&mut body)?;
        let (start, keys) = read_scan(&mut body, now).map_err(unreadable)?;
        if !wanted.check(start.time, keys)? {
            return Ok(None);
        }
        let set_len: u64 = body.limit();
        let set: Box<dyn KeySet> =
            self.set_kind.read_from(&mut body, set_len).map_err(unreadable)?;
        if body.limit() > 0 {
            return Err(unreadable(malformed("bytes follow the set")));
        }
        // `cp` overwrites in place, so what was read need not be what was verified.
        if checksum.finalize() != preamble.body_checksum {
            return Err(SnapshotError::Checksum);
        }
        let bytes: u64 = set.bytes();
        Ok(Some(Loaded { set, bytes, keys, sample: Vec::new(), start, is_from_snapshot: true }))
    }
}

/// An error of the operating system may pass. Any other is the fault of the file's contents.
fn unreadable(error: io::Error) -> SnapshotError {
    match error.raw_os_error() {
        Some(_) => error.into(),
        None => SnapshotError::Malformed(error.to_string()),
    }
}

fn read_text(body: &mut dyn Read) -> io::Result<String> {
    String::from_utf8(read_bytes(body, MAX_TEXT_BYTES)?).map_err(|_| malformed("not UTF-8"))
}

/// When the scan began.
fn read_date(body: &mut dyn Read) -> io::Result<SystemTime> {
    let time: SystemTime = UNIX_EPOCH + Duration::from_nanos(read_u64(body)?);
    // It would never grow old, and would displace newer filters.
    if is_in_the_future(time) {
        return Err(malformed("it is dated in the future; check the clocks"));
    }
    Ok(time)
}

/// How the scan began, and how many keys it found.
fn read_scan(body: &mut dyn Read, now: Now) -> io::Result<(ScanStart, u64)> {
    let time: SystemTime = read_date(body)?;
    let moment: Moment = now.moment.minus(now.time.duration_since(time).unwrap_or_default());
    let keys: u64 = read_u64(body)?;
    let _unused: String = read_text(body)?;
    let position: String = read_text(body)?;
    let position: Option<String> = if position.is_empty() { None } else { Some(position) };
    Ok((ScanStart { moment, time, position, stand_downs: None }, keys))
}
