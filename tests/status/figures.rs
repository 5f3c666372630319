//! What the banner, the lists and the cards say of real requests.

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use tokio::time::sleep;
use tower_miss_guard::axum::path_param;
use tower_miss_guard::http::by_url;
use tower_miss_guard::status::StatusPage;
use tower_miss_guard::{Caller, Filter, Keyspace, NewKeys, Source};

use crate::browser::Browser;
use crate::site::{FLOODER, Users, VISITOR, open};
use crate::support::Logs;
use crate::support::feed::{Fault as FeedFault, MemoryFeed};
use crate::support::site::Site;
use crate::support::table::Fault;
use crate::support::time::{ms, secs};

const NO_ERRORS: [&str; 0] = [];

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium; run scripts/test"]
async fn the_lists_and_the_log_name_the_flooder_of_now_and_say_what_time_they_cover() {
    const SECOND: &str = "203.0.113.77";
    let logs: Logs = Logs::capture();
    let users: Users = Users::unguarded();
    let browser: Browser = open(users.page()).await;
    users.flood(FLOODER, 400, 10).await;
    browser.shows(".callers li", FLOODER).await;
    browser.shows(".advice", "a confirm query or a filter is needed").await;
    // The chart is mostly the band that the flood ended in.
    let points: &str = "[...document.querySelector('#area-empty polygon').points]";
    browser.polls(2).await;
    users.miss(FLOODER, 100).await;
    let height: String =
        format!("Math.max(...{points}.map((p, n, all) => all.at(-1 - n).y - p.y))");
    browser.until(&format!("{height} > 0.4"), "true").await;

    sleep(secs(90)).await;
    users.flood(SECOND, 40, 4).await;
    browser.shows(".callers li", SECOND).await;
    assert!(!browser.text("main").await.contains(FLOODER));
    browser.shows(".callers li .share", "100%").await;
    browser.shows(".routes li", "/users/{name}").await;
    browser.shows(".legend .empty", "160").await;
    for part in [".seen", ".legend thead", ".callers h3", ".routes h3", ".keys h3"] {
        browser.shows(part, "last 5 s").await;
    }

    let text: String = logs.text();
    let last: &str = text.lines().rfind(|line| line.contains("WARN")).unwrap();
    assert!(last.contains(SECOND) && last.contains("seconds=3"), "{text}");
    assert_eq!(browser.errors().await, NO_ERRORS);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium; run scripts/test"]
async fn in_a_flood_from_many_addresses_no_caller_stands_out() {
    let logs: Logs = Logs::capture();
    let users: Users = Users::unguarded();
    let browser: Browser = open(users.page()).await;
    users.miss(VISITOR, 5).await;
    for nth in 0..5220 {
        users.miss(&format!("11.0.{}.{}", nth / 256, nth % 256), 1).await;
        sleep(ms(1)).await;
    }
    browser.shows(".callers", "Of 5,225 misses. No caller stands out.").await;
    assert_eq!(browser.text(".callers ol").await, "");
    assert_eq!((logs.lines_with("hitting storage"), logs.lines_with("top_caller")), (1, 0));
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium; run scripts/test"]
async fn a_caller_with_all_finds_and_all_misses_is_called_a_proxy() {
    let users: Users = Users::unguarded();
    let browser: Browser = open(users.page()).await;
    for _ in 0..20 {
        users.get(FLOODER, "ada").await;
    }
    users.flood(FLOODER, 100, 2).await;
    browser.shows(".callers", "looks like a proxy").await;
    assert!(!browser.text("body").await.to_lowercase().contains("block"));
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium; run scripts/test"]
async fn when_every_request_fails_the_headline_and_the_title_say_so() {
    let users: Users = Users::unguarded();
    let browser: Browser = open(users.page()).await;
    let visit_for_four_seconds = async |status: u16| {
        for _ in 0..80 {
            assert_eq!(users.get(VISITOR, "ada").await, status);
            sleep(ms(50)).await;
        }
    };
    visit_for_four_seconds(200).await;
    browser.shows(".alarm.good", "Quiet").await;

    users.table.state().lookup_fault = Some(Fault::Fails);
    visit_for_four_seconds(500).await;
    browser.shows(".alarm.bad strong", "Requests are failing").await;
    assert_eq!(
        browser.evaluate("document.title").await,
        "Requests are failing · users · Miss guard"
    );

    users.table.state().lookup_fault = None;
    visit_for_four_seconds(200).await;
    sleep(secs(60)).await;
    users.get(VISITOR, "ada").await;
    browser.shows(".alarm.good", "Quiet").await;
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium; run scripts/test"]
async fn a_trickle_of_misses_is_never_red_and_the_banner_follows_a_flood_within_five_seconds() {
    let confirmed: Users =
        Users::behind(|table| table.confirmed().filter(table.checked_filter()).start().unwrap());
    let cases =
        [(Users::unguarded(), "Misses are reaching storage"), (confirmed, "Absorbing misses")];
    for (users, in_flood) in cases {
        let browser: Browser = open(users.page()).await;
        let alarm = users.keyspace.alarm();
        for _ in 0..15 * 70 {
            users.miss(FLOODER, 1).await;
            sleep(ms(66)).await;
        }
        browser.shows(".alarm.good", "missed in storage").await;
        assert!(!alarm.has_changed().unwrap());

        // The page asks once a second, which leaves the keyspace four.
        for _ in 0..16 {
            let clients = (0..20).map(|_| users.miss(FLOODER, 4));
            tokio::join!(futures::future::join_all(clients), sleep(ms(250)));
        }
        browser.shows(".alarm strong", in_flood).await;
        sleep(secs(4)).await;
        users.get(VISITOR, "ada").await;
        browser.shows(".alarm.good strong", "Quiet").await;
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium; run scripts/test"]
async fn when_no_key_can_be_read_the_page_does_not_look_well() {
    let users: Keyspace<u64> = Keyspace::builder("users").start().unwrap();
    let by_id = users.path("id").existence_is_public();
    let site: Site = Site(Router::new().route("/users/{id}", by_id.guard(get(async || "found"))));
    let browser: Browser = open(StatusPage::new().with(&users).into_router()).await;
    browser.shows(".alarm.idle", "No requests").await;
    for nth in 0..20 {
        site.ask(&format!("GET /users/usr_{nth}")).await;
    }
    browser.shows(".alarm.warn strong", "Requests go round the guard").await;
    browser.shows(".advice", "No key can be read").await;
    browser.shows(".details", "no key could be read").await;
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium; run scripts/test"]
async fn keys_read_as_they_were_sent_but_for_control_and_direction_characters() {
    let users: Users = Users::unguarded();
    let urls = Keyspace::urls().start().unwrap();
    let drop_in: Site =
        Site(Router::new().fallback(StatusCode::NOT_FOUND).layer(urls.protect(by_url())));
    let sent = ["jos%C3%A9", "%E7%94%A8%E6%88%B7", "o'brien", "a%E2%80%AEb", "a%0Ab%1B"];
    for (nth, name) in sent.into_iter().enumerate() {
        for _ in nth..7 {
            users.get(VISITOR, name).await;
            drop_in.ask(&format!("GET /{name}")).await;
        }
    }
    let browser: Browser =
        open(StatusPage::new().with(&users.keyspace).with(&urls).into_router()).await;
    let listed: &str =
        "[...document.querySelectorAll('.keys code')].map((key) => key.innerText).join(' ')";
    browser.until(listed, r"josé 用户 o'brien a\u{202e}b a\nb\x1b").await;
    browser.click("nav a[href='#urls']").await;
    browser.until(listed, r"/josé /用户 /o'brien /a\u{202e}b /a\nb\x1b").await;
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium; run scripts/test"]
async fn markup_in_a_key_caller_route_or_error_stays_text() {
    const ROUTE: &str = "/users/{<iframe>}";
    let failing = async |_: Vec<String>| Err::<Vec<String>, _>("no such column: <u>name</u>");
    let filter = Filter::bloom(Source::keys(["ada".to_string()]), NewKeys::Confirmed);
    let users = Keyspace::builder("users").confirm(failing).filter(filter).start().unwrap();
    let lookup = path_param(ROUTE, "<iframe>")
        .existence_is_public()
        .caller_from(|_, _| Some(Caller::named("<img src=x onerror=alert(1)>")));
    let route = get(StatusCode::NOT_FOUND).route_layer(users.protect(lookup));
    let site: Site = Site(Router::new().route(ROUTE, route));
    for _ in 0..40 {
        site.ask("GET /users/%3Cscript%3Ealert(1)%3C%2Fscript%3E").await;
        sleep(ms(10)).await;
    }

    let browser: Browser = open(StatusPage::new().with(&users).into_router()).await;
    browser.shows(".keys li", "<script>alert(1)</script>").await;
    browser.shows(".callers li", "<img src=x onerror=alert(1)>").await;
    browser.shows(".routes li", ROUTE).await;
    browser.shows(".details .error", "<u>name</u>").await;
    browser.shows(".alarm.warn .advice", "The confirm query").await;
    let made: &str = "document.body.querySelectorAll('script, img, iframe, u').length";
    assert_eq!(browser.evaluate(made).await, 0);
    assert_eq!(browser.errors().await, NO_ERRORS);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs Chromium; run scripts/test"]
async fn each_guard_has_a_card_and_a_broken_feed_says_why() {
    let feed: MemoryFeed = MemoryFeed::default();
    let users: Users =
        Users::behind(|_| Keyspace::builder("users").feed(feed.clone()).start().unwrap());
    let browser: Browser = open(users.page()).await;
    browser.shows(".feed .state", "Caught up").await;
    let cards: &str =
        "[...document.querySelectorAll('.health h3')].map((h) => h.firstChild.data.trim())";
    browser.until(cards, "Negative cache,Miss limit,Change feed").await;

    feed.log().fault = Some(FeedFault::Refuses);
    sleep(secs(10)).await;
    browser.shows(".feed .state", "Behind").await;
    browser.shows(".details .error", "refused").await;
    assert_eq!(browser.errors().await, NO_ERRORS);
}
