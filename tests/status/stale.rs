//! The page when it gets no figures.

use std::future::pending;
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::{Html, IntoResponse};
use http::StatusCode;
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::site::{FLOODER, Users, open};

#[derive(Clone)]
enum Server {
    Up,
    Silent,
    BadGateway,
    SignIn,
    Answers(Value),
}

/// The page, once it has drawn some of its chart, and the switch for what its server does.
async fn open_behind_proxy(users: &Users) -> (Browser, Arc<Mutex<Server>>) {
    let server: Arc<Mutex<Server>> = Arc::new(Mutex::new(Server::Up));
    let switch: Arc<Mutex<Server>> = server.clone();
    let proxy = from_fn(move |request: Request, next: Next| {
        let server: Server = server.lock().unwrap().clone();
        async move {
            match server {
                Server::Up => next.run(request).await,
                Server::Silent => pending().await,
                Server::BadGateway => StatusCode::BAD_GATEWAY.into_response(),
                Server::SignIn => Html("<h1>Sign in</h1>").into_response(),
                Server::Answers(json) => Json(json).into_response(),
            }
        }
    });
    users.miss(FLOODER, 7).await;
    let browser: Browser = open(users.page().layer(proxy)).await;
    browser.shows(".legend .found", "0/s").await;
    (browser, switch)
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium; run scripts/test"]
async fn twenty_seconds_with_no_answer_leave_a_gap_in_the_chart_and_the_old_figures_readable() {
    const GAP: &str = "document.querySelector('.plot .gap').width.baseVal.valueInSpecifiedUnits";
    let users: Users = Users::unguarded();
    let (browser, server) = open_behind_proxy(&users).await;
    *server.lock().unwrap() = Server::Silent;
    browser.shows("#outage", "Stale: the server is not answering").await;
    *server.lock().unwrap() = Server::BadGateway;
    // The page's own clock skips the rest of the outage.
    browser
        .evaluate(
            "performance.now = ((now) => () => now() + 17000)(performance.now.bind(performance))",
        )
        .await;
    browser.until(&format!("{GAP} > 50"), "true").await;
    browser.shows("#updated", "Figures from").await;
    browser.shows(".callers li", FLOODER).await;
    let style: &str = "getComputedStyle(document.querySelector('main'))";
    assert_eq!(
        browser.evaluate(&format!("[{style}.opacity, {style}.filter]")).await,
        json!(["1", "none"])
    );

    // What was counted meanwhile is not spread over the gap.
    users.miss(FLOODER, 500).await;
    *server.lock().unwrap() = Server::Up;
    browser.shows(".legend .empty", "0/s").await;
    assert_eq!(browser.text("#outage").await, "");
    assert!(browser.evaluate(GAP).await.as_f64() > Some(40.0));
    browser.until("document.querySelector('.plot').ariaLabel", "at most 0").await;
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium; run scripts/test"]
async fn an_answer_that_is_no_report_makes_the_page_stale_also_while_it_is_paused() {
    let users: Users = Users::unguarded();
    let (browser, server) = open_behind_proxy(&users).await;
    browser.click("#pause").await;
    for (state, words) in [
        (Server::Answers(json!({ "seconds": 1, "keyspaces": [] })), "not a report"),
        (Server::BadGateway, "status 502"),
        (Server::Answers(Value::Null), "not a report"),
        (Server::BadGateway, "status 502"),
        (Server::SignIn, "not a report"),
    ] {
        *server.lock().unwrap() = state;
        browser.shows("#outage", words).await;
        assert!(browser.text("#freshness").await.contains("Paused at"));
        assert_eq!(browser.evaluate("document.title").await, "Stale · Miss guard");
    }
    browser.click("#pause").await;
    browser.shows(".callers li", FLOODER).await;
    assert_eq!(browser.evaluate("document.querySelectorAll('.plot .gap').length").await, 1);
    assert!(browser.errors().await.iter().all(|error| error.contains("502")));
    assert!(!browser.errors().await.is_empty());
}
