//! The places where a layer can go, and the calls that it leaves alone.

use std::convert::Infallible;
use std::error::Error;
use std::net::SocketAddr;

use axum::Router;
use axum::extract::OriginalUri;
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt};
use http::Response;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::transport::{self, Endpoint, Server};
use tonic::{Code, Request, Status};
use tower::limit::GlobalConcurrencyLimitLayer;
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_miss_guard::Outcome::{EmptyHit, NegativeHit, Rejected};
use tower_miss_guard::{BloomGuardLayer, HitRateLayer, Keyspace, NegativeCacheLayer, grpc};

use crate::backend::*;
use crate::loopback::{CACHED, Client, Directory, channel, listen, serve};
use crate::proto::*;
use crate::support::Logs;
use crate::support::table::Statement;
use crate::support::time::secs;
use crate::support::until;

/// Asks twice for a missing and an existing id, on a new connection each time.
async fn assert_second_miss_is_remembered(address: SocketAddr, directory: &Directory) {
    for _ in 0..2 {
        let client = Client::of(address);
        assert_eq!(client.code(MISSING).await, Code::NotFound);
        assert_eq!(client.code(EXISTING).await, Code::Ok);
    }
    assert_eq!(directory.table.lookups(), 3);
}

#[tokio::test]
async fn the_layers_go_around_one_service() {
    let (users, (incoming, address)) = (unfiltered(), listen());
    let directory = Directory::new(&users);
    let service = users.protect(by_id()).layer(directory.server());
    tokio::spawn(Server::builder().add_service(service).serve_with_incoming(incoming));
    assert_second_miss_is_remembered(address, &directory).await;
}

#[tokio::test]
async fn the_layers_go_around_a_whole_server() {
    let (users, (incoming, address)) = (unfiltered(), listen());
    let directory = Directory::new(&users);
    let mut server = Server::builder().layer(users.protect(by_id()));
    tokio::spawn(server.add_service(directory.server()).serve_with_incoming(incoming));
    assert_second_miss_is_remembered(address, &directory).await;
}

#[tokio::test]
async fn each_layer_works_alone() {
    let users = filtered();
    let start = |add: &dyn Fn(UsersServer) -> SocketAddr| {
        let directory = Directory::new(&users);
        (add(directory.server()), directory)
    };
    let (address, directory) = start(&|s| serve(NegativeCacheLayer::new(&users, by_id()).layer(s)));
    assert_second_miss_is_remembered(address, &directory).await;

    let (address, directory) = start(&|s| serve(BloomGuardLayer::new(&users, by_id()).layer(s)));
    assert_eq!(
        (Client::of(address).code(MISSING).await, directory.table.lookups()),
        (Code::NotFound, 0)
    );

    let (address, _) = start(&|s| serve(HitRateLayer::new(&users, by_id()).layer(s)));
    for id in [MISSING, MISSING, EXISTING, CACHED] {
        Client::of(address).code(id).await;
    }
    let total = users.report().total;
    assert_eq!((total.empty_hits, total.storage_hits, total.cache_hits, total.calls), (2, 1, 1, 4));
}

#[tokio::test]
async fn the_layers_go_around_a_client_channel() {
    for (users, lookups) in [(unfiltered(), 3), (filtered(), 2)] {
        let directory = Directory::new(&users);
        let guarded = users.protect(by_id()).layer(channel(serve(directory.server())));
        let client = Client(Grpc::new(guarded));
        for _ in 0..2 {
            assert_eq!(client.code(MISSING).await, Code::NotFound);
            assert_eq!(client.code(EXISTING).await, Code::Ok);
        }
        assert_eq!(directory.table.lookups(), lookups);
        client.create(MISSING, "ada").await;
        assert_eq!(client.code(MISSING).await, Code::Ok);
    }
}

#[tokio::test]
async fn a_channels_error_keeps_its_type_and_is_not_remembered() {
    let refuse = service_fn(async |_| {
        Err::<hyper_util::rt::TokioIo<tokio::net::TcpStream>, _>(std::io::Error::other("down"))
    });
    let down = Endpoint::from_static("http://127.0.0.1").connect_with_connector_lazy(refuse);
    let users = unfiltered();
    let guarded = users.protect(by_id()).layer(down);
    for _ in 0..2 {
        let error: transport::Error = guarded.clone().oneshot(get(MISSING)).await.unwrap_err();
        assert!(
            error.source().is_some_and(|cause| cause.to_string().contains("down")),
            "{error:?}"
        );
    }
    assert_eq!(users.report().total.errors, 2);
}

#[tokio::test]
async fn a_channel_sends_the_same_headers_with_the_layers_as_without() {
    let echo = service_fn(async |request: http::Request<Body>| {
        let mut names: Vec<_> = request.headers().keys().map(|name| name.as_str()).collect();
        names.sort_unstable();
        Ok::<_, Infallible>(Status::aborted(names.join(" ")).into_http::<Body>())
    });
    let bare = channel(serve(echo));
    let guarded = Client(Grpc::new(unfiltered().protect(by_id()).layer(bare.clone())));
    let without = Client(Grpc::new(bare)).get_as(&[], EXISTING).await.unwrap_err();
    assert_eq!(without.code(), Code::Aborted);
    assert_eq!(guarded.get_as(&[], EXISTING).await.unwrap_err().message(), without.message());
}

