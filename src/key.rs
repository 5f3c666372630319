//! Typed keys and their portable encoding.

use std::fmt;
use std::marker::PhantomData;
use std::num::NonZero;

use siphasher::sip128::SipHasher13;
use smallvec::SmallVec;

/// A key whose encoding is longer than this is never rejected or remembered.
pub const MAX_KEY_BYTES: usize = 8 * 1024;

/// A value that names a record, such as an id or a slug.
///
/// These types are keys. `usize` is not, since its range differs between platforms: use `u64`.
///
/// | Type | Encoding |
/// |---|---|
/// | `u8` to `u128`, `i8` to `i128` | Decimal digits, no leading zeros, `-` if negative |
/// | `String`, `Vec<u8>`, `Bytes`, and arrays such as `[u8; 32]` | The bytes as they are |
/// | `Uuid`, with the `uuid` feature | Lower case with hyphens |
/// | Tuples of two to four keys | The parts joined by `/`, with `%` and `/` in a part written `%25` and `%2F` |
///
/// [`newtype_key!`](crate::newtype_key) makes a key of a wrapper such as `UserId(i64)`. For any other
/// type, implement this trait, and add [`DecodeKey`] to use it with a confirm query.
/// Two keys that name one record must encode alike. The encoding is saved in snapshots and sent to
/// other instances, so it must never change. Here is a key for a column that ignores case:
///
/// ```
/// use tower_miss_guard::{Key, KeyBytes};
///
/// struct Login(String);
///
/// impl Key for Login {
///     fn kind() -> String {
///         "login".into()
///     }
///
///     fn encode(&self, out: &mut KeyBytes) {
///         out.push(self.0.to_lowercase().as_bytes());
///     }
///
///     fn is_encoding(bytes: &[u8]) -> bool {
///         str::from_utf8(bytes).is_ok_and(|login| login == login.to_lowercase())
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a key",
    note = "use `String` for `&str`, and `u64` for `usize`",
    note = "`Uuid` needs this crate's `uuid` feature; for a type of your own, implement `Key`",
    note = "for a wrapper such as `struct UserId(i64)`, add `newtype_key!(UserId(i64));`"
)]
pub trait Key: Send + Sync + 'static {
    /// A stable name for the encoding. A snapshot or feed message of another kind is refused.
    fn kind() -> String;

    /// Appends this key's encoding.
    fn encode(&self, out: &mut KeyBytes);

    /// Whether [`encode`](Key::encode) can produce these bytes. If another program announces a key
    /// for which this is false, the keyspace cannot tell which record is new, and rebuilds its filter.
    fn is_encoding(_bytes: &[u8]) -> bool {
        true
    }
}

/// A key that can be read back from its encoding, so that it can be handed to a
/// [confirm query](crate::KeyspaceBuilder::confirm). All of this crate's key types are.
///
/// ```
/// use tower_miss_guard::{DecodeKey, Key, KeyBytes};
///
/// struct Slug(String);
///
/// impl Key for Slug {
///     fn kind() -> String {
///         "slug".into()
///     }
///
///     fn encode(&self, out: &mut KeyBytes) {
///         out.push(self.0.as_bytes());
///     }
/// }
///
/// impl DecodeKey for Slug {
///     fn decode(bytes: &[u8]) -> Option<Self> {
///         String::decode(bytes).map(Slug)
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be handed to a confirm query",
    note = "implement `DecodeKey` for it, to read back what its `Key::encode` writes"
)]
pub trait DecodeKey: Key + Sized {
    /// The key that has this encoding, if there is one.
    fn decode(bytes: &[u8]) -> Option<Self>;
}

/// An integer key of up to 64 bits, which `Filter::bitmap` needs.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an integer key",
    note = "a bitmap holds integers of up to 64 bits; use `Filter::bloom` for other keys"
)]
pub trait IntegerKey: Key {}

/// Makes a key of a struct that wraps one, such as `UserId(i64)`.
///
/// ```
/// struct UserId(i64);
/// tower_miss_guard::newtype_key!(UserId(i64));
/// ```
///
/// The struct can then go wherever the wrapped key can: in a confirm query, in `Keyspace::for_table`,
/// in a bitmap, or in a tuple. It has the same encoding and the same [`kind`](Key::kind), so snapshots
/// stay valid when you begin to wrap a key.
///
/// Call it where the field is visible. The crate wraps keys that it reads from the table, and keys
/// that it has encoded, without calling your constructor.
#[macro_export]
macro_rules! newtype_key {
    ($name:ident($inner:ty)) => {
        impl $crate::Key for $name {
            fn kind() -> ::std::string::String {
                <$inner as $crate::Key>::kind()
            }

            #[inline]
            fn encode(&self, out: &mut $crate::KeyBytes) {
                <$inner as $crate::Key>::encode(&self.0, out);
            }

            fn is_encoding(bytes: &[u8]) -> bool {
                <$inner as $crate::Key>::is_encoding(bytes)
            }
        }

        impl $crate::DecodeKey for $name {
            fn decode(bytes: &[u8]) -> ::std::option::Option<Self> {
                <$inner as $crate::DecodeKey>::decode(bytes).map(Self)
            }
        }

        // Without `for<'a>`, a bound that does not hold would be an error.
        impl $crate::IntegerKey for $name where for<'a> $inner: $crate::IntegerKey {}

        $crate::__newtype_table_key!($name($inner));
    };
}

