use std::io::{self, Read, Write};

/// A reader or writer that checksums the bytes that pass through it.
pub(super) struct Checksummed<'a, T> {
    pub(super) inner: T,
    pub(super) checksum: &'a mut crc32fast::Hasher,
}

impl<R: Read> Read for Checksummed<'_, R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let read: usize = self.inner.read(bytes)?;
        self.checksum.update(&bytes[..read]);
        Ok(read)
    }
}

impl<W: Write> Write for Checksummed<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written: usize = self.inner.write(bytes)?;
        self.checksum.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
