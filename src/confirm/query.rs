//! The user's function, without its key type.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::error::BoxError;
use crate::key::{DecodeKey, EncodedKey};

pub(crate) type KeyText = Box<[u8]>;
type Found = Result<Vec<KeyText>, BoxError>;
type Call = dyn for<'a> Fn(Vec<&'a [u8]>) -> BoxFuture<'a, Found> + Send + Sync;

pub(crate) struct Query {
    call: Box<Call>,
    /// The crate wrote it: it answers for every key, as that key was asked, or fails.
    pub(crate) is_exact: bool,
    /// How many statements storage runs for one call.
    pub(crate) statements: u32,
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
        Self { call, is_exact: false, statements: 1 }
    }

    pub(super) async fn run(&self, keys: Vec<&[u8]>) -> Found {
        let found = AssertUnwindSafe((self.call)(keys)).catch_unwind().await;
        found.unwrap_or_else(|_| Err("the query panicked".into()))
    }
}