/// A `cfg` inside `newtype_key!` would test the features of the crate that calls it.
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __newtype_table_key {
    ($name:ident($inner:ty)) => {
        impl $crate::table::Newtype for $name {
            type Inner = $inner;

            fn wrap(inner: $inner) -> Self {
                Self(inner)
            }

            fn inner(&self) -> &$inner {
                &self.0
            }
        }
    };
}

#[cfg(not(any(feature = "postgres", feature = "mysql", feature = "sqlite")))]
#[doc(hidden)]
#[macro_export]
macro_rules! __newtype_table_key {
    ($name:ident($inner:ty)) => {};
}

/// The buffer that a [`Key`] is encoded into. Short keys need no allocation.
#[derive(Clone, Debug, Default)]
pub struct KeyBytes(pub(crate) SmallVec<[u8; 48]>);

impl KeyBytes {
    /// Appends bytes.
    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn push_part(&mut self, part: &impl Key) {
        for &byte in EncodedKey::new(part).as_bytes() {
            match byte {
                b'%' => self.push(b"%25"),
                b'/' => self.push(b"%2F"),
                _ => self.0.push(byte),
            }
        }
    }
}

/// A key of type `K`, encoded.
pub struct EncodedKey<K> {
    bytes: KeyBytes,
    /// Makes requests with the same key count as distinct misses. Nothing else reads it.
    pub(crate) qualifier: u64,
    kind: PhantomData<fn(K) -> K>,
}

impl<K: Key> EncodedKey<K> {
    /// Encodes a key.
    #[inline]
    pub fn new(key: &K) -> Self {
        Self::written(|out| key.encode(out))
    }
}

impl<K> EncodedKey<K> {
    #[inline]
    pub(crate) fn written(write: impl FnOnce(&mut KeyBytes)) -> Self {
        let mut key = Self { bytes: KeyBytes::default(), qualifier: 0, kind: PhantomData };
        write(&mut key.bytes);
        key
    }

    #[inline]
    pub(crate) fn untyped(self) -> EncodedKey<()> {
        EncodedKey { bytes: self.bytes, qualifier: self.qualifier, kind: PhantomData }
    }

    /// The encoding.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes.0
    }
}

impl<K> fmt::Debug for EncodedKey<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "EncodedKey(\"{}\")", self.as_bytes().escape_ascii())
    }
}

/// A keyed digest. Clients cannot aim collisions at it, as they do not know the seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Digest(pub(crate) u128);

impl Digest {
    #[inline]
    pub(crate) fn of(hasher: &SipHasher13, bytes: &[u8]) -> Self {
        Self(hasher.hash(bytes).as_u128())
    }

    pub(crate) fn low(self) -> u64 {
        self.0 as u64
    }

    pub(crate) fn tag(self) -> Option<NonZero<u64>> {
        NonZero::new(self.low())
    }

    pub(crate) fn high(self) -> u64 {
        (self.0 >> 64) as u64
    }
}

/// An encoded key with its digest, so that it is hashed once for each request.
#[derive(Clone, Copy)]
pub(crate) struct HashedKey<'k> {
    pub(crate) bytes: &'k [u8],
    pub(crate) digest: Digest,
}

pub(crate) fn secret_seed() -> Result<[u8; 16], getrandom::Error> {
    let mut seed = [0; 16];
    getrandom::fill(&mut seed)?;
    Ok(seed)
}

/// Reads back the encoding of an integer.
pub(crate) fn parse_integer<T: std::str::FromStr>(bytes: &[u8]) -> Option<T> {
    str::from_utf8(bytes).ok()?.parse().ok()
}

