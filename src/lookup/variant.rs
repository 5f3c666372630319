//! What decides whether two requests are equal, and so share a stored answer.

use std::hash::Hasher;

use siphasher::sip128::{Hasher128, SipHasher13};

use crate::key::Digest;

/// Collects what an answer depends on into a digest. Values that implement `Hash` can be hashed
/// into it, since the digest never leaves the process.
#[derive(Debug)]
pub struct Variant {
    hasher: SipHasher13,
    // One long write to the hasher costs far less than many short ones.
    buffer: [u8; Self::BUFFER],
    len: usize,
    is_private: bool,
}

impl Variant {
    /// Room for a browser's headers.
    const BUFFER: usize = 1024;

    /// The key's digest is secret, so it can seed the variant's.
    #[inline]
    pub(crate) fn of(key: Digest, service: u64) -> Self {
        let hasher: SipHasher13 = SipHasher13::new_with_keys(key.low(), key.high() ^ service);
        Self { hasher, buffer: [0; Self::BUFFER], len: 0, is_private: false }
    }

    /// Says that the answer may depend on something that cannot be added, such as an identity that
    /// the lookup cannot read. Nothing is then stored or replayed for this request.
    pub fn set_private(&mut self) {
        self.is_private = true;
    }

    /// `None` for a private request.
    #[inline]
    pub(crate) fn shared_digest(&self) -> Option<Digest> {
        (!self.is_private).then(|| self.digest())
    }

    /// Adds one field. Its length is added too, so neighbours cannot run together.
    #[inline]
    pub fn field(&mut self, bytes: &[u8]) {
        let end: usize = self.len + 1 + bytes.len();
        if bytes.len() < 255
            && let Some([len, room @ ..]) = self.buffer.get_mut(self.len..end)
        {
            *len = bytes.len() as u8;
            if !bytes.is_empty() {
                room.copy_from_slice(bytes);
            }
            self.len = end;
        } else {
            self.field_past_buffer(bytes);
        }
    }

    #[inline(never)]
    fn field_past_buffer(&mut self, bytes: &[u8]) {
        match u8::try_from(bytes.len()) {
            Ok(short) if short < u8::MAX => self.write(&[short]),
            _ => {
                self.write(&[u8::MAX]);
                self.write_usize(bytes.len());
            }
        }
        self.write(bytes);
    }

    #[inline]
    fn digest(&self) -> Digest {
        let mut hasher: SipHasher13 = self.hasher;
        hasher.write(&self.buffer[..self.len]);
        Digest(hasher.finish128().as_u128())
    }
}

impl Hasher for Variant {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        if let Some(room) = self.buffer.get_mut(self.len..self.len + bytes.len()) {
            room.copy_from_slice(bytes);
            self.len += bytes.len();
        } else {
            self.hasher.write(&self.buffer[..self.len]);
            self.hasher.write(bytes);
            self.len = 0;
        }
    }

    fn finish(&self) -> u64 {
        self.digest().low()
    }
}
