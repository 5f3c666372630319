//! Lookups for unary gRPC methods, in tonic servers and clients.
//!
//! List the methods that look a record up, and say how to read the key from each. The status NOT_FOUND
//! means that the record is missing. Put the layer around one service, around the whole server, or
//! around a client's `Channel`.
//!
//! ```
//! use tower_miss_guard::{Keyspace, grpc};
//!
//! #[derive(Clone, PartialEq, prost::Message)]
//! struct GetUserRequest {
//!     #[prost(uint64, tag = "1")]
//!     id: u64,
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let users = Keyspace::<u64>::builder("users").start()?;
//! let by_id = grpc::unary("/users.v1.Users/GetUser", |message: GetUserRequest| Some(message.id))
//!     .existence_is_public();
//! let server = tonic::transport::Server::builder().layer(users.protect(by_id));
//! # Ok(()) }
//! ```
//!
//! - Do not list a streaming method. The layer waits for the end of the request, so the call can hang.
//! - The layer does not see what other methods write. Give the keyspace a
//!   [confirm query](crate::KeyspaceBuilder::confirm), or [announce](crate::Keyspace::creating) each
//!   new record.
//! - A remembered answer is replayed only to a call with the same method, message, metadata and peer.
//!   Request ids, tracing and deadlines may differ.
//! - A request that the lookup cannot read, or that is over [`GrpcLookup::max_message_bytes`], reaches
//!   the handler unchanged. Set tonic's `max_decoding_message_size` to the same limit, so that a client
//!   cannot get past the layer by padding its messages.
//! - The miss limit refuses with RESOURCE_EXHAUSTED. [`GrpcLookup::refuse_with`] changes that.
//! - The layer rejects a gzip call only after the server has served one for that method, which shows
//!   that it accepts gzip. It never rejects a call with another compression.

mod frame;
mod lookup;
mod status;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request};
use prost::Message;
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

use crate::key::Key;
use crate::protocols::http::caller_options::caller_options;
use crate::protocols::http::callers::Callers;
use crate::protocols::mismatch::Mismatch;
use crate::sync::Once;

/// The default of [`GrpcLookup::max_message_bytes`].
pub const DEFAULT_MAX_MESSAGE_BYTES: usize = 64 * 1024;

/// Reads the key from a message and its metadata. If asked, and if it knows the message's type, it
/// also gives the message with only its declared fields.
type KeyReader<K> =
    Arc<dyn Fn(&[u8], &HeaderMap, bool) -> Option<(K, Option<Vec<u8>>)> + Send + Sync>;

type MakeRejection<K> = dyn Fn(K, &Request<()>) -> Status + Send + Sync;
type MakeRefusal = dyn Fn(&Request<()>) -> Status + Send + Sync;

struct ListedMethod<K> {
    path: String,
    reader: KeyReader<K>,
    /// A server refuses an encoding that it has not enabled, and only its answers show which it has.
    accepts_gzip: Once,
    /// Whether the path is spelt as the server spells it.
    spelling: Mismatch,
    /// Whether keys are read as the handler reads them.
    parser: Mismatch,
}

impl<K> ListedMethod<K> {
    fn new(path: String, reader: KeyReader<K>) -> Self {
        Self {
            path,
            reader,
            accepts_gzip: Once::default(),
            spelling: Mismatch::default(),
            parser: Mismatch::default(),
        }
    }

    /// Whether the server is known to accept messages with this `grpc-encoding`.
    #[inline]
    fn serves(&self, encoding: &[u8]) -> bool {
        match encoding {
            frame::GZIP => self.accepts_gzip.has_happened(),
            other => other == frame::IDENTITY,
        }
    }
}

/// A copy may be put around another server.
impl<K> Clone for ListedMethod<K> {
    fn clone(&self) -> Self {
        Self::new(self.path.clone(), self.reader.clone())
    }
}

/// Reads the key from the request message of the method at `path`, which is
/// `/package.Service/Method`. If `key_of` returns `None`, the call goes to the handler.
pub fn unary<K, M, F>(path: &str, key_of: F) -> GrpcLookup<K>
where
    K: Key,
    M: Message + Default,
    F: Fn(M) -> Option<K> + Send + Sync + 'static,
{
    GrpcLookup::new().and_unary(path, key_of)
}

