//! A filter in front of HTTP with no axum.

use std::future::ready;

use http::Method;
use tower_miss_guard::PassReason;
use tower_miss_guard::http::{UrlPath, by_url};

use crate::site::{Site, by_user_id, reply, reply_with, text};
use crate::support::client::{PROTOCOLS, request};
use crate::support::filtered;

/// The origin has every page, so a 404 can only be the filter's.
fn known_paths() -> Site {
    let paths = filtered(["/", "/docs/", "/caf%C3%A9.html"].map(UrlPath::new));
    Site::over(paths, by_url().existence_is_public(), |request| {
        ready(match *request.method() {
            Method::POST => reply_with(201, &[("location", "/posts/1")], text("")),
            _ => reply(200),
        })
    })
}

#[tokio::test]
async fn a_filter_of_known_paths_shields_a_plain_hyper_server() {
    for protocol in PROTOCOLS {
        let site = known_paths();
        let server = site.listen().await;
        for page in 0..20 {
            assert_eq!(protocol.ask(server, &format!("GET /{page}.php")).await.status, 404);
        }
        assert_eq!(site.calls(), 0);
        for path in ["/", "/?x=1", "/docs", "/docs/", "//%64ocs", "/caf%c3%a9.html"] {
            assert_eq!(protocol.ask(server, &format!("GET {path}")).await.status, 200, "{path}");
        }
    }
}

#[tokio::test]
async fn a_path_enters_the_filter_by_a_write_a_location_or_the_handle() {
    let site = known_paths();
    let new = ["GET /put", "GET /posts/1", "GET /published"];
    for line in new {
        assert!(site.ask(line).await.is_rejected());
    }
    site.ask("PUT /put").await;
    site.ask("POST /posts").await;
    site.keyspace.invalidate_url("https://site.test/published").await.unwrap();
    for line in new {
        assert_eq!(site.ask(line).await.status, 200, "{line}");
    }
}

#[tokio::test]
async fn a_path_over_the_key_limit_passes_through() {
    let site = known_paths();
    assert_eq!(site.ask(&format!("GET /{}", "x".repeat(8 * 1024))).await.status, 200);
    assert_eq!(site.keyspace.report().filter.unwrap().passed[&PassReason::KeyTooLong], 1);
}

#[tokio::test]
async fn a_closure_guards_the_requests_that_it_claims_and_leaves_them_as_they_were() {
    let site = Site::over(filtered([7]), by_user_id().existence_is_public(), |request| {
        let seen = format!("{} {} {:?}", request.method(), request.uri(), request.headers());
        ready(reply_with(200, &[], text(seen)))
    });
    assert!(site.ask("GET /users/8").await.is_rejected());
    assert_eq!(
        site.ask_with("GET /users/007?a", &[("b", "c")]).await.body,
        r#"GET /users/007?a {"b": "c"}"#
    );
    let foreign = site.ask("GET /orders/8").await;
    assert_eq!((foreign.status, foreign.outcome), (200, None));
    assert_eq!(site.keyspace.report().total.calls, 2);
}

#[tokio::test]
async fn only_the_audience_is_told_by_the_filter_and_others_get_their_401() {
    #[derive(Clone)]
    struct SignedIn;

    let lookup = by_user_id().existence_known_to::<SignedIn>();
    let site = Site::over(filtered([7]), lookup, |request| {
        ready(reply(if request.uri() == "/users/9" { 404 } else { 401 }))
    });
    let mut signed_in = request("GET /users/8", &[]);
    signed_in.extensions_mut().insert(SignedIn);
    assert!(site.send(signed_in).await.is_rejected());
    assert_eq!(site.ask("GET /users/8").await.status, 401);
    // Only a miss that reached storage needs the advice.
    assert_eq!(site.ask("GET /users/9").await.status, 404);
    assert_eq!(site.keyspace.report().filter.unwrap().passed[&PassReason::Undisclosed], 1);
}

#[tokio::test]
async fn the_filters_404_may_not_be_stored_downstream_unless_the_users_answer_says_otherwise() {
    let answering = |fields: &'static [(&str, &str)]| {
        by_user_id().not_found_response(|_| reply_with(404, fields, text("")).unwrap().map(|_| ""))
    };
    let cases = [
        (by_user_id(), "no-store"),
        (answering(&[]), "no-store"),
        (answering(&[("cache-control", "max-age=5")]), "max-age=5"),
    ];
    for (lookup, expected) in cases {
        let site = Site::over(filtered([7]), lookup.existence_is_public(), |_| ready(reply(200)));
        let answer = site.ask("GET /users/8").await;
        assert!(answer.is_rejected());
        assert_eq!(Vec::from_iter(answer.headers.get_all("cache-control")), [expected]);
    }
}

#[tokio::test]
async fn a_write_whose_record_must_exist_still_announces_its_location() {
    for lookup in [by_url(), by_url().narrow_writes()] {
        let lookup = lookup.existence_is_public().must_exist_for([Method::POST]);
        let site = Site::over(filtered([UrlPath::new("/posts")]), lookup, |_| {
            ready(reply_with(201, &[("location", "/posts/1")], text("")))
        });
        assert!(site.ask("GET /posts/1").await.is_rejected());
        assert_eq!(site.ask("POST /posts").await.status, 201);
        assert!(!site.ask("GET /posts/1").await.is_rejected());
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_record_must_exist_still_empties_the_drop_in() {
    let site =
        Site::with(by_url().existence_is_public().must_exist_for([Method::POST]), |request| {
            reply(if request.method() == Method::POST { 201 } else { 404 })
        });
    assert!(site.remembers("GET /comments/1").await);
    site.ask("POST /posts/1/comments").await;
    assert!(!site.ask("GET /comments/1").await.is_replayed());
}

#[tokio::test]
async fn a_get_with_a_body_is_rejected_like_any_other_and_never_replayed() {
    let site = Site::over(filtered([7]), by_user_id().existence_is_public(), |_| ready(reply(404)));
    let with_body = |line| request(line, &[]).map(|_| "x".to_owned());
    assert!(site.send(with_body("GET /users/8")).await.is_rejected());
    for _ in 0..2 {
        assert!(!site.send(with_body("GET /users/7")).await.is_replayed());
    }
}
