use std::future::pending;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::{Html, IntoResponse};
use http::StatusCode;
use serde_json::json;
use tower_miss_guard::status::StatusPage;
use tower_miss_guard::{Filter, Keyspace, Mode, NewKeys, Source};

use crate::browser::Browser;
use crate::site::{FLOODER, Site, page_of, unguarded, url_of};
use crate::support::feed::{Fault, MemoryFeed};
use crate::support::{filtered, until};

#[tokio::test]
#[ignore = "needs Chromium; run scripts/test"]
async fn under_a_flood_it_updates_raises_the_alarm_and_names_the_flooder() {
    let (users, guarded) = (unguarded(), filtered(["ada".to_string()]));
    guarded.ready().await;
    let page = StatusPage::new().with(&users).with(&guarded).into_router();
    let browser = Browser::open(&url_of(page).await).await;
    browser.shows("#keyspace-0 .alarm", "Quiet").await;
    assert!(!browser.text("main").await.contains(FLOODER));

    for site in [Site::new(&users), Site::new(&guarded)] {
        site.get("198.51.100.1", "ada").await;
        site.get("198.51.100.1", "typo").await;
        site.flood(1200).await;
    }
    browser.shows("#keyspace-0 .alarm", "Misses are reaching storage").await;
    browser.shows("#keyspace-0 .advice", "a confirm query or a filter is needed").await;
    browser.shows("#keyspace-0 .callers li", FLOODER).await;
    browser.shows("#keyspace-0 .routes li", "/users/{name}").await;
    browser.shows("#keyspace-0 .legend .empty", "1,201").await;
    browser.shows("#keyspace-1 .alarm", "Absorbing misses").await;
    browser.shows("#keyspace-1 .legend .absorbed", "1,201").await;
    browser.shows("#keyspace-1 .filter", "In use").await;
    assert_eq!(
        browser.evaluate("document.title").await,
        "Misses are reaching storage · Miss guard"
    );

    // Each chart is mostly the band that its flood ended in.
    for band in ["keyspace-0-empty", "keyspace-1-absorbed"] {
        let points = format!("[...document.querySelector('#{band} polygon').points]");
        let height = format!("Math.max(...{points}.map((p, n, all) => all.at(-1 - n).y - p.y))");
        assert!(browser.evaluate(&height).await.as_f64().unwrap() > 0.4, "{band}");
    }
    assert_eq!(browser.errors().await, json!([]));
}

#[tokio::test]
#[ignore = "needs Chromium; run scripts/test"]
async fn markup_in_a_key_caller_route_or_error_stays_text() {
    let failing = async |_: Vec<String>| Err::<Vec<String>, _>("no such column: <u>name</u>");
    let filter = Filter::bloom(Source::keys(["ada".to_string()]), NewKeys::Confirmed);
    let users = Keyspace::builder("users").confirm(failing).filter(filter).start().unwrap();
    let site = Site::with_parameter(&users, "<iframe>");
    until("the confirm query has failed", async || {
        site.get("<img src=x onerror=alert(1)>", "%3Cscript%3Ealert(1)%3C%2Fscript%3E").await;
        let report = users.report();
        report.total.calls > 20 && report.confirm.unwrap().last_error.is_some()
    })
    .await;

    let browser = Browser::open(&url_of(page_of(&users)).await).await;
    browser.shows(".keys li", "<script>alert(1)</script>").await;
    browser.shows(".callers li", "<img src=x onerror=alert(1)>").await;
    browser.shows(".routes li", "/users/{<iframe>}").await;
    browser.shows(".confirm .error", "<u>name</u>").await;
    browser.shows(".alarm.warn .advice", "The confirm query").await;
    let made = "document.body.querySelectorAll('script, img, iframe, u').length";
    assert_eq!(browser.evaluate(made).await, 0);
    assert_eq!(browser.errors().await, json!([]));
}

#[tokio::test]
#[ignore = "needs Chromium; run scripts/test"]
async fn nested_it_loads_with_and_without_a_trailing_slash() {
    let users = unguarded();
    users.set_mode(Mode::Shadow);
    let url = url_of(Router::new().nest_service("/admin/misses", page_of(&users))).await;
    let browser = Browser::open("about:blank").await;
    for path in ["/admin/misses", "/admin/misses/", "/admin/misses?from=alert"] {
        browser.visit(&format!("{url}{path}")).await;
        browser.shows("h2", "Shadow mode").await;
        assert_eq!(browser.errors().await, json!([]), "{path}");
    }
}

