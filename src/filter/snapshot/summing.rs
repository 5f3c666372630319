use std::io::{self, Read, Write};

/// Checksums the bytes that pass through it.
pub(super) struct Summing<'a, T>(pub(super) T, pub(super) &'a mut crc32fast::Hasher);

impl<R: Read> Read for Summing<'_, R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.read(bytes).inspect(|&read| self.1.update(&bytes[..read]))
    }
}

impl<W: Write> Write for Summing<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&written| self.1.update(&bytes[..written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
