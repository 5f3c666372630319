//! The user's function, without its key type.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::thread;

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::error::BoxError;
use crate::key::{DecodeKey, EncodedKey, Key};

/// What a confirm query knows of the keys that it was asked about. Those in neither list are missing.
///
/// See [`confirm_or_unsure`](crate::KeyspaceBuilder::confirm_or_unsure).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Confirmation<K> {
    /// The keys whose records exist.
    pub existing: Vec<K>,
    /// The keys that the query could not look up. Their requests are not rejected, and the miss limit
    /// treats their keys as unknown.
    pub unsure: Vec<K>,
}

/// A key in its portable encoding.
pub(crate) type KeyText = Box<[u8]>;
type Answer = Result<Confirmation<KeyText>, BoxError>;
type Call = dyn for<'a> Fn(&'a [&'a [u8]]) -> BoxFuture<'a, Answer> + Send + Sync;

pub(crate) struct Query {
    call: Box<Call>,
    /// The crate wrote it: it answers for every key, as that key was asked, or fails.
    pub(crate) is_exact: bool,
    /// How many statements storage runs for one call.
    pub(crate) statements: u32,
    /// Called when the query has left out a key that the handler found.
    pub(crate) after_disagreement: Box<dyn Fn() + Send + Sync>,
}

impl Query {
    pub(crate) fn new<K, F, Fut, E>(existing: F) -> Self
    where
        K: DecodeKey,
        F: Fn(Vec<K>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Confirmation<K>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let existing: Arc<F> = Arc::new(existing);
        let call: Box<Call> = Box::new(move |keys| {
            let existing: Arc<F> = existing.clone();
            Box::pin(async move {
                let keys: Option<Vec<K>> = keys.iter().map(|key| K::decode(key)).collect();
                let keys: Vec<K> =
                    keys.ok_or("`DecodeKey::decode` refused what `Key::encode` wrote")?;
                let answer: Confirmation<K> = existing(keys).await.map_err(Into::into)?;
                Ok(Confirmation {
                    existing: encode(&answer.existing),
                    unsure: encode(&answer.unsure),
                })
            })
        });
        Self { call, is_exact: false, statements: 1, after_disagreement: Box::new(|| {}) }
    }

    pub(super) async fn run(&self, keys: &[&[u8]]) -> Answer {
        let answer: thread::Result<Answer> =
            AssertUnwindSafe((self.call)(keys)).catch_unwind().await;
        answer.unwrap_or_else(|_| Err("the query panicked".into()))
    }
}

fn encode(keys: &[impl Key]) -> Vec<KeyText> {
    keys.iter().map(|key| EncodedKey::new(key).as_bytes().into()).collect()
}
