//! The user's function, without its key type.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::error::BoxError;
use crate::key::{DecodeKey, EncodedKey};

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

pub(crate) type KeyText = Box<[u8]>;
type Found = Result<Vec<KeyText>, BoxError>;
type Call = dyn for<'a> Fn(Vec<&'a [u8]>) -> BoxFuture<'a, Found> + Send + Sync;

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
        Fut: Future<Output = Result<Vec<K>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let existing = Arc::new(existing);
        let call: Box<Call> = Box::new(move |keys| {
            let existing = existing.clone();
            Box::pin(async move {
                let keys: Option<_> = keys.into_iter().map(K::decode).collect();
                let keys = keys.ok_or("`DecodeKey::decode` refused what `Key::encode` wrote")?;
                let found = existing(keys).await.map_err(Into::into)?;
                Ok(found.iter().map(|key| EncodedKey::new(key).as_bytes().into()).collect())
            })
        });
        Self { call, is_exact: false, statements: 1, after_disagreement: Box::new(|| {}) }
    }

    pub(super) async fn run(&self, keys: Vec<&[u8]>) -> Found {
        let found = AssertUnwindSafe((self.call)(keys)).catch_unwind().await;
        found.unwrap_or_else(|_| Err("the query panicked".into()))
    }
}
