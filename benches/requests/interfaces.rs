//! What the guard adds to a call through each interface, for each kind of key. There is no socket.

use std::convert::Infallible;
use std::fmt::Display;
use std::future::ready;
use std::hint::black_box;
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{ConnectInfo, Path};
use axum::routing::get;
use bytes::Bytes;
use cpu_time::ThreadTime;
use futures::FutureExt;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use prost::Message;
use serde::de::DeserializeOwned;
use tonic::transport::server::TcpConnectInfo;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_miss_guard::http::{by_request, by_url};
use tower_miss_guard::{DecodeKey, Filter, Keyspace, NewKeys, Source, grpc, plain};
use uuid::Uuid;

use crate::in_process::call;
use crate::support::{compare, spread};
use crate::{BROWSER_HEADERS, UNKNOWN};

const CALLS: u64 = 200;
const ROUNDS: usize = 101;
/// Ids from here on are in the filter, and have been deleted.
const DELETED: u64 = 500_000_000;
const DELETED_KEYS: u64 = 1000;

trait Id: DecodeKey + DeserializeOwned + Display + FromStr + Clone {
    const NAME: &str;
    fn new(id: u64) -> Self;
    fn id(&self) -> u64;

    fn exists(&self) -> bool {
        self.id() < DELETED
    }
}

impl Id for u64 {
    const NAME: &str = "integer";
    fn new(id: u64) -> Self {
        id
    }
    fn id(&self) -> u64 {
        *self
    }
}

impl Id for String {
    const NAME: &str = "text";
    fn new(id: u64) -> Self {
        format!("how-to-guard-a-table-{id}")
    }
    fn id(&self) -> u64 {
        self[21..].parse().expect("a number")
    }
}

impl Id for Uuid {
    const NAME: &str = "UUID";
    fn new(id: u64) -> Self {
        Self::from_u64_pair(spread(id), id)
    }
    fn id(&self) -> u64 {
        self.as_u64_pair().1
    }
}

/// Takes ids, makes their requests, and returns the nanoseconds of CPU that a call took.
type Timer<'a> = Box<dyn FnMut(&[u64]) -> f64 + 'a>;

fn timer<'a, R>(make: impl Fn(u64) -> R + 'a, mut send: impl FnMut(R) + 'a) -> Timer<'a> {
    Box::new(move |ids| {
        let (requests, began): (Vec<_>, _) =
            (ids.iter().map(|&id| make(id)).collect(), ThreadTime::now());
        requests.into_iter().for_each(&mut send);
        began.elapsed().as_secs_f64() * 1e9 / ids.len() as f64
    })
}

fn calling<'a, R: 'a>(
    make: impl Fn(u64) -> R + 'a,
    mut service: impl Service<R> + 'a,
) -> Timer<'a> {
    timer(make, move |request| call(&mut service, request))
}

fn peer() -> SocketAddr {
    ([203, 0, 113, 7], 4000).into()
}

fn browser(path: String, has_cookie: bool) -> http::request::Builder {
    let headers = BROWSER_HEADERS.into_iter().filter(|&(name, _)| has_cookie || name != "cookie");
    headers.fold(Request::get(path), |request, (name, value)| {
        request.header(name, HeaderValue::from_static(value))
    })
}

fn status(exists: bool) -> StatusCode {
    if exists { StatusCode::OK } else { StatusCode::NOT_FOUND }
}

fn key_in_path<K: Id, B>(request: &Request<B>) -> Option<K> {
    request.uri().path().strip_prefix("/users/")?.parse().ok()
}

/// tonic encodes a reply only when its body is read, and the guard reads the start of it.
fn read_body(response: Response<impl http_body::Body>) {
    black_box(response.collect().now_or_never().expect("a body that is ready").is_ok());
}

