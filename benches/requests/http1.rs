//! axum and hyper servers, and a client with one HTTP/1.1 connection for each request of a wave.

use std::convert::Infallible;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use axum::extract::Path;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use serde::Serialize;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tower::layer::util::Identity;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_miss_guard::http::{by_path, by_url};

use crate::BROWSER_HEADERS;
use crate::keys::{BenchKey, KeyText, exists, key_text, load};
use crate::target::{FLOODER, Guard, Target, Turns, take_turn};

const ROUTE: &str = "/users/{id}";

#[derive(Serialize)]
struct User {
    id: u64,
    name: &'static str,
}

#[derive(Serialize)]
struct Missing<K> {
    missing: K,
}

async fn show_in_axum<K: BenchKey>(Path(key): Path<K>) -> axum::response::Response {
    match load(key.id()).await {
        Some(id) => Json(User { id, name: "someone" }).into_response(),
        None => (StatusCode::NOT_FOUND, Json(Missing { missing: key })).into_response(),
    }
}

pub fn axum<K: BenchKey>(server: Runtime, guard: Guard<K>, connections: usize) -> Box<dyn Target> {
    let bare: Router = Router::new().route(ROUTE, get(show_in_axum::<K>));
    let app: Router = match guard {
        Guard::Table(users) => {
            let user = users.path("id").existence_is_public();
            let user = user.not_found(|missing| Json(Missing { missing }));
            Router::new().route(ROUTE, user.guard(get(show_in_axum::<K>)))
        }
        Guard::DropIn(urls) => bare.layer(urls.protect(by_url())),
        Guard::EmptyLayer => bare.route_layer(Identity::new()),
        Guard::None => bare,
    };
    let (listener, address) = listen(&server);
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    server.spawn(axum::serve(listener, app).into_future());
    Box::new(Client::connect(server, address, connections, key_text::<K>))
}

fn key_in_path<K: BenchKey, B>(request: &Request<B>) -> Option<K> {
    request.uri().path().strip_prefix("/users/")?.parse().ok()
}

async fn show_in_hyper<K: BenchKey>(
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let key: K = key_in_path(&request).expect("a key");
    let (status, json) = match load(key.id()).await {
        Some(id) => (StatusCode::OK, serde_json::to_vec(&User { id, name: "someone" })),
        None => (StatusCode::NOT_FOUND, serde_json::to_vec(&Missing { missing: key })),
    };
    let response = Response::builder().status(status).header("content-type", "application/json");
    Ok(response.body(json.expect("valid JSON").into()).expect("a valid response"))
}

pub fn hyper<K: BenchKey>(server: Runtime, guard: Guard<K>, connections: usize) -> Box<dyn Target> {
    let (listener, address) = listen(&server);
    let show = service_fn(show_in_hyper::<K>);
    if let Guard::Table(users) = guard {
        let layer = users.protect(by_path("/users/", |id| id.parse().ok()).existence_is_public());
        server.spawn(accept(listener, layer.layer(show)));
    } else {
        server.spawn(accept(listener, show));
    }
    Box::new(Client::connect(server, address, connections, key_text::<K>))
}

async fn accept<S, B>(listener: TcpListener, service: S)
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send>,
    S: Clone + Send + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    loop {
        let (stream, peer) = listener.accept().await.expect("a connection");
        let service = service.clone().map_request(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(peer);
            request
        });
        let builder = hyper::server::conn::http1::Builder::new();
        tokio::spawn(
            builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)),
        );
    }
}

fn listen(server: &Runtime) -> (TcpListener, SocketAddr) {
    let listener: TcpListener =
        server.block_on(TcpListener::bind("127.0.0.1:0")).expect("a free port");
    let address: SocketAddr = listener.local_addr().expect("a port");
    (listener, address)
}

struct Client {
    server: Runtime,
    connections: Vec<TcpStream>,
    key_text: KeyText,
    headers: String,
}

impl Client {
    fn connect(server: Runtime, address: SocketAddr, count: usize, key_text: KeyText) -> Self {
        let mut connections: Vec<TcpStream> = Vec::new();
        for _ in 0..count {
            let connection: TcpStream = TcpStream::connect(address).expect("the server listens");
            connection.set_nonblocking(true).expect("an open socket");
            connections.push(connection);
            // The server must accept it, or the listener's backlog fills up.
            take_turn(&server);
        }
        let headers: String =
            BROWSER_HEADERS.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        Self { server, connections, key_text, headers }
    }

    /// Returns the server's CPU time, and the status of each answer.
    fn send(&mut self, ids: &[u64], more_headers: &str) -> (Duration, Vec<StatusCode>) {
        assert_eq!(ids.len(), self.connections.len());
        for (connection, &id) in self.connections.iter_mut().zip(ids) {
            let key: String = (self.key_text)(id);
            let request: String =
                format!("GET /users/{key} HTTP/1.1\r\n{}{more_headers}\r\n", self.headers);
            connection.write_all(request.as_bytes()).expect("the server is up");
        }
        let mut took: Duration = Duration::ZERO;
        let mut statuses: Vec<StatusCode> = Vec::with_capacity(ids.len());
        let mut response: [u8; 1024] = [0; 1024];
        for connection in &mut self.connections {
            let mut turns: Turns = Turns::default();
            let len: usize = loop {
                match connection.read(&mut response) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    read => break read.expect("the server is up"),
                }
                took += turns.take(&self.server);
            };
            // An answer is small and is written at once, so each read begins with a status line.
            let rest: &[u8] = response[..len].strip_prefix(b"HTTP/1.1 ").expect("a whole answer");
            statuses.push(StatusCode::from_bytes(&rest[..3]).expect("a status"));
        }
        (took, statuses)
    }
}

impl Target for Client {
    fn serve(&mut self, ids: &[u64]) -> Duration {
        let (took, statuses) = self.send(ids, "");
        for (&id, status) in ids.iter().zip(statuses) {
            assert_eq!(status, if exists(id) { StatusCode::OK } else { StatusCode::NOT_FOUND });
        }
        took
    }

    fn flood(&mut self, ids: &[u64]) {
        self.send(ids, &format!("x-forwarded-for: {FLOODER}\r\n"));
    }
}
