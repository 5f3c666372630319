//! The advice names the headers and types that keep the negative cache from working, and its remedy works.

use std::convert::Infallible;
use std::time::Duration;

use http::{HeaderName, Request, Response};
use tower::{Layer, ServiceExt, service_fn};
use tower_miss_guard::http::{HttpLookup, UrlPath, by_url};
use tower_miss_guard::report::Advice;
use tower_miss_guard::{
    Filter, Key, Keyspace, KeyspaceBuilder, NewKeys, NotStored, PassReason, Source,
};

use crate::fixture::{seconds, users};
use crate::support::Logs;
use crate::support::client::{Fields, header_map, request};

/// A site whose every read is answered with this 404.
#[derive(Clone, Copy, Default)]
struct Page {
    bytes: usize,
    fields: Fields<'static>,
}

/// The advice after 600 requests in 6 s. The log must have the same, in a warning unless all is well.
async fn advice_of<K: Key>(
    keyspace: KeyspaceBuilder<K>,
    lookup: HttpLookup<K>,
    page: Page,
    mut nth_request: impl FnMut(usize) -> Request<String>,
) -> Advice {
    let (logs, keyspace) = (Logs::capture(), keyspace.start().unwrap());
    let site =
        keyspace.protect(lookup).layer(service_fn(move |request: Request<String>| async move {
            let status = if request.method().is_safe() { 404 } else { 200 };
            let mut response =
                Response::builder().status(status).body("x".repeat(page.bytes)).unwrap();
            *response.headers_mut() = header_map(page.fields);
            Ok::<_, Infallible>(response)
        }));
    for nth in 0..600 {
        site.clone().oneshot(nth_request(nth)).await.unwrap();
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let advice = keyspace.report().missing.advice;
    let (words, warnings) = (advice.to_string(), usize::from(advice != Advice::NothingNeeded));
    let cause = words.split(';').next().unwrap();
    assert_eq!(
        (logs.lines_with("WARN"), logs.lines_with(cause)),
        (warnings, 1),
        "{words}\n{}",
        logs.text()
    );
    assert_eq!(logs.lines_with("secret"), 0);
    advice
}

async fn advice(lookup: HttpLookup<UrlPath>, each: impl FnMut(usize) -> Request<String>) -> Advice {
    advice_of(Keyspace::urls(), lookup, Page::default(), each).await
}

fn same_url(_: usize) -> Request<String> {
    request("GET /gone", &[])
}

fn new_url(nth: usize) -> Request<String> {
    request(&format!("GET /{nth}"), &[])
}

fn split_by(advice: Advice) -> Vec<String> {
    let Advice::EntriesSplit { headers } = advice else { panic!("{advice}") };
    headers.iter().map(Into::into).collect()
}

#[tokio::test(start_paused = true)]
async fn headers_that_vary_together_are_all_named_and_the_remedy_works() {
    let names = ["x-forwarded-for", "x-real-ip"];
    let forwarded = |nth| {
        let address = format!("secret{nth}");
        request("GET /gone", &[("accept", "*/*"), (names[0], &address), (names[1], &address)])
    };
    let split = advice(by_url(), forwarded).await;
    assert_eq!(split_by(split), names);
    assert!(split.to_string().contains("`x-forwarded-for`, `x-real-ip`"), "{split}");

    let ignoring =
        names.map(HeaderName::from_static).into_iter().fold(by_url(), HttpLookup::ignore_header);
    assert_eq!(advice(ignoring, forwarded).await, Advice::NothingNeeded);
}

#[tokio::test(start_paused = true)]
async fn the_names_that_clients_send_are_bounded() {
    let junk = |nth: usize| {
        let names: Vec<_> = (0..100).map(|n| format!("x-{n:a>0$}", 30 + n)).collect();
        let value = nth.to_string();
        request("GET /gone", &Vec::from_iter(names.iter().map(|name| (&**name, &*value))))
    };
    let names = split_by(advice(by_url(), junk).await);
    assert!((100..=255).contains(&names.concat().len()), "{names:?}");
}

#[tokio::test(start_paused = true)]
async fn a_split_by_something_other_than_a_header_blames_none() {
    let by_id = tower_miss_guard::http::by_request(|_| Some(7));
    let junk = |nth| request(&format!("GET /users/7?junk={nth}"), &[("accept", "*/*")]);
    let advice = advice_of(users(), by_id, Page::default(), junk).await;
    assert!(split_by(advice).is_empty() && advice.to_string().contains("same_for_all_callers"));
}

#[tokio::test(start_paused = true)]
async fn an_extension_that_makes_callers_unknown_is_named_and_the_remedy_works() {
    #[derive(Clone)]
    struct Pool;
    let with_pool = |nth| {
        let mut request = same_url(nth);
        request.extensions_mut().insert(Pool);
        request
    };
    let unknown = advice(by_url(), with_pool).await.to_string();
    assert!(unknown.contains("::Pool`") && unknown.contains("ignore_extension"), "{unknown}");
    assert_eq!(advice(by_url().ignore_extension::<Pool>(), with_pool).await, Advice::NothingNeeded);
}

#[tokio::test(start_paused = true)]
async fn an_extension_of_a_private_type_is_ignored_by_the_name_that_the_advice_prints() {
    mod other_crate {
        #[derive(Clone, Default)]
        struct Context<T>(T);

        pub fn add_context(extensions: &mut http::Extensions, has_long_name: bool) {
            if has_long_name {
                extensions.insert(Context::<Context<Context<Vec<String>>>>::default());
            } else {
                extensions.insert(Context(()));
            }
        }
    }
    for has_long_name in [false, true] {
        let with_context = |nth| {
            let mut request = same_url(nth);
            other_crate::add_context(request.extensions_mut(), has_long_name);
            request
        };
        let words = advice(by_url(), with_context).await.to_string();
        assert!(words.contains("ignore_extension_named"), "{words}");
        let ignoring = by_url().ignore_extension_named(words.split('`').nth(1).unwrap());
        assert_eq!(advice(ignoring, with_context).await, Advice::NothingNeeded);
    }
}

#[tokio::test(start_paused = true)]
async fn pages_that_cannot_be_stored_are_blamed_only_if_their_keys_repeat() {
    let cases = [
        (Page { bytes: 300_000, fields: &[] }, NotStored::TooLarge),
        (Page { bytes: 0, fields: &[("cache-control", "no-store")] }, NotStored::Forbidden),
        (Page { bytes: 0, fields: &[("set-cookie", "a=b")] }, NotStored::SetCookie),
    ];
    for (page, reason) in cases {
        let repeated = advice_of(Keyspace::urls(), by_url(), page, same_url).await;
        assert_eq!(repeated, Advice::NotStored { reason });
        let scanned = advice_of(Keyspace::urls(), by_url(), page, new_url).await;
        assert!(scanned.to_string().contains("a confirm query or a filter is needed"), "{scanned}");
    }
}

#[tokio::test(start_paused = true)]
async fn writes_that_flush_are_blamed_and_not_the_few_browsers_that_read() {
    let searching = |nth: usize| match nth % 4 {
        0 => request("POST /search", &[]),
        browser => request("GET /gone", &[("user-agent", &browser.to_string())]),
    };
    assert_eq!(advice(by_url(), searching).await, Advice::Flushed);
    assert_eq!(advice(by_url().read_only_post("/search"), searching).await, Advice::NothingNeeded);
}

#[tokio::test(start_paused = true)]
async fn a_lookup_that_discloses_nothing_to_these_callers_is_blamed() {
    let filter = Filter::bloom(Source::keys([UrlPath::new("/")]), NewKeys::Announced);
    let confirmed = Keyspace::urls().confirm(async |_| Ok::<_, Infallible>(Vec::new()));
    let page = Page { bytes: 0, fields: &[("cache-control", "no-store")] };
    for keyspace in [Keyspace::urls().filter(filter), confirmed] {
        let advice = advice_of(keyspace, by_url().existence_known_to::<u8>(), page, same_url).await;
        assert_eq!(advice, Advice::Passed { reason: PassReason::Undisclosed });
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_never_parses_is_blamed_when_its_requests_find_nothing() {
    let (logs, users) = (Logs::capture(), users().start().unwrap());
    let missing = axum::routing::get(async || http::StatusCode::NOT_FOUND);
    let by_id = tower_miss_guard::axum::path_param("/users/{id}", "id");
    let app = axum::Router::new().route("/users/{id}", missing).route_layer(users.protect(by_id));
    for _ in 0..100 {
        app.clone().oneshot(request("GET /users/ada", &[])).await.unwrap();
    }
    seconds(2).await;
    assert_eq!(logs.lines_with("the key's type"), 1, "{}", logs.text());
}
