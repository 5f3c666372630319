//! The fields that snapshots are made of. Integers are little-endian.

use std::io::{self, Read, Write};

pub(super) fn malformed(problem: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}

pub(super) fn read_array<const N: usize>(reader: &mut dyn Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes)?;
    Ok(bytes)
}

pub(super) fn read_u64(reader: &mut dyn Read) -> io::Result<u64> {
    read_array(reader).map(u64::from_le_bytes)
}

pub(super) fn write_u64(writer: &mut dyn Write, value: u64) -> io::Result<()> {
    writer.write_all(&value.to_le_bytes())
}

/// Reads a length and that many bytes. A length over `limit` is refused before any allocation.
pub(super) fn read_bytes(reader: &mut dyn Read, limit: u64) -> io::Result<Vec<u8>> {
    let len: u64 = read_u64(reader)?;
    let mut bytes: Vec<u8> = match usize::try_from(len) {
        Ok(size) if len <= limit => vec![0; size],
        _ => return Err(malformed("a length field is too large")),
    };
    reader.read_exact(&mut bytes)?;
    Ok(bytes)
}

pub(super) fn write_bytes(writer: &mut dyn Write, bytes: &[u8]) -> io::Result<()> {
    write_u64(writer, bytes.len() as u64)?;
    writer.write_all(bytes)
}
