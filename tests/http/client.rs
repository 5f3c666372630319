//! Makes requests and reads answers, in process or over loopback.

#![allow(dead_code, reason = "each test program uses a part")]

use std::fmt::Debug;
use std::net::SocketAddr;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tower::{BoxError, Service};
use tower_miss_guard::{Filter, Key, Keyspace, NewKeys, Outcome, Source};

pub type Fields<'a> = &'a [(&'a str, &'a str)];

pub fn header_map(fields: Fields<'_>) -> HeaderMap {
    let parse = |&(name, value): &(&str, &str)| {
        (name.parse::<HeaderName>().unwrap(), HeaderValue::from_bytes(value.as_bytes()).unwrap())
    };
    fields.iter().map(parse).collect()
}

/// `line` is a method and a target, as in `GET /users/7`.
pub fn request(line: &str, fields: Fields<'_>) -> Request<String> {
    let (method, target) = line.split_once(' ').unwrap();
    let mut request = Request::builder().method(method).uri(target).body(String::new()).unwrap();
    *request.headers_mut() = header_map(fields);
    request
}

/// A keyspace whose filter holds `keys`. It samples no rejection, so each one is certain.
pub fn filtered<K: Key + Clone>(keys: impl IntoIterator<Item = K>) -> Keyspace<K> {
    let filter = Filter::bloom(Source::keys(keys), NewKeys::Announced);
    let filter = filter.false_positive_rate(1e-6).check_one_in(0);
    Keyspace::builder("records").filter(filter).start().unwrap()
}

/// A response, read to its end.
#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub outcome: Option<Outcome>,
}

impl Answer {
    pub async fn read(response: Response<impl Body<Error: Debug>>) -> Self {
        let (head, body) = response.into_parts();
        Self {
            status: head.status.as_u16(),
            outcome: head.extensions.get().copied(),
            headers: head.headers,
            body: body.collect().await.unwrap().to_bytes(),
        }
    }

    pub fn is_replayed(&self) -> bool {
        self.outcome == Some(Outcome::NegativeHit)
    }

    pub fn is_rejected(&self) -> bool {
        self.outcome == Some(Outcome::Rejected)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    Http1,
    Http2,
}

pub const PROTOCOLS: [Protocol; 2] = [Protocol::Http1, Protocol::Http2];

impl Protocol {
    pub fn client<B: Body<Data: Send> + Send>(self) -> Client<HttpConnector, B> {
        Client::builder(TokioExecutor::new()).http2_only(matches!(self, Self::Http2)).build_http()
    }

    /// Sends a request on a connection of its own.
    pub async fn send(self, server: SocketAddr, mut request: Request<String>) -> Answer {
        *request.uri_mut() = format!("http://{server}{}", request.uri()).parse().unwrap();
        Answer::read(self.client().request(request).await.unwrap()).await
    }

    pub async fn ask(self, server: SocketAddr, line: &str) -> Answer {
        self.send(server, request(line, &[])).await
    }
}

pub async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Serves HTTP/1.1 and h2c with plain hyper until the runtime ends.
pub async fn serve<S, B>(service: S) -> SocketAddr
where
    S: Service<Request<Incoming>, Response = Response<B>, Future: Send> + Clone + Send + 'static,
    S::Error: Into<BoxError>,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        loop {
            let stream = TokioIo::new(listener.accept().await.unwrap().0);
            let service = TowerToHyperService::new(service.clone());
            tokio::spawn(async move {
                auto::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
            });
        }
    });
    address
}

/// Waits for what another task does over a real socket.
pub async fn until(condition: impl Fn() -> bool) {
    let polling = async {
        while !condition() {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    };
    let deadline = std::time::Duration::from_secs(60);
    tokio::time::timeout(deadline, polling).await.expect("the condition never held");
}
