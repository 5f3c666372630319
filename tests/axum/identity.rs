//! Who the user is, in apps whose auth is a layer and in those where it is an extractor.

use axum::Router;
use axum::extract::{FromRequestParts, Request};
use axum::middleware::map_request;
use axum::routing::{MethodRouter, get};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use tower_miss_guard::{Caller, Keyspace};

use crate::support::filtered;
use crate::support::site::Site;

const MEMBER: [(&str, &str); 1] = [("authorization", "member")];
const FORGER: [(&str, &str); 1] = [("authorization", "forged")];

fn is_member(headers: &HeaderMap) -> bool {
    headers.get("authorization").is_some_and(|token| token == "member")
}

struct Member;

impl<S: Sync> FromRequestParts<S> for Member {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        if is_member(&parts.headers) { Ok(Self) } else { Err(StatusCode::UNAUTHORIZED) }
    }
}

fn for_members() -> MethodRouter {
    let handler = async |_: Member| StatusCode::NOT_FOUND;
    get(handler).delete(handler)
}

#[tokio::test(start_paused = true)]
async fn a_strangers_write_to_a_missing_record_gets_the_extractors_401() {
    let article =
        filtered([1_u64]).path("id").existence_is_public().must_exist_for([Method::DELETE]);
    let article = article.reject_writes_only_if(|headers, _| is_member(headers));
    let site = Site(Router::new().route("/{id}", article.guard(for_members())));
    assert_eq!(site.status("DELETE /7").await, 401);
    assert_eq!(site.ask_with("DELETE /7", &FORGER).await.status, 401);
    assert!(site.ask_with("DELETE /7", &MEMBER).await.is_rejected());
    assert!(site.ask("GET /7").await.is_rejected());
}

#[tokio::test(start_paused = true)]
async fn only_those_who_pass_the_test_are_told_that_a_key_is_missing() {
    let article = filtered([1_u64]).path("id").existence_known_if(|headers, _| is_member(headers));
    let site = Site(
        Router::new().route("/{id}", article.must_exist_for([Method::DELETE]).guard(for_members())),
    );
    for line in ["GET /7", "DELETE /7"] {
        assert!(site.ask_with(line, &MEMBER).await.is_rejected());
        assert_eq!(site.ask_with(line, &FORGER).await.status, 401);
    }
}

#[derive(Clone, Hash)]
struct User(HeaderValue);

async fn sign_in(mut request: Request) -> Request {
    if let Some(token) = request.headers_mut().remove("authorization") {
        request.extensions_mut().insert(User(token));
    }
    request
}

#[tokio::test(start_paused = true)]
async fn one_call_names_the_user_for_callers_for_stored_answers_and_for_writes() {
    let articles: Keyspace<u64> = filtered([1]);
    let article = articles.path("id").existence_is_public().must_exist_for([Method::DELETE]);
    let article = article.identity::<User>().adjust(|lookup| lookup.behind_proxies(1));
    let handlers = get(async || StatusCode::NOT_FOUND).delete(async || StatusCode::UNAUTHORIZED);
    let site =
        Site(Router::new().route("/{id}", article.guard(handlers)).layer(map_request(sign_in)));

    assert_eq!(site.status("DELETE /7").await, 401);
    assert!(site.ask_with("DELETE /7", &MEMBER).await.is_rejected());

    for (name, is_replayed) in [("ada", false), ("ada", true), ("bob", false), ("ada", true)] {
        let answer = site.ask_with("GET /1", &[("authorization", name)]).await;
        assert_eq!(answer.is_replayed(), is_replayed, "{name}");
    }

    site.ask_with("GET /8", &[("x-forwarded-for", "203.0.113.7")]).await;
    let callers = articles.report().missing.callers;
    assert_eq!(callers[0].name, Caller::secret(User(HeaderValue::from_static("ada"))).to_string());
    assert!(callers.iter().any(|caller| caller.name == "203.0.113.7"), "{callers:?}");
}

#[tokio::test(start_paused = true)]
async fn a_write_is_rejected_only_if_it_meets_every_condition_in_whichever_order_they_were_set() {
    #[derive(Clone, Hash)]
    struct Name;

    let article =
        filtered([1_u64]).path("id").existence_is_public().must_exist_for([Method::DELETE]);
    for guard in [
        article.reject_writes_only_if(|headers, _| is_member(headers)).identity::<Name>(),
        article.identity::<Name>().reject_writes_only_if(|headers, _| is_member(headers)),
    ] {
        let site = Site(Router::new().route("/{id}", guard.guard(for_members())));
        for (fields, has_name) in [(MEMBER, true), (MEMBER, false), (FORGER, true)] {
            let mut delete = crate::support::client::request("DELETE /7", &fields);
            if has_name {
                delete.extensions_mut().insert(Name);
            }
            assert_eq!(site.send(delete).await.is_rejected(), fields == MEMBER && has_name);
        }
    }
}
