//! The guard's own answers look as the app's do.

use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::response::{Html, IntoResponse, Redirect};
use axum::routing::get;
use futures::future::join_all;
use http::header::{ACCEPT_LANGUAGE, VARY};
use http::{HeaderMap, StatusCode};
use tower_miss_guard::{HitRateLayer, Keyspace, Outcome};

use crate::support::client::Answer;
use crate::support::filtered;
use crate::support::site::Site;
use crate::support::table::Table;

fn not_found_page(headers: &HeaderMap) -> impl IntoResponse + use<> {
    let is_french: bool = headers.get(ACCEPT_LANGUAGE).is_some_and(|language| language == "fr");
    let text: &str = if is_french { "Introuvable" } else { "Not found" };
    (StatusCode::NOT_FOUND, [(VARY, "accept-language")], Html(text))
}

#[tokio::test(start_paused = true)]
async fn a_rejection_is_translated_as_the_handlers_404_is() {
    let page = filtered([1_u64]).path("id").existence_is_public();
    let page = page.reject_with(|_, request| not_found_page(request.headers()));
    let handler = get(async |headers: HeaderMap| not_found_page(&headers));
    let site = Site(Router::new().route("/{id}", page.guard(handler)));
    for (language, text) in [("fr", "Introuvable"), ("en", "Not found")] {
        let fields = [("accept-language", language)];
        let handlers: Answer = site.ask_with("GET /1", &fields).await;
        let guards: Answer = site.ask_with("GET /7", &fields).await;
        assert!(guards.is_rejected() && !handlers.is_rejected());
        assert_eq!((guards.status, &guards.body), (404, &handlers.body));
        assert_eq!(guards.body, text);
        for name in handlers.headers.keys() {
            assert_eq!(guards.headers[name], handlers.headers[name]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejection_keeps_its_status_and_still_counts_as_one_further_out() {
    let codes: Keyspace<u64> = filtered([1]);
    let code = codes.path("id").existence_is_public();
    let code =
        code.reject_with(|id, request| Redirect::temporary(&format!("/new{}?{id}", request.uri())));
    let outer = Keyspace::urls().start().unwrap();
    let app = Router::new().route("/{id}", code.guard(get(async || "found")));
    let site = Site(app.layer(HitRateLayer::new(&outer, tower_miss_guard::http::by_url())));
    let answer: Answer = site.ask("GET /007").await;
    assert_eq!(answer.status, 307);
    assert_eq!(answer.headers["location"], "/new/007?7");
    assert_eq!(answer.headers["cache-control"], "no-store");
    assert_eq!((codes.report().total.rejected, outer.report().total.storage_hits), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_redirect_to_the_landing_page_is_a_miss_and_any_other_is_a_hit() {
    let codes: Keyspace<u64> = filtered([1, 2]);
    let code = codes.path("id").existence_is_public().missing_is(Redirect::to("/welcome"));
    let follow = async |Path(id): Path<u64>| {
        Redirect::to(if id == 1 { "https://example.com/" } else { "/welcome?from=2" })
    };
    let site = Site(Router::new().route("/{id}", code.guard(get(follow))));
    assert_eq!(site.ask("GET /1").await.headers["location"], "https://example.com/");
    assert_eq!(site.ask("GET /2").await.outcome, Some(Outcome::EmptyHit));
    let answer: Answer = site.ask("GET /7").await;
    assert_eq!((answer.status, answer.outcome), (303, Some(Outcome::Rejected)));
    assert_eq!(answer.headers["location"], "/welcome");
    assert_eq!(codes.report().total.storage_hits, 1);
}

#[test]
#[should_panic = "sets a miss apart from a hit"]
fn a_200_cannot_be_what_a_miss_answers() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _entered = runtime.enter();
    let _guard = filtered([1_u64]).path("id").existence_is_public().missing_is("no such user");
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_the_users_own_is_sent_as_given_and_counted_as_refused_further_out() {
    for status in [StatusCode::SERVICE_UNAVAILABLE, StatusCode::FORBIDDEN, StatusCode::SEE_OTHER] {
        let users: Keyspace<u64> = Keyspace::builder("users").misses_per_second(1).start().unwrap();
        let user = users.path("id").existence_is_public();
        let user = user.refuse_with(move |request| {
            (status, [("retry-after", "30")], request.uri().to_string())
        });
        let table: Table = Table::default().with_lookup_time(Duration::from_secs(1));
        let outer = Keyspace::urls().start().unwrap();
        let app = Router::new().route("/users/{id}", user.guard(table.show()));
        let site = Site(app.layer(HitRateLayer::new(&outer, tower_miss_guard::http::by_url())));

        let mut refused: u64 = 0;
        let flood = (0..400).map(async |id| {
            tokio::time::sleep(Duration::from_millis(20 * id)).await;
            (
                id,
                site.ask_with(&format!("GET /users/{id}"), &[("x-forwarded-for", "203.0.113.7")])
                    .await,
            )
        });
        for (id, answer) in join_all(flood).await {
            if answer.status != 404 {
                assert_eq!(
                    (answer.status, answer.body),
                    (status.as_u16(), format!("/users/{id}").into())
                );
                assert_eq!(answer.headers["retry-after"], "30");
                assert_eq!(answer.headers["cache-control"], "no-store");
                refused += 1;
            }
        }
        assert!(refused > 100, "{refused}");
        assert_eq!(
            (users.report().total.refused, outer.report().total.refused),
            (refused, refused)
        );
    }
}
