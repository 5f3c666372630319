//! A guard goes wherever a layer does.

use aide::axum::ApiRouter;
use axum::routing::any;
use axum::{Json, Router};
use serde_json::Value;
use tower::Layer;
use tower_http::services::ServeDir;
use tower_miss_guard::Keyspace;
use tower_miss_guard::axum::RouteGuard;
use tower_miss_guard::http::by_path;
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouterExt};
use utoipa_axum::routes;

use crate::support::filtered;
use crate::support::site::Site;

fn user() -> RouteGuard<u64> {
    filtered([1]).path("id").existence_is_public()
}

/// Finds everything, so that a 404 can only be the guard's.
#[utoipa::path(get, path = "/users/{id}", responses((status = OK, body = String)))]
async fn show() -> Json<String> {
    Json("ada".into())
}

async fn assert_guarded(app: Router) {
    let site = Site(app);
    assert_eq!(site.status("GET /users/1").await, 200);
    assert!(site.ask("GET /users/7").await.is_rejected());
}

fn assert_same_document(guarded: impl serde::Serialize, bare: impl serde::Serialize) {
    let guarded: Value = serde_json::to_value(guarded).unwrap();
    assert!(guarded["paths"]["/users/{id}"]["get"]["responses"]["200"].is_object(), "{guarded}");
    assert_eq!(guarded, serde_json::to_value(bare).unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_utoipa_route_is_guarded_and_its_document_is_unchanged() {
    let (_, bare) = OpenApiRouter::<()>::new().routes(routes!(show)).split_for_parts();
    let on_route = OpenApiRouter::new().routes(routes!(show).layer(user().layer()));
    let on_router = OpenApiRouter::new().routes(routes!(show)).route_layer(user().layer());
    for router in [on_route, on_router] {
        let (app, document) = router.split_for_parts();
        assert_same_document(document, &bare);
        assert_guarded(app).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_aide_route_is_guarded_and_its_document_is_unchanged() {
    let finish = |handlers| {
        let mut document = aide::openapi::OpenApi::default();
        let app: Router =
            ApiRouter::new().api_route("/users/{id}", handlers).finish_api(&mut document);
        (app, document)
    };
    let (_, bare) = finish(aide::axum::routing::get(show));
    let (app, document) = finish(aide::axum::routing::get(show).route_layer(user().layer()));
    assert_same_document(document, bare);
    assert_guarded(app).await;
}

#[tokio::test(start_paused = true)]
async fn a_handler_for_any_method_is_guarded_and_still_gets_its_writes() {
    let app: Router = Router::new().route("/users/{id}", any(show).layer(user().layer()));
    assert_eq!(Site(app.clone()).status("PUT /users/8").await, 200);
    assert_guarded(app).await;
}

#[tokio::test]
async fn a_directory_of_files_is_guarded_on_a_route_or_as_a_nested_service() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("a b.txt"), "text").unwrap();
    let files = ServeDir::new(directory.path());
    let names: Keyspace<String> = filtered(["a b.txt".to_owned()]);

    let file = names.path("name").existence_is_public();
    let on_route = Router::new().route_service("/{*name}", files.clone()).route_layer(file.layer());
    let by_name = by_path("/files/", |name| Some(name.to_owned())).existence_is_public();
    let nested = Router::new().nest_service("/files", names.protect(by_name).layer(files));
    for app in [Router::new().nest("/files", on_route), nested] {
        let site = Site(app);
        assert_eq!(site.ask("GET /files/a%20b.txt").await.body, "text");
        assert!(site.ask("GET /files/other.txt").await.is_rejected());
    }
}
