//! Finding one's way on the page: links, tabs, the pause, and a phone's screen.

use axum::Router;
use serde_json::{Value, json};
use tokio::time::sleep;
use tower_miss_guard::status::StatusPage;
use tower_miss_guard::{Keyspace, Mode};

use crate::browser::Browser;
use crate::site::{FLOODER, Users, VISITOR, open, url_of};
use crate::support::table::Fault;
use crate::support::time::secs;

fn named(name: &str) -> Users {
    Users::behind(|_| Keyspace::builder(name).start().unwrap())
}

/// Whether the element is on the screen, and nothing covers its middle.
async fn is_in_sight(browser: &Browser, selector: &str) -> bool {
    let test: &str = "(element) => {
        const { x, y, width, height } = element.getBoundingClientRect();
        return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    }";
    browser.evaluate(&format!("({test})(document.querySelector({selector:?}))")).await == true
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium; run scripts/test"]
async fn a_link_keeps_its_keyspace_and_the_worst_one_and_a_pause_stay_in_sight() {
    let tables: Vec<Users> = (0..30).map(|nth| named(&format!("table{}", nth % 29))).collect();
    let page: StatusPage =
        tables.iter().fold(StatusPage::new(), |page, table| page.with(&table.keyspace));
    let url: String = url_of(page.into_router()).await;
    tables[20].flood(FLOODER, 100, 2).await;
    let browser: Browser = Browser::open(&url).await;
    browser.resize(375, 667).await;
    browser.shows("h2", "table20").await;

    // The second keyspace of one name has a link of its own.
    browser.click("nav a:last-child").await;
    browser.shows("h2", "table0~2").await;
    browser.reload().await;
    browser.shows("h2", "table0~2").await;
    browser.visit("about:blank").await;
    browser.visit(&format!("{url}/#table1")).await;
    browser.shows("h2", "table1").await;
    browser.until("document.title", "Misses are reaching storage · table20").await;

    browser.click("#pause").await;
    browser.evaluate("scrollTo(0, 10000)").await;
    assert!(browser.evaluate("scrollY").await.as_f64() > Some(500.0));
    browser.shows("#freshness", "Paused at").await;
    for selector in ["nav a[href='#table20']", "#freshness", "#pause"] {
        assert!(is_in_sight(&browser, selector).await, "{selector}");
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium; run scripts/test"]
async fn nothing_moves_as_the_figures_change() {
    const BOXES: &str =
        "[...document.querySelectorAll('header > *, .alarm, .plot, .legend, .cards > *')]
        .map((element) => JSON.stringify(element.getBoundingClientRect()))";
    let users: Users = Users::unguarded();
    let browser: Browser = open(users.page()).await;
    let boxes_at_each_width = async || {
        let mut boxes: Vec<Value> = Vec::new();
        for width in [1200, 700, 320] {
            browser.resize(width, 800).await;
            boxes.push(browser.evaluate(BOXES).await);
        }
        boxes
    };
    browser.shows(".alarm", "No requests").await;
    let idle: Vec<Value> = boxes_at_each_width().await;

    for nth in 0..200 {
        users.get(&format!("2001:db8:aaaa:{}::1", nth % 8), &"k".repeat(60 + nth % 8)).await;
    }
    users.flood(FLOODER, 1200, 2).await;
    browser.shows(".advice", "a filter is needed").await;
    assert_eq!(boxes_at_each_width().await, idle);

    users.table.state().lookup_fault = Some(Fault::Fails);
    sleep(secs(4)).await;
    for _ in 0..20 {
        users.get(VISITOR, "ada").await;
    }
    sleep(secs(2)).await;
    browser.shows(".alarm", "Requests are failing").await;
    browser.click("#pause").await;
    assert_eq!(boxes_at_each_width().await, idle);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium; run scripts/test"]
async fn a_selection_outlasts_an_update_and_a_pause_holds_the_figures() {
    let users: Users = Users::unguarded();
    users.miss(FLOODER, 10).await;
    let browser: Browser = open(users.page()).await;
    browser.shows(".callers li", FLOODER).await;
    let select: &str = "getSelection().selectAllChildren(document.querySelector('.callers code'))";
    browser.evaluate(select).await;
    users.miss(FLOODER, 10).await;
    browser.shows(".callers .number", "20").await;
    assert_eq!(browser.evaluate("getSelection().toString()").await, FLOODER);

    browser.click("#pause").await;
    users.miss(FLOODER, 10).await;
    browser.polls(2).await;
    assert_eq!(browser.text(".callers .number").await, "20");
    browser.click("#pause").await;
    browser.shows(".callers .number", "30").await;
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium; run scripts/test"]
async fn it_fits_a_phone_and_a_thumb_and_follows_the_dark_setting() {
    let users: Users = named(&"users".repeat(12));
    users.keyspace.set_mode(Mode::Shadow);
    for _ in 0..3 {
        users.get(VISITOR, &"k".repeat(100)).await;
    }
    let page: StatusPage = StatusPage::new().with(&users.keyspace).with(&named("a").keyspace);
    let browser: Browser = open(page.into_router()).await;
    browser.resize(320, 640).await;
    browser.shows(".keys li", "kkk...").await;
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth").await, 320);
    let sides: &str = "[...document.querySelectorAll('a, button')].flatMap((it) => [it.offsetWidth, it.offsetHeight])";
    assert_eq!(browser.evaluate(&format!("Math.min(...{sides})")).await, 44);

    for (scheme, is_bright) in [("light", true), ("dark", false)] {
        let media: Value =
            json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        browser.emulate("setEmulatedMedia", media).await;
        let bright: &str = "getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] > 128";
        assert_eq!(browser.evaluate(bright).await, is_bright, "{scheme}");
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium; run scripts/test"]
async fn nested_it_loads_with_and_without_a_trailing_slash() {
    let users: Users = Users::unguarded();
    users.keyspace.set_mode(Mode::Shadow);
    let url: String = url_of(Router::new().nest_service("/admin/misses", users.page())).await;
    let browser: Browser = Browser::open("about:blank").await;
    for path in ["/admin/misses", "/admin/misses/", "/admin/misses?from=alert"] {
        browser.visit(&format!("{url}{path}")).await;
        browser.shows("h2", "Shadow mode").await;
        assert_eq!(browser.errors().await, [""; 0], "{path}");
    }
}