/// The guarded interface, and the bare one.
fn interface<K: Id>(name: &str, users: &Keyspace<K>, has_cookie: bool) -> [Timer<'static>; 2] {
    let page = move |id| browser(format!("/users/{}", K::new(id)), has_cookie);
    match name {
        "axum" => {
            let make =
                move |id| page(id).extension(ConnectInfo(peer())).body(Body::empty()).unwrap();
            let show = || get(async |Path(key): Path<K>| status(key.exists()));
            let guarded = users.path("id").existence_is_public().guard(show());
            [guarded, show()].map(|show| {
                calling(make, Router::<()>::new().route("/users/{id}", show).with_state::<()>(()))
            })
        }
        "hyper" | "drop-in" => {
            let make = move |id| page(id).extension(peer()).body(Full::<Bytes>::default()).unwrap();
            let show = service_fn(|request: Request<Full<Bytes>>| {
                let exists = key_in_path::<K, _>(&request).is_some_and(|key| key.exists());
                ready(Response::builder().status(status(exists)).body(Full::<Bytes>::default()))
            });
            let urls = Keyspace::urls().negative_ttl(Duration::from_secs(3600));
            let guarded = match name {
                "hyper" => calling(
                    make,
                    users.protect(by_request(key_in_path).existence_is_public()).layer(show),
                ),
                _ => calling(make, urls.start().unwrap().protect(by_url()).layer(show)),
            };
            [guarded, calling(make, show)]
        }
        "tonic" => {
            let make = move |id| {
                let message = K::new(id).to_string().encode_to_vec();
                let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
                let request =
                    Request::post("/users.Users/Get").header("content-type", "application/grpc");
                let request = if has_cookie {
                    request.header("authorization", BROWSER_HEADERS[11].1)
                } else {
                    request
                };
                let peer = TcpConnectInfo { local_addr: None, remote_addr: Some(peer()) };
                request
                    .extension(peer)
                    .body(tonic::body::Body::new(Full::new(Bytes::from(framed))))
                    .unwrap()
            };
            let show = service_fn(async |request| {
                let show = service_fn(async |key: tonic::Request<String>| {
                    match key.get_ref().parse::<K>() {
                        Ok(key) if key.exists() => Ok(tonic::Response::new(key.id())),
                        _ => Err(tonic::Status::not_found("no such user")),
                    }
                });
                let codec = tonic_prost::ProstCodec::<u64, String>::default();
                Ok::<_, Infallible>(tonic::server::Grpc::new(codec).unary(show, request).await)
            });
            let by_key = grpc::unary("/users.Users/Get", |key: String| key.parse().ok())
                .existence_is_public();
            [
                calling(make, users.protect(by_key).layer(show).map_response(read_body)),
                calling(make, show.map_response(read_body)),
            ]
        }
        "plain" => {
            let show = service_fn(|key: K| ready(Ok::<_, ()>(key.exists().then_some(()))));
            [
                calling(K::new, users.protect(plain::option().refuse_with(|| ())).layer(show)),
                calling(K::new, show),
            ]
        }
        _ => {
            let (load, users) =
                (|key: &K| ready(Ok::<_, ()>(key.exists().then_some(()))), users.clone());
            let find =
                move |key: K| _ = black_box(users.find_shared(&key, || load(&key)).now_or_never());
            [timer(K::new, find), timer(K::new, move |key| _ = black_box(load(&key)))]
        }
    }
}

/// What the guard adds to a call, and what the bare call takes. Ids are drawn evenly from the range.
fn added([mut ours, mut bare]: [Timer<'_>; 2], first: u64, count: u64) -> String {
    ours(&(first..first + count.min(1000)).collect::<Vec<_>>());
    let ids = || (0..CALLS).map(|_| first + fastrand::u64(..count)).collect::<Vec<_>>();
    let times = compare(ROUNDS, || ours(&ids()), || bare(&ids()));
    format!("{:.0} on {:.0}", times.ours - times.peer, times.peer)
}

fn rows<K: Id>(keys: u64, only: &str) {
    let filter = |new_keys| {
        let ids = (0..keys).chain(DELETED..DELETED + DELETED_KEYS);
        Filter::bloom(Source::keys(ids.map(K::new)), new_keys)
    };
    let existing =
        async |keys: Vec<K>| Ok::<_, Infallible>(keys.into_iter().filter(K::exists).collect());
    let mut keyspaces = None;
    for (name, has_cookie) in ["axum", "hyper", "drop-in", "tonic", "plain", "find"]
        .into_iter()
        .flat_map(|name| [(name, true), (name, false)])
        .filter(|&(name, has_cookie)| !has_cookie || !matches!(name, "plain" | "find"))
    {
        let row = format!(
            "{name} | {} | {keys} | {}",
            K::NAME,
            if has_cookie { "cookie" } else { "none" }
        );
        if !row.contains(only) {
            continue;
        }
        let (confirmed, announced) = keyspaces.get_or_insert_with(|| {
            let users = || Keyspace::builder("users").negative_ttl(Duration::from_secs(3600));
            let confirmed = users().confirm(existing).filter(filter(NewKeys::Confirmed));
            (
                confirmed.start().unwrap(),
                users().filter(filter(NewKeys::Announced)).start().unwrap(),
            )
        });
        let found = added(interface(name, confirmed, has_cookie), 0, keys);
        let replayed = added(interface(name, announced, has_cookie), DELETED, DELETED_KEYS);
        let rejected = added(interface(name, announced, has_cookie), UNKNOWN, u64::from(u32::MAX));
        println!("| {row} | {found} | {replayed} | {rejected} |");
    }
}

/// `only` picks the rows that contain it.
pub fn run(only: &str) {
    println!("Nanoseconds that the guard adds, on those of the bare call:");
    println!("| Interface | Key | Keys | Credential | Existing key | Repeated miss | New miss |");
    for keys in [1000, 10_000_000] {
        rows::<u64>(keys, only);
        rows::<String>(keys, only);
        rows::<Uuid>(keys, only);
    }
}
