//! Which requests a busy keyspace may count without reading their keys.

use std::convert::Infallible;

use http::{Request, Response};
use tower_miss_guard::Key;
use tower_miss_guard::axum::RouteGuard;
use tower_miss_guard::lookup::Lookup;

use crate::support::client::{Fields, request};
use crate::support::filtered;

fn is_disclosed_read<K: Key>(guard: &RouteGuard<K>, line: &str, fields: Fields<'_>) -> bool {
    let mut answer: bool = false;
    let _unchanged = guard.adjust(|lookup| {
        let request: &mut Request<String> = &mut request(line, fields);
        answer = Lookup::<_, Response<String>, Infallible>::is_disclosed_read(&lookup, request);
        lookup
    });
    answer
}

#[tokio::test]
async fn only_a_read_of_one_key_by_a_caller_who_may_be_told_is_one() {
    let users = filtered([1_u64]);
    let by_path = users.path("id").existence_is_public();
    let by_query = users.query("id").existence_is_public();
    let list = by_query.empty_list(|_| "[]");
    let private = users.path("id").existence_is_private();
    let for_members = users.path("id").existence_known_to::<u8>();
    for (guard, line, expected) in [
        (&by_path, "GET /7", true),
        (&by_path, "HEAD /7", true),
        (&by_path, "DELETE /7", false),
        (&by_query, "GET /?a=b&id=7", true),
        (&by_query, "GET /?id=", false),
        (&by_query, "GET /?xid=7", false),
        (&list, "GET /?id=7", false),
        (&private, "GET /7", false),
        (&for_members, "GET /7", false),
    ] {
        assert_eq!(is_disclosed_read(guard, line, &[]), expected, "{line}");
    }
}

#[tokio::test]
async fn a_request_of_any_method_is_one_if_it_has_a_token() {
    let session = filtered([1_u64]).cookie_with("sid", |text| text.parse().ok());
    let session = session.missing_is(http::StatusCode::UNAUTHORIZED);
    assert!(is_disclosed_read(&session, "POST /", &[("cookie", "sid=7")]));
    assert!(!is_disclosed_read(&session, "GET /", &[("cookie", "theme=7")]));
}
