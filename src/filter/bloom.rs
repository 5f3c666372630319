//! A Bloom filter split by key hash into parts that fit a processor's cache.
//!
//! One large filter misses the cache on every bit it sets. Here keys wait in a buffer for each part,
//! and are set a few thousand at a time.
//!
//! A *tier* is a list of parts that is sized for a number of keys. The first takes the expected
//! number. Any further keys go to a second tier, which is sized once their number is known. So a
//! guess that is too low cannot raise the false-positive rate.

use std::f64::consts::LN_2;
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::ops::RangeInclusive;
use std::sync::Mutex;
use std::thread;

use siphasher::sip::SipHasher13;

use super::part::{KeyHash, PART_SEED, Part};
use super::set::{KeySet, SetBuilder, SetKind};
use super::wire::{malformed, read_array, read_bytes, read_u64, write_bytes, write_u64};
use crate::error::{BoxError, ConfigError};
use crate::key::secret_seed;
use crate::sync::lock;

const KEYS_PER_PART: u64 = 200_000;
const MAX_PARTS: u64 = 1 << 16;
/// A smaller filter would save a few kilobytes and have a less even rate.
const MIN_KEYS_PER_PART: u64 = 16_384;
/// The share of the false-positive rate that is kept back for the second tier.
const SECOND_TIER_SHARE: f64 = 0.04;
/// A part is this many times as large as its buffer.
const PART_TO_BUFFER_RATIO: usize = 6;
const MIN_BUFFER_LEN: usize = 1024;
const MIN_PARTS_FOR_TWO_THREADS: usize = 16;
const CACHE_LINE: usize = 64;
const OVERFLOW_CHUNK_KEYS: usize = 1 << 16;
const MAX_HASH_FUNCTIONS: u32 = 64;

/// The set behind [`Filter::bloom`](crate::Filter::bloom).
#[derive(Clone, Copy, Debug)]
pub struct Bloom {
    rate: f64,
}

impl Bloom {
    pub(crate) const DEFAULT_RATE: f64 = 0.001;

    /// A Bloom filter that lets at most this share of missing keys through.
    ///
    /// # Errors
    ///
    /// Unless the rate is at least 1e-12 and below 1.
    pub fn new(false_positive_rate: f64) -> Result<Self, ConfigError> {
        let valid = (1e-12..1.0).contains(&false_positive_rate);
        ConfigError::unless(valid, "false_positive_rate", "must be in 1e-12..1")?;
        Ok(Self { rate: false_positive_rate })
    }
}

impl SetKind for Bloom {
    fn name(&self) -> &str {
        "bloom"
    }

    fn builder(&self, expected: Option<u64>) -> Result<Box<dyn SetBuilder>, BoxError> {
        let hasher = SipHasher13::new_with_key(&secret_seed().map_err(|error| error.to_string())?);
        let room: u64 = expected.unwrap_or(0).min(MAX_PARTS * KEYS_PER_PART);
        let first: Option<TierBuilder> =
            (room > 0).then(|| TierBuilder::new(room, self.rate * (1.0 - SECOND_TIER_SHARE)));
        Ok(Box::new(Builder { hasher, rate: self.rate, room, first, overflow: Vec::new() }))
    }

    fn read_from(&self, reader: &mut dyn Read, len: u64) -> io::Result<Box<dyn KeySet>> {
        let hasher = SipHasher13::new_with_key(&read_array(reader)?);
        let mut tiers: Vec<Vec<Part>> = Vec::new();
        for _ in 0..read_count(reader, 0..=2)? {
            let mut parts: Vec<Part> = Vec::new();
            for _ in 0..read_count(reader, 1..=MAX_PARTS)? {
                parts.push(read_part(reader, len)?);
            }
            tiers.push(parts);
        }
        Ok(Box::new(Tiers { hasher, tiers }))
    }
}

fn read_count(reader: &mut dyn Read, valid: RangeInclusive<u64>) -> io::Result<u64> {
    let count: u64 = read_u64(reader)?;
    if !valid.contains(&count) {
        return Err(malformed("a count is out of range"));
    }
    Ok(count)
}

fn read_part(reader: &mut dyn Read, max_bytes: u64) -> io::Result<Part> {
    let part: Part = Part::from_bytes(read_bytes(reader, max_bytes)?).map_err(malformed)?;
    let bits: u64 = part.len();
    let functions: u32 = part.number_of_hash_functions();
    if bits == 0 || functions > MAX_HASH_FUNCTIONS || part.seed() != *PART_SEED {
        return Err(malformed("a part of the filter has an impossible shape"));
    }
    Ok(part)
}

/// The size of each part of a tier, and its number of hash functions.
#[derive(Clone, Copy)]
struct Shape {
    bytes: usize,
    functions: f64,
}

impl Shape {
    /// The ideal number of hash functions is rounded down, which saves time for almost no memory.
    fn new(keys: u64, rate: f64) -> Self {
        let functions = (-rate.log2()).floor().max(1.0);
        let bits_per_key = -functions / (-rate.powf(functions.recip())).ln_1p();
        Self { bytes: (keys as f64 * bits_per_key / 8.0).ceil() as usize, functions }
    }

    fn part(self) -> Result<Part, BoxError> {
        // `bloomfilter` takes the number of keys for which that many functions are ideal.
        let keys = (self.bytes as f64 * 8.0 * LN_2 / self.functions).ceil() as usize;
        Ok(Part::new_with_seed(self.bytes, keys, PART_SEED)?)
    }
}

