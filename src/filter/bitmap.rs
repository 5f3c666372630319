//! An exact, compressed set of integer ids.

use std::io::{self, Read, Write};

use roaring::RoaringTreemap;

use super::set::{KeySet, SetBuilder, SetKind};
use crate::error::BoxError;
use crate::key::parse_integer;

/// Memory for each range of 2^16 ids, and of 2^32, that holds any id at all.
const CONTAINER_OVERHEAD: u64 = 64;
const BITMAP_OVERHEAD: u64 = 256;
/// Overhead past this, plus a byte for each key, means that the ids are not dense.
const FREE_OVERHEAD: u64 = 8 << 20;

/// The set behind [`Filter::bitmap`](crate::Filter::bitmap).
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Bitmap;

impl SetKind for Bitmap {
    fn name(&self) -> &str {
        "bitmap"
    }

    fn builder(&self, _expected: Option<u64>) -> Result<Box<dyn SetBuilder>, BoxError> {
        Ok(Box::new(Builder { ids: Ids(RoaringTreemap::new()), keys: 0, next_check: 0 }))
    }

    fn read_from(&self, reader: &mut dyn Read, _len: u64) -> io::Result<Box<dyn KeySet>> {
        Ok(Box::new(Ids(RoaringTreemap::deserialize_from(reader)?)))
    }
}

/// Negative ids take their two's complement.
fn id(key: &[u8]) -> Option<u64> {
    parse_integer(key).or_else(|| parse_integer(key).map(i64::cast_unsigned))
}

struct Builder {
    ids: Ids,
    keys: u64,
    /// The number of keys at which the overhead is next measured.
    next_check: u64,
}

impl SetBuilder for Builder {
    fn insert(&mut self, key: &[u8]) -> Result<(), BoxError> {
        let id = id(key).ok_or("a bitmap holds 64-bit integers only; use `Filter::bloom`")?;
        self.ids.0.insert(id);
        self.keys += 1;
        if self.keys >= self.next_check {
            // Measuring walks the whole set, so it gets rarer as the set grows.
            self.next_check = self.keys + (self.keys / 64).max(4096);
            if self.ids.overhead() > FREE_OVERHEAD + self.keys {
                return Err("the ids are too sparse for a bitmap; use `Filter::bloom`".into());
            }
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<Box<dyn KeySet>, BoxError> {
        self.ids.0.optimize();
        Ok(Box::new(self.ids))
    }
}

struct Ids(RoaringTreemap);

impl Ids {
    fn overhead(&self) -> u64 {
        let mut bytes: u64 = 0;
        for (_, bitmap) in self.0.bitmaps() {
            let containers: u64 = bitmap.statistics().n_containers.into();
            bytes += BITMAP_OVERHEAD + containers * CONTAINER_OVERHEAD;
        }
        bytes
    }
}

impl KeySet for Ids {
    fn contains(&self, key: &[u8]) -> bool {
        id(key).is_none_or(|id| self.0.contains(id))
    }

    fn bytes(&self) -> u64 {
        self.0.serialized_size() as u64 + self.overhead()
    }

    fn write_to(&self, writer: &mut dyn Write) -> io::Result<()> {
        self.0.serialize_into(writer)
    }
}
