//! Typed keys without a router: escapes are no way round the guard.

use http::Response;
use tower_miss_guard::http::{HttpLookup, by_path, by_request};
use tower_miss_guard::{Outcome, PassReason};

use crate::site::{Site, reply};
use crate::support::filtered;

fn prefixed(text: &str) -> Option<u64> {
    text.strip_prefix("usr_")?.parse().ok()
}

/// Its origin finds everything, so that a 404 can only be the guard's.
fn site(lookup: HttpLookup<u64>) -> Site<u64> {
    Site::over(filtered([42]), lookup.existence_is_public(), async |_| reply(200))
}

fn unreadable(site: &Site<u64>) -> u64 {
    site.keyspace.report().filter.unwrap().passed[&PassReason::KeyUnreadable]
}

#[tokio::test(start_paused = true)]
async fn a_parser_gets_the_rest_of_the_path_decoded() {
    let site = site(by_path("/users/", prefixed));
    for path in ["/users/usr_42", "/users/usr%5F42?x", "/users/", "/orders/usr_43"] {
        assert_eq!(site.ask(&format!("GET {path}")).await.status, 200, "{path}");
    }
    for path in ["/users/usr_43", "/users/%75sr%5F4%33"] {
        assert!(site.ask(&format!("GET {path}")).await.is_rejected(), "{path}");
    }
    assert_eq!(site.keyspace.report().total.calls, 4);

    for path in ["/users/43", "/users/usr_43/avatar", "/users/%ff", "/user%73/usr_43"] {
        assert_eq!(site.ask(&format!("GET {path}")).await.status, 200, "{path}");
    }
    assert_eq!(unreadable(&site), 4);
}

#[tokio::test(start_paused = true)]
async fn a_url_in_which_a_closure_finds_a_key_only_once_decoded_is_counted_and_goes_on_as_sent() {
    let lookup = by_request(|request| {
        prefixed(request.uri().query().or(request.uri().path().strip_prefix("/users/"))?)
    });
    let site = Site::over(filtered([42]), lookup.existence_is_public(), async |request| {
        reply(if request.uri().to_string().contains('%') { 200 } else { 500 })
    });
    for target in ["/users/usr%5F43", "/user%73/usr_43", "/users/usr_%2B43", "/?usr%5F43"] {
        assert_eq!(site.ask(&format!("GET {target}")).await.status, 200, "{target}");
    }
    for target in ["/search?a%20b", "/caf%C3%A9", "/%ff%00%23%25"] {
        assert_eq!(site.ask(&format!("GET {target}")).await.status, 200, "{target}");
    }
    assert_eq!((unreadable(&site), site.keyspace.report().total.calls), (4, 4));
}

#[tokio::test(start_paused = true)]
async fn a_rejection_can_be_made_from_the_request() {
    let site = site(by_path("/users/", prefixed).reject_with(|id, request| {
        let text: String = format!("{id} {:?}", request.headers()["accept-language"]);
        Response::builder().status(403).body(text).unwrap()
    }));
    let answer = site.ask_with("GET /users/usr_43", &[("accept-language", "fr")]).await;
    assert_eq!((answer.status, answer.outcome), (403, Some(Outcome::Rejected)));
    assert_eq!(answer.body, r#"43 "fr""#);
}

#[test]
#[should_panic = "start it with `/`"]
fn a_prefix_that_no_path_can_have_is_an_error() {
    let _lookup = by_path("users/", prefixed);
}