/// Reads the key from the request metadata of the unary method at `path`.
///
/// ```
/// # use tower_miss_guard::grpc;
/// let by_tenant = grpc::metadata("/shop.v1.Tenants/GetSettings", |metadata| {
///     metadata.get("tenant-id")?.to_str().ok()?.parse::<u64>().ok()
/// });
/// ```
pub fn metadata<K, F>(path: &str, key_of: F) -> GrpcLookup<K>
where
    K: Key,
    F: Fn(&MetadataMap) -> Option<K> + Send + Sync + 'static,
{
    GrpcLookup::new().and_metadata(path, key_of)
}

/// Tells a layer which gRPC methods to guard, and where their keys are. See the [module](self).
#[must_use]
pub struct GrpcLookup<K> {
    methods: Vec<ListedMethod<K>>,
    callers: Callers,
    make_rejection: Option<Arc<MakeRejection<K>>>,
    make_refusal: Option<Arc<MakeRefusal>>,
    max_message: usize,
}

impl<K: Key> GrpcLookup<K> {
    fn new() -> Self {
        Self {
            methods: Vec::new(),
            callers: Callers::default(),
            make_rejection: None,
            make_refusal: None,
            max_message: DEFAULT_MAX_MESSAGE_BYTES,
        }
    }

    fn and(mut self, path: &str, reader: KeyReader<K>) -> Self {
        // A prefix may come first, as with a client that has an origin.
        let parts: Vec<&str> = path.split('/').collect();
        if !matches!(parts[..], ["", .., service, method] if !service.is_empty() && !method.is_empty())
        {
            tracing::warn!(
                path,
                "requests pass through unguarded: write the method as `/package.Service/Method`"
            );
        }
        self.methods.push(ListedMethod::new(path.into(), reader));
        self
    }

    /// Lists one more method, as [`unary`] does.
    pub fn and_unary<M, F>(self, path: &str, key_of: F) -> Self
    where
        M: Message + Default,
        F: Fn(M) -> Option<K> + Send + Sync + 'static,
    {
        let reader = move |bytes: &[u8], _: &HeaderMap, declared_only: bool| {
            let message: M = M::decode(bytes).ok()?;
            let declared: Option<Vec<u8>> = declared_only.then(|| message.encode_to_vec());
            Some((key_of(message)?, declared))
        };
        self.and(path, Arc::new(reader))
    }

    /// Lists one more method, as [`metadata`] does.
    pub fn and_metadata(
        self,
        path: &str,
        key_of: impl Fn(&MetadataMap) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        let reader = move |_: &[u8], headers: &HeaderMap, _| {
            Some((key_of(&MetadataMap::from_headers(headers.clone()))?, None))
        };
        self.and(path, Arc::new(reader))
    }

    caller_options!();

    /// Makes the status for a rejected key, from the key and the request, whose headers are the
    /// call's metadata. Make it look as the handler's own does, code included.
    pub fn reject_with(
        self,
        make: impl Fn(K, &Request<()>) -> Status + Send + Sync + 'static,
    ) -> Self {
        Self { make_rejection: Some(Arc::new(make)), ..self }
    }

    /// As [`reject_with`](Self::reject_with), for a status that depends only on the key. Its code is set
    /// to NOT_FOUND for you.
    pub fn not_found(self, make: impl Fn(K) -> Status + Send + Sync + 'static) -> Self {
        self.reject_with(move |key, _| {
            let status: Status = make(key);
            let details: Bytes = Bytes::copy_from_slice(status.details());
            let metadata: MetadataMap = status.metadata().clone();
            Status::with_details_and_metadata(Code::NotFound, status.message(), details, metadata)
        })
    }

    /// Makes the [miss limit](crate::MissLimitLayer)'s refusal, in place of RESOURCE_EXHAUSTED. It must
    /// not be NOT_FOUND, since the record may exist. Avoid UNAVAILABLE in a mesh that retries it.
    pub fn refuse_with(
        self,
        make: impl Fn(&Request<()>) -> Status + Send + Sync + 'static,
    ) -> Self {
        Self { make_refusal: Some(Arc::new(make)), ..self }
    }

    /// The longest message that is read, before and after decompression. The default is 64 KiB.
    pub fn max_message_bytes(self, max_message: usize) -> Self {
        Self { max_message, ..self }
    }
}

impl<K> Clone for GrpcLookup<K> {
    fn clone(&self) -> Self {
        Self {
            methods: self.methods.clone(),
            callers: self.callers.clone(),
            make_rejection: self.make_rejection.clone(),
            make_refusal: self.make_refusal.clone(),
            ..*self
        }
    }
}

impl<K> fmt::Debug for GrpcLookup<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.methods.iter().map(|method| &method.path)).finish()
    }
}