/// A handler that hands its `tonic::Request` to a client hands on its extensions too.
#[tokio::test]
async fn a_forwarded_call_is_judged_by_its_own_method_and_not_the_one_that_caused_it() {
    let users = filtered();
    let guarded = users.protect(by_id()).layer(channel(serve(Directory::new(&users).server())));
    let client = Client(Grpc::new(guarded));
    let caused_by = |path: &str, id| {
        let mut request = Request::new(GetUserRequest { id });
        request.extensions_mut().insert(OriginalUri(path.parse().unwrap()));
        request
    };
    let created: User = client.unary(CREATE_USER, caused_by(GET_USER, 5)).await.unwrap();
    assert_eq!(created.id, 5);
    let found = client.unary::<_, User>(GET_USER, caused_by("/gateway.Api/Show", 6)).await;
    assert_eq!((found.unwrap_err().code(), users.report().total.rejected), (Code::NotFound, 1));
}

#[tokio::test]
async fn services_nested_under_two_prefixes_share_no_entries() {
    for lookup in [by_id(), by_id().same_for_all_callers()] {
        let guarded = Backend::not_found().behind(&unfiltered(), lookup).0;
        let nested = guarded.map_request(|call: axum::extract::Request| call.map(Body::new));
        let router = Router::new().nest_service("/a", nested.clone()).nest_service("/b", nested);
        for (prefix, expected) in [("/a", EmptyHit), ("/b", EmptyHit), ("/a", NegativeHit)] {
            let mut request = get(MISSING);
            *request.uri_mut() = format!("{prefix}{GET_USER}").parse().unwrap();
            let response = router.clone().oneshot(request).await.unwrap();
            assert_eq!(response.extensions().get(), Some(&expected));
        }
    }
}

#[tokio::test]
async fn only_a_path_that_cannot_match_is_warned_of() {
    let logs = Logs::capture();
    let listing = |path| grpc::unary(path, |request: GetUserRequest| Some(request.id));
    let behind_prefix = listing("/api/users.v1.Users/GetUser").existence_is_public();
    let mut request = get(MISSING);
    *request.uri_mut() = "/api/users.v1.Users/GetUser".parse().unwrap();
    let service = Backend::not_found().behind(&filtered(), behind_prefix);
    assert_eq!(service.outcome(request).await, Rejected);
    assert_eq!(logs.lines_with("/package.Service/Method"), 0);
    for path in ["GetUser", "/GetUser", "users.v1.Users/GetUser", "/users.v1.Users/GetUser/", ""] {
        drop(listing(path));
    }
    assert_eq!(logs.lines_with("/package.Service/Method"), 5);
}

#[tokio::test]
async fn missing_ids_are_answered_while_the_limit_beneath_is_saturated() {
    let users = filtered();
    let directory = Directory::new(&users);
    let stack = ServiceBuilder::new()
        .layer(users.protect(by_id()))
        .layer(GlobalConcurrencyLimitLayer::new(1));
    let client = Client::of(serve(stack.service(directory.server())));
    let stall = directory.table.lock_only(Statement::Lookup);
    let meanwhile = async {
        until("the lookup has begun", async || directory.table.lookups() == 1).await;
        assert_eq!(client.code(MISSING).await, Code::NotFound);
        drop(stall);
    };
    assert_eq!(tokio::join!(client.code(EXISTING), meanwhile).0, Code::Ok);
}

#[tokio::test]
async fn an_unlisted_methods_not_found_is_neither_remembered_nor_counted() {
    let users: Keyspace<u64> = filtered();
    let client = Client::of(Directory::new(&users).serve(by_id()));
    let answer = client.unary::<_, StatsResponse>(STATS, Request::new(StatsRequest {})).await;
    assert_eq!(answer.unwrap_err().message(), "no statistics");
    let report = users.report();
    assert_eq!((report.total.calls, report.negative_cache.stored), (0, 0));
}

/// Each side waits for the other, so a layer that read ahead in either direction would never end.
#[tokio::test]
async fn a_bidirectional_call_is_never_read() {
    let echo = service_fn(async |call: http::Request<Body>| {
        Ok::<_, Infallible>(Response::new(call.into_body()))
    });
    let layers = filtered().protect(by_id());
    let client = layers.layer(channel(serve(layers.layer(echo))));
    let (mut sender, sent) = mpsc::channel::<Vec<u8>>(1);
    let frames = sent.map(|bytes| Ok::<_, Status>(Frame::data(bytes::Bytes::from(bytes))));
    let mut call = request(&[], Body::new(StreamBody::new(frames)));
    *call.uri_mut() = "/users.v1.Users/Chat".parse().unwrap();
    let conversation = async {
        let mut echoes = client.oneshot(call).await.unwrap().into_body();
        for id in [MISSING, EXISTING, MISSING] {
            sender.send(framed(0, &message(id))).await.unwrap();
            let echo = echoes.frame().await.unwrap().unwrap().into_data().unwrap();
            assert_eq!(echo, framed(0, &message(id)));
        }
    };
    tokio::time::timeout(secs(60), conversation).await.unwrap();
}
