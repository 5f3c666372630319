//! The snapshot file as `docs/formats.md` describes it, written apart from the library's code.

#![allow(dead_code, reason = "each test program uses a part")]

use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

pub const VERSION: usize = 8;
pub const BODY_LEN: usize = 12;
pub const BODY: usize = 28;

pub fn u64_at(file: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(file[at..at + 8].try_into().unwrap())
}

pub fn put(file: &mut [u8], at: usize, bytes: &[u8]) {
    file[at..at + bytes.len()].copy_from_slice(bytes);
}

/// Where the field ends that starts with its length at `at`.
pub fn after(file: &[u8], at: usize) -> usize {
    at + 8 + u64_at(file, at) as usize
}

pub fn date_at(file: &[u8]) -> usize {
    after(file, after(file, after(file, BODY)))
}

pub fn set_at(file: &[u8]) -> usize {
    after(file, after(file, date_at(file) + 16))
}

/// Makes both checksums right again.
pub fn reseal(file: &mut [u8]) {
    put(file, 20, &crc32fast::hash(&file[BODY..]).to_le_bytes());
    put(file, 24, &crc32fast::hash(&file[..24]).to_le_bytes());
}

/// Changes when a snapshot says that its scan began.
pub fn redate(path: &Path, time: SystemTime) {
    let mut file = std::fs::read(path).unwrap();
    let (at, nanos) = (date_at(&file), time.duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64);
    put(&mut file, at, &nanos.to_le_bytes());
    reseal(&mut file);
    std::fs::write(path, file).unwrap();
}
