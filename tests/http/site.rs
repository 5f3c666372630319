//! A scripted origin behind the three layers.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use futures::Stream;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Incoming;
use tower::util::BoxCloneService;
use tower::{Layer, ServiceExt, service_fn};
use tower_miss_guard::http::{HttpLookup, UrlPath, by_request, by_url};
use tower_miss_guard::{Key, Keyspace, NotStored};

use crate::support::client::{Answer, Fields, header_map, request};
use crate::support::serve;
use crate::support::time::secs;

/// Not `Sync`, as many applications' bodies are not.
pub type OriginBody = UnsyncBoxBody<Bytes, io::Error>;
pub type Reply = io::Result<Response<OriginBody>>;

pub fn text(text: impl Into<Bytes>) -> OriginBody {
    Full::new(text.into()).map_err(|never| match never {}).boxed_unsync()
}

pub fn streamed(
    frames: impl Stream<Item = io::Result<Frame<Bytes>>> + Send + 'static,
) -> OriginBody {
    StreamBody::new(frames).boxed_unsync()
}

pub fn reply_with(status: u16, fields: Fields<'_>, body: OriginBody) -> Reply {
    let mut response = Response::builder().status(status).body(body).unwrap();
    *response.headers_mut() = header_map(fields);
    Ok(response)
}

pub fn reply(status: u16) -> Reply {
    reply_with(status, &[], text(""))
}

pub fn by_user_id() -> HttpLookup<u64> {
    by_request(|request| {
        request.uri().path().strip_prefix("/users/")?.split('/').next()?.parse().ok()
    })
}

/// Entries live for exactly 60 s.
pub fn keyspace<K: Key>() -> Keyspace<K> {
    Keyspace::builder("records").negative_ttl(secs(60)).jitter(0.0).start().unwrap()
}

pub struct Site<K = UrlPath> {
    pub keyspace: Keyspace<K>,
    service: BoxCloneService<Request<String>, Response<OriginBody>, io::Error>,
    calls: Arc<AtomicUsize>,
}

impl Site {
    /// The drop-in with its defaults.
    pub fn new(origin: impl Fn(Request<String>) -> Reply + Send + Sync + 'static) -> Self {
        Self::with(by_url(), origin)
    }

    /// An origin that answers everything with a 404 that has these fields.
    pub fn missing(fields: Fields<'_>) -> Self {
        let fields = header_map(fields);
        Self::new(move |_| {
            let mut response = reply_with(404, &[], text("missing"))?;
            *response.headers_mut() = fields.clone();
            Ok(response)
        })
    }
}

impl<K: Key> Site<K> {
    pub fn with(
        lookup: HttpLookup<K>,
        origin: impl Fn(Request<String>) -> Reply + Send + Sync + 'static,
    ) -> Self {
        Self::over(keyspace(), lookup, move |request| std::future::ready(origin(request)))
    }

    pub fn over<F: Future<Output = Reply> + Send + 'static>(
        keyspace: Keyspace<K>,
        lookup: HttpLookup<K>,
        origin: impl Fn(Request<String>) -> F + Send + Sync + 'static,
    ) -> Self {
        let (calls, origin) = (Arc::new(AtomicUsize::new(0)), Arc::new(origin));
        let counter = calls.clone();
        let counted = service_fn(move |request| {
            counter.fetch_add(1, SeqCst);
            origin(request)
        });
        let guarded = keyspace.protect(lookup).layer(counted);
        let service = BoxCloneService::new(
            guarded.map_response(|response| response.map(BodyExt::boxed_unsync)),
        );
        Self { keyspace, service, calls }
    }

    /// Requests that reached the origin.
    pub fn calls(&self) -> usize {
        self.calls.load(SeqCst)
    }

    pub fn not_stored(&self, reason: NotStored) -> u64 {
        self.keyspace.report().negative_cache.not_stored.get(&reason).copied().unwrap_or(0)
    }

    pub fn call(&self, request: Request<String>) -> impl Future<Output = Reply> + use<K> {
        self.service.clone().oneshot(request)
    }

    pub async fn send(&self, request: Request<String>) -> Answer {
        Answer::read(self.call(request).await.unwrap()).await
    }

    pub async fn ask_with(&self, line: &str, fields: Fields<'_>) -> Answer {
        self.send(request(line, fields)).await
    }

    pub async fn ask(&self, line: &str) -> Answer {
        self.ask_with(line, &[]).await
    }

    /// Asks twice, and says whether the second answer came from the cache.
    pub async fn remembers(&self, line: &str) -> bool {
        self.ask(line).await;
        let calls = self.calls();
        let replayed = self.ask(line).await.is_replayed();
        assert_eq!(replayed, self.calls() == calls, "the outcome must say who answered");
        replayed
    }

    /// Serves the site on loopback. The origin gets no request bodies.
    pub async fn listen(&self) -> SocketAddr {
        let bodiless = |request: Request<Incoming>| request.map(|_| String::new());
        serve(self.service.clone().map_request(bodiless)).await
    }
}
