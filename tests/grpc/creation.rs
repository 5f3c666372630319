//! A record that has been created is never reported missing.

use axum::Router;
use axum::extract::Path;
use http::{Method, StatusCode};
use tonic::Code;
use tonic::service::Routes;
use tower::Layer;
use tower_miss_guard::axum::path_param;

use crate::backend::*;
use crate::loopback::{Client, Directory, OWNER, serve};
use crate::support::table::Statement;
use crate::support::{client, until};

#[tokio::test]
async fn a_lookup_that_a_creation_or_a_clear_overtakes_is_not_remembered() {
    for clears in [false, true] {
        let users = unfiltered();
        let directory = Directory::new(&users);
        let client = Client::of(directory.serve(by_id()));
        let stall = directory.table.lock_only(Statement::Lookup);
        let overtake = async {
            until("the lookup has read the table", async || directory.table.lookups() == 1).await;
            if clears {
                directory.table.insert(MISSING);
                users.clear().await.unwrap();
            } else {
                client.create(MISSING, "ada").await;
            }
            drop(stall);
        };
        assert_eq!(tokio::join!(client.code(MISSING), overtake).0, Code::NotFound);
        assert_eq!(client.code(MISSING).await, Code::Ok);
    }
}

#[tokio::test]
async fn a_lookup_that_is_overtaken_between_its_headers_and_its_trailers_is_not_remembered() {
    let trailers = || vec![Step::Pause, Step::Trailers(fields(&[("grpc-status", "5")]))];
    let (users, backend) = (unfiltered(), Backend::answering(move || response(&[], trailers())));
    let service = backend.behind(&users, by_id());
    let mut overtaken = std::pin::pin!(service.call(get(MISSING)));
    assert!(futures::future::poll_immediate(&mut overtaken).await.is_none());
    assert_eq!(backend.calls(), 1);
    users.created(&MISSING).await.unwrap();
    overtaken.await;
    service.call(get(MISSING)).await;
    assert_eq!(backend.calls(), 2);
}

#[tokio::test]
async fn a_creation_ends_the_absence_for_every_caller_in_both_guards() {
    for users in [unfiltered(), filtered()] {
        let client = Client::of(Directory::new(&users).serve(by_id()));
        for expected in [Code::NotFound, Code::Ok] {
            assert_eq!(client.code(42).await, expected);
            assert_eq!(client.code_as(&[OWNER], 42).await, expected);
            assert_eq!(client.gzipping().code(42).await, expected);
            assert_eq!(client.create(42, "ada").await.id, 42);
        }
    }
}

#[tokio::test]
async fn one_keyspace_serves_http_and_grpc_at_once() {
    for users in [unfiltered(), filtered()] {
        let directory = Directory::new(&users);
        let writer = directory.table.clone();
        let insert = async move |Path(id)| writer.insert(id);
        let rest = Router::new()
            .route("/users/{id}", directory.table.show().put(insert))
            .route_layer(users.protect(path_param("/users/{id}", "id").existence_is_public()));
        let rpc = users.protect(by_id()).layer(directory.server());
        let address = serve(Routes::from(rest).add_service(rpc));
        let client = Client::of(address);
        let http = client::Client::new(address);
        let status = async |method, id: u64| http.send(method, &format!("/users/{id}"), "").await.0;

        for id in [10, 11, 10, 11] {
            assert_eq!(status(Method::GET, id).await, StatusCode::NOT_FOUND);
            assert_eq!(client.code(id).await, Code::NotFound);
        }
        let report = users.report();
        let expected = if report.filter.is_some() { (8, 0) } else { (0, 4) };
        assert_eq!((report.total.rejected, report.total.negative_hits), expected);

        assert_eq!(status(Method::PUT, 10).await, StatusCode::OK);
        assert_eq!(client.code(10).await, Code::Ok);
        client.create(11, "ada").await;
        assert_eq!(status(Method::GET, 11).await, StatusCode::OK);
    }
}
