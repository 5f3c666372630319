//! A place in the stream, and the proof that nothing after it has been lost.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use redis::{FromRedisValue, Value};

use crate::error::BoxError;

/// The id of a stream entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EntryId {
    /// Redis's time when it took the entry.
    pub(super) millis: u64,
    pub(super) sequence: u64,
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.millis, self.sequence)
    }
}

impl FromStr for EntryId {
    type Err = BoxError;

    fn from_str(text: &str) -> Result<Self, BoxError> {
        let (millis, sequence) = text.split_once('-').ok_or("not the id of a stream entry")?;
        Ok(Self { millis: millis.parse()?, sequence: sequence.parse()? })
    }
}

/// An entry's id, and how many entries the stream had taken by then.
///
/// Ids have holes, so only the count shows that an entry was trimmed unread.
#[derive(Clone, Debug, Default)]
pub(super) struct Position {
    /// Names the stream and the server's history. Counts from two epochs cannot be compared.
    pub(super) epoch: String,
    pub(super) id: EntryId,
    pub(super) count: u64,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.epoch, self.id, self.count)
    }
}

impl FromStr for Position {
    type Err = BoxError;

    fn from_str(text: &str) -> Result<Self, BoxError> {
        let [epoch, id, count] = text.split('/').collect::<Vec<_>>()[..] else {
            return Err("not a position in a Redis stream".into());
        };
        Ok(Self { epoch: epoch.into(), id: id.parse()?, count: count.parse()? })
    }
}

/// The reply to `XINFO STREAM`, or one group in the reply to `XINFO GROUPS`.
pub(super) type Fields = HashMap<String, Value>;

pub(super) fn field<T: FromRedisValue>(fields: &Fields, name: &str) -> Result<T, BoxError> {
    let missing = || format!("XINFO gives no `{name}`; the feed needs Redis 7.0 or later");
    Ok(T::from_redis_value_ref(fields.get(name).ok_or_else(missing)?)?)
}

/// The stream as one transaction saw it.
pub(super) struct Extent {
    pub(super) end: Position,
    length: u64,
    last_deleted: EntryId,
}

impl Extent {
    pub(super) fn new(epoch: String, stream: &Fields) -> Result<Self, BoxError> {
        let id = |name| field::<String>(stream, name)?.parse::<EntryId>();
        let count = field(stream, "entries-added")?;
        Ok(Self {
            end: Position { epoch, id: id("last-generated-id")?, count },
            length: field(stream, "length")?,
            last_deleted: id("max-deleted-entry-id")?,
        })
    }

    /// How many entries were added after `from`, if the stream still has every one of them.
    pub(super) fn kept_after(&self, from: &Position) -> Option<u64> {
        let added: u64 = self.end.count.checked_sub(from.count)?;
        let is_same_stream: bool = from.epoch == self.end.epoch && from.id <= self.end.id;
        let was_trimmed: bool = added > self.length;
        let was_deleted_from: bool = self.last_deleted > from.id;
        (is_same_stream && !was_trimmed && !was_deleted_from).then_some(added)
    }
}
