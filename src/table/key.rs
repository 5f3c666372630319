//! The key types that columns can hold.

use bytes::Bytes;

use super::value::{Kind, Value};
use crate::key::DecodeKey;

/// A key that [`Keyspace::for_table`](crate::Keyspace::for_table) can look for: an integer, `String`,
/// `Vec<u8>`, `Bytes`, an array such as `[u8; 32]`, `Uuid`, a wrapper of one of those that was given to
/// [`newtype_key!`](crate::newtype_key), or a tuple of two to four such keys. It is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the key of a table",
    note = "use an integer, `String`, `Vec<u8>`, `Uuid` (with the `uuid` feature) or a tuple of them",
    note = "for a wrapper such as `struct UserId(i64)`, add `newtype_key!(UserId(i64));`",
    note = "for any other type, use `Keyspace::builder` with a `confirm` query"
)]
pub trait TableKey: DecodeKey + Parts {
    /// The column's name, or for a tuple an array with one name for each part.
    type Columns<'a>: Send;

    #[doc(hidden)]
    fn names<'a>(columns: Self::Columns<'a>) -> Vec<&'a str>;
}

/// A key as one value for each column.
pub trait Parts: Sized {
    const KINDS: &[Kind];

    fn to_values(&self) -> Vec<Value>;

    /// `None` for a row that no key of this type can name.
    fn from_values(values: impl Iterator<Item = Value>) -> Option<Self>;
}

/// What one column holds. rustc often names this trait in place of [`TableKey`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the key of a table",
    note = "use an integer, `String`, `Vec<u8>`, `[u8; N]` or `Uuid` (with the `uuid` feature)",
    note = "for a wrapper such as `struct UserId(i64)`, add `newtype_key!(UserId(i64));`",
    note = "for any other type, use `Keyspace::builder` with a `confirm` query"
)]
pub trait Part: DecodeKey {
    const KIND: Kind;

    fn to_value(&self) -> Value;

    fn from_value(value: Value) -> Option<Self>;
}

/// A struct that wraps a key. [`newtype_key!`](crate::newtype_key) implements it.
#[doc(hidden)]
pub trait Newtype: DecodeKey {
    type Inner;

    fn wrap(inner: Self::Inner) -> Self;

    fn inner(&self) -> &Self::Inner;
}

#[diagnostic::do_not_recommend]
impl<K: Part> TableKey for K {
    type Columns<'a> = &'a str;

    fn names<'a>(column: Self::Columns<'a>) -> Vec<&'a str> {
        vec![column]
    }
}

#[diagnostic::do_not_recommend]
impl<K: Part> Parts for K {
    const KINDS: &[Kind] = &[K::KIND];

    fn to_values(&self) -> Vec<Value> {
        vec![self.to_value()]
    }

    #[inline]
    fn from_values(mut values: impl Iterator<Item = Value>) -> Option<Self> {
        Self::from_value(values.next()?)
    }
}

#[diagnostic::do_not_recommend]
impl<K: Newtype<Inner: Part>> Part for K {
    const KIND: Kind = K::Inner::KIND;

    fn to_value(&self) -> Value {
        self.inner().to_value()
    }

    #[inline]
    fn from_value(value: Value) -> Option<Self> {
        K::Inner::from_value(value).map(K::wrap)
    }
}

macro_rules! integers {
    ($($int:ty),*) => {$(
        impl Part for $int {
            const KIND: Kind = Kind::Integer;

            fn to_value(&self) -> Value {
                // A larger `u128` is as missing as `i128::MAX`, since no column holds either.
                Value::Integer(i128::try_from(*self).unwrap_or(i128::MAX))
            }

            #[inline]
            fn from_value(value: Value) -> Option<Self> {
                let Value::Integer(integer) = value else { return None };
                Self::try_from(integer).ok()
            }
        }
    )*};
}

macro_rules! byte_strings {
    ($($bytes:ty),*) => {$(
        impl Part for $bytes {
            const KIND: Kind = Kind::Bytes;

            fn to_value(&self) -> Value {
                Value::Bytes(self.to_vec())
            }

            fn from_value(value: Value) -> Option<Self> {
                let Value::Bytes(bytes) = value else { return None };
                Some(bytes.into())
            }
        }
    )*};
}

integers!(u8, u16, u32, u64, u128, i8, i16, i32, i64, i128);
byte_strings!(Vec<u8>, Bytes);

impl<const N: usize> Part for [u8; N] {
    const KIND: Kind = Kind::Bytes;

    fn to_value(&self) -> Value {
        Value::Bytes(self.to_vec())
    }

    fn from_value(value: Value) -> Option<Self> {
        let Value::Bytes(bytes) = value else { return None };
        bytes.try_into().ok()
    }
}

impl Part for String {
    const KIND: Kind = Kind::Text;

    fn to_value(&self) -> Value {
        Value::Text(self.clone().into())
    }

    fn from_value(value: Value) -> Option<Self> {
        let (Value::Text(bytes) | Value::Bytes(bytes)) = value else { return None };
        Self::from_utf8(bytes).ok()
    }
}

#[cfg(feature = "uuid")]
impl Part for uuid::Uuid {
    const KIND: Kind = Kind::Uuid;

    fn to_value(&self) -> Value {
        Value::Bytes(self.as_bytes().into())
    }

    fn from_value(value: Value) -> Option<Self> {
        let (Value::Text(bytes) | Value::Bytes(bytes)) = value else { return None };
        Self::from_slice(&bytes).or_else(|_| Self::try_parse_ascii(&bytes)).ok()
    }
}

macro_rules! tuple {
    ($len:literal: $($part:ident $index:tt),*) => {
        impl<$($part: Part),*> TableKey for ($($part),*) {
            type Columns<'a> = [&'a str; $len];

            fn names<'a>(columns: Self::Columns<'a>) -> Vec<&'a str> {
                columns.into()
            }
        }

        impl<$($part: Part),*> Parts for ($($part),*) {
            const KINDS: &[Kind] = &[$($part::KIND),*];

            fn to_values(&self) -> Vec<Value> {
                vec![$(self.$index.to_value()),*]
            }

            fn from_values(mut values: impl Iterator<Item = Value>) -> Option<Self> {
                Some(($($part::from_value(values.next()?)?),*))
            }
        }
    };
}

tuple!(2: A 0, B 1);
tuple!(3: A 0, B 1, C 2);
tuple!(4: A 0, B 1, C 2, D 3);