struct TierBuilder {
    rate: f64,
    shape: Shape,
    buffer_len: usize,
    buffers: Vec<Vec<KeyHash>>,
    /// Made when the buffers first fill, so that a guess that is far too high costs nothing.
    parts: Vec<Part>,
}

impl TierBuilder {
    fn new(keys: u64, rate: f64) -> Self {
        let parts = keys.div_ceil(KEYS_PER_PART).clamp(1, MAX_PARTS);
        let shape = Shape::new(keys.div_ceil(parts).max(MIN_KEYS_PER_PART), rate);
        Self {
            rate,
            shape,
            buffer_len: (shape.bytes / PART_TO_BUFFER_RATIO / size_of::<KeyHash>())
                .max(MIN_BUFFER_LEN),
            buffers: vec![Vec::new(); parts as usize],
            parts: Vec::new(),
        }
    }

    /// A tier of just the size for these keys.
    fn exactly(keys: Vec<Vec<KeyHash>>, rate: f64) -> Result<Vec<Part>, BoxError> {
        let mut tier = Self::new(keys.iter().map(|chunk| chunk.len() as u64).sum(), rate);
        for key in keys.into_iter().flatten() {
            tier.insert(key)?;
        }
        tier.flush()?;
        Ok(tier.parts)
    }

    #[inline]
    fn insert(&mut self, key: KeyHash) -> Result<(), BoxError> {
        let index = key.part_index(self.buffers.len());
        let buffer = &mut self.buffers[index];
        // `Vec` would double its capacity past the length at which the buffer is flushed.
        if buffer.len() == buffer.capacity() {
            buffer.reserve_exact((buffer.len() * 8).clamp(1, self.buffer_len - buffer.len()));
        }
        buffer.push(key);
        // Keys spread evenly, so when one buffer is full the others nearly are.
        if buffer.len() == self.buffer_len { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<(), BoxError> {
        while self.parts.len() < self.buffers.len() {
            self.parts.push(self.shape.part()?);
        }
        let is_worth_a_thread: bool = self.parts.len() >= MIN_PARTS_FOR_TWO_THREADS;
        let worth_prefetching: usize = self.buffer_len / 4;
        let work = Mutex::new(self.parts.iter_mut().zip(&mut self.buffers));
        let next = || lock(&work).next();
        let set_bits = || {
            while let Some((part, buffer)) = next() {
                // A key that repeats fills its own buffer and leaves the others nearly empty.
                if buffer.len() >= worth_prefetching {
                    prefetch(part);
                }
                for key in buffer.drain(..) {
                    part.set(&key);
                }
            }
        };
        thread::scope(|scope| {
            if is_worth_a_thread {
                // If no thread can be started, this one does all the work.
                let _ = thread::Builder::new().spawn_scoped(scope, set_bits);
            }
            set_bits();
        });
        Ok(())
    }

    fn finish(mut self) -> Result<Vec<Part>, BoxError> {
        if self.parts.is_empty() {
            return Self::exactly(self.buffers, self.rate);
        }
        self.flush()?;
        Ok(self.parts)
    }
}

/// Reading a part in order brings it into the cache far faster than scattered writes would.
fn prefetch(part: &Part) {
    black_box(part.as_slice().iter().step_by(CACHE_LINE).fold(0, |any, byte| any | byte));
}

struct Builder {
    hasher: SipHasher13,
    rate: f64,
    /// How many more keys the first tier takes.
    room: u64,
    first: Option<TierBuilder>,
    /// The keys for the second tier. They are kept in chunks, so that they are never copied to make
    /// room, and are freed as they are used.
    overflow: Vec<Vec<KeyHash>>,
}

impl SetBuilder for Builder {
    fn insert(&mut self, key: &[u8]) -> Result<(), BoxError> {
        let key = KeyHash(self.hasher.hash(key));
        if self.room > 0
            && let Some(first) = &mut self.first
        {
            self.room -= 1;
            return first.insert(key);
        }
        match self.overflow.last_mut() {
            Some(chunk) if chunk.len() < OVERFLOW_CHUNK_KEYS => chunk.push(key),
            _ => self.overflow.push(vec![key]),
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Box<dyn KeySet>, BoxError> {
        let Self { hasher, mut rate, first, overflow, .. } = *self;
        let mut tiers: Vec<Vec<Part>> = Vec::new();
        if let Some(first) = first {
            rate *= SECOND_TIER_SHARE;
            tiers.push(first.finish()?);
        }
        if !overflow.is_empty() {
            tiers.push(TierBuilder::exactly(overflow, rate)?);
        }
        Ok(Box::new(Tiers { hasher, tiers }))
    }
}

struct Tiers {
    hasher: SipHasher13,
    tiers: Vec<Vec<Part>>,
}

impl KeySet for Tiers {
    fn contains(&self, key: &[u8]) -> bool {
        let key = KeyHash(self.hasher.hash(key));
        self.tiers.iter().any(|parts| parts[key.part_index(parts.len())].check(&key))
    }

    fn bytes(&self) -> u64 {
        let parts = self.tiers.iter().flatten();
        parts.map(|part| (part.as_slice().len() + size_of::<Part>()) as u64).sum()
    }

    fn write_to(&self, writer: &mut dyn Write) -> io::Result<()> {
        writer.write_all(&self.hasher.key())?;
        write_u64(writer, self.tiers.len() as u64)?;
        for parts in &self.tiers {
            write_u64(writer, parts.len() as u64)?;
            for part in parts {
                write_bytes(writer, part.as_slice())?;
            }
        }
        Ok(())
    }
}