#[tokio::test]
#[ignore = "needs Chromium; run scripts/test"]
async fn it_says_when_the_server_stops_answering_and_then_recovers() {
    #[derive(Clone, Copy)]
    enum Server {
        Up,
        Silent,
        BadGateway,
        SignIn,
    }
    let server = Arc::new(Mutex::new(Server::Up));
    let state = server.clone();
    let fail = from_fn(move |request: Request, next: Next| {
        let state = *state.lock().unwrap();
        async move {
            match state {
                Server::Up => next.run(request).await,
                Server::Silent => pending().await,
                Server::BadGateway => StatusCode::BAD_GATEWAY.into_response(),
                Server::SignIn => Html("<h1>Sign in</h1>").into_response(),
            }
        }
    });
    let users = unguarded();
    let browser = Browser::open(&url_of(page_of(&users).layer(fail)).await).await;
    browser.shows(".alarm", "Quiet").await;

    for (state, words) in [
        (Server::Silent, "The server is not answering. The last figures came at"),
        (Server::BadGateway, "status 502"),
        (Server::SignIn, "not a report"),
    ] {
        *server.lock().unwrap() = state;
        browser.shows("#outage", words).await;
    }
    Site::new(&users).flood(7).await;
    *server.lock().unwrap() = Server::Up;
    browser.shows(".callers li", FLOODER).await;
    assert_eq!(browser.text("#outage").await, "");
}

#[tokio::test]
#[ignore = "needs Chromium; run scripts/test"]
async fn a_selection_outlasts_an_update_and_a_pause_holds_the_figures() {
    let users = unguarded();
    let site = Site::new(&users);
    site.flood(10).await;
    let browser = Browser::open(&url_of(page_of(&users)).await).await;
    browser.shows(".callers li", FLOODER).await;
    browser
        .evaluate("getSelection().selectAllChildren(document.querySelector('.callers code'))")
        .await;
    site.flood(10).await;
    browser.shows(".callers li span", "20").await;
    assert_eq!(browser.evaluate("getSelection().toString()").await, FLOODER);

    let press = "document.querySelector('#pause').click()";
    browser.evaluate(press).await;
    site.flood(10).await;
    browser.evaluate("performance.clearResourceTimings()").await;
    let polls = async || browser.evaluate("performance.getEntriesByType('resource').length").await;
    until("the page has asked again", async || polls().await.as_u64() > Some(2)).await;
    assert_eq!(browser.text(".callers li span").await, "20");
    browser.evaluate(press).await;
    browser.shows(".callers li span", "30").await;
}

#[tokio::test]
#[ignore = "needs Chromium; run scripts/test"]
async fn it_fits_a_phone_with_long_names_and_follows_the_dark_setting() {
    let users = Keyspace::builder("users".repeat(12)).start().unwrap();
    let site = Site::new(&users);
    for _ in 0..3 {
        site.get(&"c".repeat(100), &"k".repeat(100)).await;
    }
    let page = StatusPage::new().with(&users).with(&unguarded()).into_router();
    let browser = Browser::open(&url_of(page).await).await;
    let phone = json!({ "width": 320, "height": 640, "deviceScaleFactor": 2, "mobile": true });
    browser.emulate("setDeviceMetricsOverride", phone).await;
    browser.shows(".keys li", "kkk...").await;
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth").await, 320);

    for (scheme, is_bright) in [("light", true), ("dark", false)] {
        let media = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        browser.emulate("setEmulatedMedia", media).await;
        let bright = "getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] > 128";
        assert_eq!(browser.evaluate(bright).await, is_bright, "{scheme}");
    }
}

#[tokio::test]
#[ignore = "needs Chromium; run scripts/test"]
async fn only_the_guards_in_use_have_a_card_and_a_broken_feed_says_why() {
    let feed = MemoryFeed::default();
    let users = Keyspace::builder("users").feed(feed.clone()).start().unwrap();
    let browser = Browser::open(&url_of(page_of(&users)).await).await;
    browser.shows(".feed .state", "Caught up").await;
    let cards = "[...document.querySelectorAll('.health h3')].map((h) => h.firstChild.data.trim())";
    assert_eq!(browser.evaluate(cards).await, json!(["Miss limit", "Change feed"]));

    Site::new(&users).flood(3).await;
    browser.shows(".cache", "Answers stored").await;
    feed.log().fault = Some(Fault::Refuses);
    browser.shows(".feed .state", "Behind").await;
    browser.shows(".feed .error", "refused").await;
    assert_eq!(browser.errors().await, json!([]));
}
