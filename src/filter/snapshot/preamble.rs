//! The first bytes of a snapshot, which give its format and the length and checksum of the rest.

use std::io::{self, Read};

use crc32fast::Hasher;

use super::checksum::Checksummed;
use crate::error::SnapshotError;
use crate::filter::wire::{read_array, read_u64};

const MAGIC: &[u8; 8] = b"MISSGRD\n";
const VERSION: u32 = 1;
/// Magic, version, the body's length and checksum, and the checksum of those four.
pub(super) const PREAMBLE_BYTES: usize = 8 + 4 + 8 + 4 + 4;

pub(super) struct Preamble {
    pub(super) body_len: u64,
    pub(super) body_checksum: u32,
}

/// Gives fewer bytes if the file is shorter.
pub(super) fn read_preamble_bytes(file: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut bytes: Vec<u8> = Vec::new();
    file.take(PREAMBLE_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Preamble {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes: Vec<u8> = MAGIC.to_vec();
        bytes.extend(VERSION.to_le_bytes());
        bytes.extend(self.body_len.to_le_bytes());
        bytes.extend(self.body_checksum.to_le_bytes());
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    fn decode(bytes: &[u8]) -> Result<Self, SnapshotError> {
        if !bytes.iter().zip(MAGIC).all(|(found, magic)| found == magic) {
            return Err(SnapshotError::NotASnapshot);
        }
        if bytes.len() < PREAMBLE_BYTES {
            return Err(SnapshotError::Truncated);
        }
        let (checked, checksum) = bytes.split_at(PREAMBLE_BYTES - 4);
        if crc32fast::hash(checked).to_le_bytes() != checksum {
            return Err(SnapshotError::Checksum);
        }
        let mut fields: &[u8] = &checked[MAGIC.len()..];
        let version: u32 = u32::from_le_bytes(read_array(&mut fields)?);
        if version != VERSION {
            return Err(SnapshotError::Version(version));
        }
        let body_len: u64 = read_u64(&mut fields)?;
        let body_checksum: u32 = u32::from_le_bytes(read_array(&mut fields)?);
        Ok(Self { body_len, body_checksum })
    }

    /// Reads the whole file and checks it, so that no field of a damaged one is ever used.
    pub(super) fn verify(file: &mut dyn Read) -> Result<Self, SnapshotError> {
        let preamble: Self = Self::decode(&read_preamble_bytes(file)?)?;
        let mut checksum: Hasher = Hasher::new();
        let len: u64 =
            io::copy(file, &mut Checksummed { inner: io::sink(), checksum: &mut checksum })?;
        if len < preamble.body_len {
            return Err(SnapshotError::Truncated);
        }
        if len > preamble.body_len || checksum.finalize() != preamble.body_checksum {
            return Err(SnapshotError::Checksum);
        }
        Ok(preamble)
    }
}
