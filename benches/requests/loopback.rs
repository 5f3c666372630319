//! One axum route with and without the three layers, over HTTP/1.1 on loopback.
//!
//! The server has one thread and the handler does no work, which is the worst case for the layers.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use axum::extract::Path;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tower::layer::util::Identity;
use tower_miss_guard::axum::path_param;

use crate::support::{compare, seconds};
use crate::{DELETED, EXISTING, SPREAD, UNKNOWN, assert_answered, filter, users};

const CONNECTIONS: usize = 32;
const WAVES: usize = 30;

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

fn serve(server: &Handle, app: Router) -> SocketAddr {
    let listener = server.block_on(TcpListener::bind("127.0.0.1:0")).expect("a free port");
    let address = listener.local_addr().expect("a bound port");
    server.spawn(axum::serve(listener, app.into_make_service()).into_future());
    address
}

/// Requests a second. The client only makes system calls, so that the server sets the pace.
fn load(address: SocketAddr, first: u64, status: &'static [u8]) -> impl FnMut() -> f64 {
    let request = |id| {
        format!(
            "GET /users/{id} HTTP/1.1\r\nHost: api.example.com\r\nUser-Agent: curl/8.5.0\r\nAccept: */*\r\n\r\n"
        )
    };
    let requests: Vec<_> = (first..first + SPREAD).map(request).collect();
    let mut connections: Vec<_> =
        (0..CONNECTIONS).map(|_| TcpStream::connect(address).expect("the server is up")).collect();
    let mut sent = 0;
    let mut send = move |connection: &mut TcpStream| {
        sent += 1;
        connection.write_all(requests[sent % requests.len()].as_bytes()).expect("the server is up");
    };
    let receive = move |connection: &mut TcpStream| {
        let mut response = [0; 512];
        let len = connection.read(&mut response).expect("the server is up");
        assert!(
            response[9..].starts_with(status) && response[..len].ends_with(b"}"),
            "not one whole answer"
        );
    };
    move || {
        let took = seconds(|| {
            connections.iter_mut().for_each(&mut send);
            for _ in 1..WAVES {
                for connection in &mut connections {
                    receive(connection);
                    send(connection);
                }
            }
            connections.iter_mut().for_each(receive);
        });
        (CONNECTIONS * WAVES) as f64 / took
    }
}

pub fn run() {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let server = runtime.handle().clone();
    let (_stop, stopped) = oneshot::channel::<()>();
    std::thread::spawn(move || runtime.block_on(stopped));

    let by_id = path_param::<u64>("/users/{id}", "id")
        .existence_is_public()
        .not_found(|missing| Json(Missing { missing }));
    let route = || Router::new().route("/users/{id}", get(show));
    let bare = serve(&server, route());
    let beside_bare = |kind, app, first, status| {
        let rate =
            compare(401, load(serve(&server, app), first, status), load(bare, first, status));
        println!(
            "loopback, {kind}: {:.0} requests/s, bare {:.0}, ratio {:.3}",
            rate.ours, rate.peer, rate.ratio
        );
    };
    for (kind, first, status) in [
        ("existing key", 0, b"200"),
        ("filter rejection", UNKNOWN, b"404"),
        ("negative hit", DELETED, b"404"),
    ] {
        let users = users(filter());
        beside_bare(kind, route().route_layer(users.protect(by_id.clone())), first, status);
        assert_answered(&users, first);
    }
    // What axum charges for any layer at all.
    beside_bare("a layer that does nothing", route().route_layer(Identity::new()), 0, b"200");
}
