//! What announcing a write needs of a protocol.

use futures::future::BoxFuture;

use crate::key::EncodedKey;

/// Says what a write that passed through a guard has changed.
///
/// `Answer` is the `Result` that the layers return, and `State` is the [`Lookup`](super::Lookup)'s.
pub trait Writes<K, Answer, State> {
    /// Says how a write or a delete ended.
    fn write_end(&self, state: &State, answer: &Answer) -> WriteEnd<K>;

    /// If the response to a write is still being made, calls `write` and ends that with it.
    #[doc(hidden)]
    fn end_write_with_body(&self, _answer: &mut Answer, _write: &dyn Fn() -> OpenWrite) {}
}

/// How a write ended. Each list holds further keys to announce, such as one from a `Location` header.
#[derive(Debug)]
#[non_exhaustive]
pub enum WriteEnd<K> {
    /// Nothing changed.
    Refused,
    /// It is over, and the records may now exist.
    Done(Vec<EncodedKey<K>>),
    /// It may still commit, so no "not found" is remembered for its keys for 5 s.
    Unsettled(Vec<EncodedKey<K>>),
}

/// A write that may commit until its response ends. Dropping it counts as a cancelled write.
#[doc(hidden)]
pub struct OpenWrite(pub(crate) Box<AnnounceWrite>);

/// Takes whether the write is now over.
type AnnounceWrite = dyn FnMut(bool) -> BoxFuture<'static, ()> + Send + Sync;
