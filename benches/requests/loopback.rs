//! One axum route with and without the guard, over HTTP/1.1 on loopback.
//!
//! The handler does no work, which is the worst case for the layers. The two servers and the client
//! take turns on one thread, 32 requests at a time, and the servers are compared by their CPU time.
//! So both share one core and its caches, and neither pays for being woken.

use std::convert::Infallible;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use axum::extract::Path;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use cpu_time::ThreadTime;
use http::StatusCode;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::task::yield_now;
use tower::layer::util::Identity;
use tower_miss_guard::Keyspace;
use tower_miss_guard::http::by_url;

use crate::{BROWSER_HEADERS, DELETED, EXISTING, SPREAD, UNKNOWN, assert_answered, filter, users};

const CONNECTIONS: usize = 32;
/// Each round asks for every id about once.
const WAVES: usize = 313;

#[derive(serde::Serialize)]
struct User {
    id: u64,
    name: &'static str,
}

#[derive(serde::Serialize)]
struct Missing {
    missing: u64,
}

async fn show(Path(id): Path<u64>) -> Response {
    if id < EXISTING {
        Json(User { id, name: "someone" }).into_response()
    } else {
        (StatusCode::NOT_FOUND, Json(Missing { missing: id })).into_response()
    }
}

struct Server {
    runtime: Runtime,
    connections: Vec<TcpStream>,
}

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime")
}

impl Server {
    fn start(runtime: Runtime, app: Router) -> Self {
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).expect("a free port");
        let address = listener.local_addr().expect("a port");
        runtime.spawn(
            axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>())
                .into_future(),
        );
        let connect = |_| {
            let connection = TcpStream::connect(address).expect("the server listens");
            connection.set_nonblocking(true).expect("an open socket");
            connection
        };
        Self { runtime, connections: (0..CONNECTIONS).map(connect).collect() }
    }

    /// Sends a request on each connection, and returns the CPU time that serving them took.
    fn serve(&mut self, requests: &[String], status: &[u8]) -> Duration {
        for (connection, request) in self.connections.iter_mut().zip(requests) {
            connection.write_all(request.as_bytes()).expect("the server is up");
        }
        let (mut took, mut response) = (Duration::ZERO, [0; 512]);
        for connection in &mut self.connections {
            let len = loop {
                match connection.read(&mut response) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    read => break read.expect("the server is up"),
                }
                let began = ThreadTime::now();
                self.runtime.block_on(async { (yield_now().await, yield_now().await) });
                took += began.elapsed();
            };
            assert!(
                response[9..].starts_with(status) && response[..len].ends_with(b"}"),
                "not one whole answer"
            );
        }
        took
    }
}

/// Requests for the ids from `first` on, in turn.
#[derive(Clone, Copy)]
struct Traffic {
    first: u64,
    status: &'static [u8],
    /// How many ids the requests go round.
    ids: u64,
}

const FOUND: Traffic = Traffic { first: 0, status: b"200", ids: SPREAD };

/// For each round, the microseconds of CPU that each server took for a request.
fn load(mut servers: [Server; 2], rounds: usize, traffic: Traffic) -> Vec<[f64; 2]> {
    let headers: String =
        BROWSER_HEADERS.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let mut requests = (0..).map(|n: u64| {
        let id = traffic.first + n * 7919 % traffic.ids;
        format!("GET /users/{id} HTTP/1.1\r\n{headers}\r\n")
    });
    let mut round = |_| {
        let mut took = [Duration::ZERO; 2];
        for _ in 0..WAVES {
            let wave: Vec<_> = requests.by_ref().take(CONNECTIONS).collect();
            (0..2).for_each(|n| took[n] += servers[n].serve(&wave, traffic.status));
        }
        took.map(|took| took.as_secs_f64() * 1e6 / (WAVES * CONNECTIONS) as f64)
    };
    let _warm_up = round(0);
    (0..rounds).map(round).collect()
}

/// `only` picks the rows whose name contains it.
pub fn run(only: &str, rounds: usize) {
    let route = || Router::new().route("/users/{id}", get(show));
    let beside_bare = |kind: &str, ours, traffic| {
        let mut rounds = load([ours, Server::start(runtime(), route())], rounds, traffic);
        rounds.sort_by(|a, b| (a[1] / a[0]).total_cmp(&(b[1] / b[0])));
        let [low, middle, high] = [1, 2, 3].map(|quarter| rounds[rounds.len() * quarter / 4]);
        let ratio = |[ours, bare]: [f64; 2]| bare / ours;
        println!(
            "loopback, {kind}: {:.2} µs of CPU a request, bare {:.2} µs, ratio of rates {:.3} (quartiles {:.3} to {:.3})",
            middle[0],
            middle[1],
            ratio(middle),
            ratio(low),
            ratio(high)
        );
    };
    let announced = || users(filter());
    let confirmed = || {
        let existing = async |ids: Vec<u64>| {
            Ok::<_, Infallible>(ids.into_iter().filter(|&id| id < EXISTING).collect())
        };
        Keyspace::builder("users")
            .confirm(existing)
            .filter(filter())
            .start()
            .expect("valid settings")
    };
    let missing = |first| Traffic { first, status: b"404", ..FOUND };
    let rows: [(_, &dyn Fn() -> _, _); 5] = [
        ("existing key, announced", &announced, FOUND),
        ("existing key, confirmed", &confirmed, FOUND),
        ("existing key among 2 million", &confirmed, Traffic { ids: EXISTING, ..FOUND }),
        ("rejection", &announced, missing(UNKNOWN)),
        ("negative hit", &announced, missing(DELETED)),
    ];
    for (kind, keyspace, traffic) in rows.into_iter().filter(|row| row.0.contains(only)) {
        // On the server's runtime, so that its background work counts too.
        let runtime = runtime();
        let users = runtime.block_on(async { keyspace() });
        let user = users.path("id").existence_is_public();
        let user = user.not_found(|missing| Json(Missing { missing }));
        let app = Router::new().route("/users/{id}", user.guard(get(show)));
        beside_bare(kind, Server::start(runtime, app), traffic);
        assert_answered(&users, traffic.first);
    }
    for (kind, traffic) in [
        ("drop-in, found lately", FOUND),
        ("drop-in, among 2 million", Traffic { ids: EXISTING, ..FOUND }),
    ] {
        if kind.contains(only) {
            let runtime = runtime();
            let urls =
                runtime.block_on(async { Keyspace::urls().start().expect("valid settings") });
            beside_bare(
                kind,
                Server::start(runtime, route().layer(urls.protect(by_url()))),
                traffic,
            );
        }
    }
    // What axum charges for any layer at all, and how far the method itself is off.
    for (kind, app) in
        [("empty layer", route().route_layer(Identity::new())), ("no layer", route())]
    {
        if kind.contains(only) {
            beside_bare(kind, Server::start(runtime(), app), FOUND);
        }
    }
}
