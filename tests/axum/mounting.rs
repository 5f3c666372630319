//! Wherever the layers are put, all connections share their state.

use std::net::SocketAddr;

use axum::Router;
use axum::extract::Request;
use axum::middleware::map_request;
use http::StatusCode;
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_miss_guard::axum::path_param;
use tower_miss_guard::http::by_url;
use tower_miss_guard::{BloomGuardLayer, HitRateLayer, NegativeCacheLayer};

use crate::app::{Table, ask, by_id, remembers, status, unfiltered, urls};
use crate::support::client::{PROTOCOLS, request};
use crate::support::{filtered, listen, serve};

const ROUTE: &str = "/users/{id}";

async fn assert_one_cache(server: SocketAddr, table: &Table) {
    for (id, protocol) in PROTOCOLS.into_iter().enumerate() {
        let before = table.lookups();
        for _ in 0..2 {
            assert_eq!(protocol.ask(server, &format!("GET /users/{id}")).await.status, 404);
        }
        assert_eq!(table.lookups(), before + 1);
        assert_eq!(protocol.ask(server, &format!("PUT /users/{id}")).await.status, 201);
        assert_eq!(protocol.ask(server, &format!("GET /users/{id}")).await.status, 200);
    }
}

#[tokio::test]
async fn connections_share_one_cache_however_the_layer_is_mounted() {
    type Mount<S> = fn(&Table) -> Router<S>;

    fn mounts<S: Clone + Send + Sync + 'static>() -> [Mount<S>; 4] {
        fn layer() -> NegativeCacheLayer<tower_miss_guard::http::HttpLookup<u64>> {
            NegativeCacheLayer::new(&unfiltered(), by_id(ROUTE))
        }
        [
            |table| Router::new().route(ROUTE, table.handlers()).layer(layer()),
            |table| Router::new().route(ROUTE, table.handlers()).route_layer(layer()),
            |table| Router::new().route(ROUTE, table.handlers().layer(layer())),
            |table| Router::new().route(ROUTE, table.handlers()).layer(urls().protect(by_url())),
        ]
    }

    for (stateless, stateful) in mounts::<()>().into_iter().zip(mounts::<u8>()) {
        let tables = [Table::default(), Table::default()];
        let apps = [stateless(&tables[0]), stateful(&tables[1]).with_state(0)];
        for (app, table) in apps.into_iter().zip(&tables) {
            let (listener, server) = listen().await;
            tokio::spawn(axum::serve(listener, app).into_future());
            assert_one_cache(server, table).await;
        }
    }
}

#[tokio::test]
async fn the_drop_in_also_works_around_the_whole_router() {
    let table = Table::default();
    let server = serve(urls().protect(by_url()).layer(table.at(ROUTE))).await;
    assert_one_cache(server, &table).await;
}

#[tokio::test]
async fn the_routers_own_404_is_remembered_too() {
    assert!(
        remembers(&Table::default().at(ROUTE).layer(urls().protect(by_url())), "GET /wp-login.php")
            .await
    );
}

#[tokio::test]
async fn three_separate_layers_count_each_call_once() {
    let (users, table) = (filtered([1, 2]), Table::with([1]));
    let stack = ServiceBuilder::new()
        .layer(HitRateLayer::new(&users, by_id(ROUTE)))
        .layer(BloomGuardLayer::new(&users, by_id(ROUTE)))
        .layer(NegativeCacheLayer::new(&users, by_id(ROUTE)));
    let app = table.at(ROUTE).route_layer(stack);
    for id in [1, 2, 2, 3] {
        ask(&app, &format!("GET /users/{id}")).await;
    }
    let total = users.report().total;
    assert_eq!([total.storage_hits, total.empty_hits, total.negative_hits, total.rejected], [1; 4]);
    assert_eq!((total.calls, table.lookups()), (4, 2));
}

#[tokio::test]
async fn an_auth_layer_further_out_decides_who_learns_that_a_key_is_absent() {
    #[derive(Clone)]
    struct Caller;

    let authenticate = map_request(async |mut request: Request| {
        if request.headers().contains_key("authorization") {
            request.extensions_mut().insert(Caller);
        }
        request
    });
    let lookup = path_param::<u64>(ROUTE, "id").existence_known_to::<Caller>();
    let app = Router::new()
        .route(ROUTE, axum::routing::get(async || StatusCode::UNAUTHORIZED))
        .route_layer(filtered([1]).protect(lookup))
        .layer(authenticate);
    let signed_in = request("GET /users/2", &[("authorization", "Bearer a")]);
    assert_eq!(app.clone().oneshot(signed_in).await.unwrap().status(), 404);
    assert_eq!(status(&app, "GET /users/2").await, 401);
}