macro_rules! integer_keys {
    ($($int:ty)*) => {$(
        impl Key for $int {
            fn kind() -> String {
                stringify!($int).into()
            }

            #[inline]
            fn encode(&self, out: &mut KeyBytes) {
                out.push(itoa::Buffer::new().format(*self).as_bytes());
            }

            fn is_encoding(bytes: &[u8]) -> bool {
                parse_integer::<Self>(bytes).is_some_and(|n| EncodedKey::new(&n).as_bytes() == bytes)
            }
        }

        impl DecodeKey for $int {
            fn decode(bytes: &[u8]) -> Option<Self> {
                parse_integer(bytes)
            }
        }
    )*};
}

integer_keys!(u8 u16 u32 u64 u128 i8 i16 i32 i64 i128);

macro_rules! bitmap_keys {
    ($($int:ty)*) => {$(impl IntegerKey for $int {})*};
}

bitmap_keys!(u8 u16 u32 u64 i8 i16 i32 i64);

impl Key for String {
    fn kind() -> String {
        "string".into()
    }

    fn encode(&self, out: &mut KeyBytes) {
        out.push(self.as_bytes());
    }

    fn is_encoding(bytes: &[u8]) -> bool {
        str::from_utf8(bytes).is_ok()
    }
}

impl DecodeKey for String {
    fn decode(bytes: &[u8]) -> Option<Self> {
        str::from_utf8(bytes).ok().map(Self::from)
    }
}

macro_rules! byte_keys {
    ($($bytes:ty),*) => {$(
        impl Key for $bytes {
            fn kind() -> String {
                "bytes".into()
            }

            fn encode(&self, out: &mut KeyBytes) {
                out.push(self);
            }
        }

        impl DecodeKey for $bytes {
            fn decode(bytes: &[u8]) -> Option<Self> {
                Some(bytes.to_vec().into())
            }
        }
    )*};
}

byte_keys!(Vec<u8>, bytes::Bytes);

impl<const N: usize> Key for [u8; N] {
    fn kind() -> String {
        format!("bytes{N}")
    }

    #[inline]
    fn encode(&self, out: &mut KeyBytes) {
        out.push(self);
    }

    fn is_encoding(bytes: &[u8]) -> bool {
        bytes.len() == N
    }
}

impl<const N: usize> DecodeKey for [u8; N] {
    fn decode(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok()
    }
}

#[cfg(feature = "uuid")]
impl Key for uuid::Uuid {
    fn kind() -> String {
        "uuid".into()
    }

    fn encode(&self, out: &mut KeyBytes) {
        out.push(self.hyphenated().encode_lower(&mut Self::encode_buffer()).as_bytes());
    }

    fn is_encoding(bytes: &[u8]) -> bool {
        Self::try_parse_ascii(bytes).is_ok_and(|id| EncodedKey::new(&id).as_bytes() == bytes)
    }
}

#[cfg(feature = "uuid")]
impl DecodeKey for uuid::Uuid {
    fn decode(bytes: &[u8]) -> Option<Self> {
        Self::try_parse_ascii(bytes).ok()
    }
}

fn unescape(part: &[u8]) -> Vec<u8> {
    percent_encoding::percent_decode(part).collect()
}

fn decode_part<K: DecodeKey>(part: Option<&[u8]>) -> Option<K> {
    K::decode(&unescape(part?))
}

fn is_part<K: Key>(part: Option<&[u8]>) -> bool {
    let Some(part) = part else { return false };
    let mut escapes = part.split(|&byte| byte == b'%').skip(1);
    escapes.all(|rest| rest.starts_with(b"25") || rest.starts_with(b"2F"))
        && K::is_encoding(&unescape(part))
}

macro_rules! tuple_key {
    ($first:ident $(, $part:ident $index:tt)*) => {
        impl<$first: Key, $($part: Key),*> Key for ($first, $($part),*) {
            fn kind() -> String {
                format!("({})", [$first::kind(), $($part::kind()),*].join(","))
            }

            fn encode(&self, out: &mut KeyBytes) {
                out.push_part(&self.0);
                $(
                    out.push(b"/");
                    out.push_part(&self.$index);
                )*
            }

            fn is_encoding(bytes: &[u8]) -> bool {
                let mut parts = bytes.split(|&byte| byte == b'/');
                is_part::<$first>(parts.next())
                    $(&& is_part::<$part>(parts.next()))*
                    && parts.next().is_none()
            }
        }

        impl<$first: DecodeKey, $($part: DecodeKey),*> DecodeKey for ($first, $($part),*) {
            fn decode(bytes: &[u8]) -> Option<Self> {
                let mut parts = bytes.split(|&byte| byte == b'/');
                Some((decode_part(parts.next())?, $(decode_part::<$part>(parts.next())?),*))
            }
        }
    };
}

tuple_key!(A, B 1);
tuple_key!(A, B 1, C 2);
tuple_key!(A, B 1, C 2, D 3);
