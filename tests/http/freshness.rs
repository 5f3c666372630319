//! How long an answer is remembered.

use std::time::SystemTime;

use headers::{Date, Header};

use crate::site::{Site, keyspace, reply};
use crate::support::client::Fields;
use crate::support::time::{pass, secs};

/// Ahead of any clock that runs these tests, so that the answer has no apparent age.
const DATE: (&str, &str) = ("date", "Fri, 01 Jan 2100 00:00:00 GMT");
const EXPIRES_IN_20: (&str, &str) = ("expires", "Fri, 01 Jan 2100 00:00:20 GMT");

/// The first whole second at which the origin is asked again.
async fn lifetime(fields: Fields<'_>) -> u64 {
    let site = Site::missing(fields);
    site.ask("GET /a").await;
    let mut seconds = 0;
    while seconds < 1000 && site.ask("GET /a").await.is_replayed() {
        pass(1).await;
        seconds += 1;
    }
    seconds
}

async fn lifetime_under(directives: &str) -> u64 {
    lifetime(&[("cache-control", directives)]).await
}

fn http_date(time: SystemTime) -> String {
    let mut values = Vec::new();
    Date::from(time).encode(&mut values);
    values[0].to_str().unwrap().to_owned()
}

#[tokio::test(start_paused = true)]
async fn rfc_9111_4_2_2_with_no_explicit_lifetime_the_keyspaces_holds_and_hits_do_not_extend_it() {
    assert_eq!(lifetime(&[]).await, 60);
}

#[tokio::test(start_paused = true)]
async fn rfc_9111_5_2_2_1_max_age_shortens_the_lifetime_and_never_lengthens_it() {
    assert_eq!(lifetime_under("max-age=0").await, 0);
    assert_eq!(lifetime_under("public, max-age=10").await, 10);
    assert_eq!(lifetime_under("max-age=600").await, 60);
    assert_eq!(lifetime_under("max-age=18446744073709551615").await, 60);
}

#[tokio::test(start_paused = true)]
async fn rfc_9111_5_2_2_10_s_maxage_overrides_max_age() {
    assert_eq!(lifetime_under("max-age=30, s-maxage=5").await, 5);
    assert_eq!(
        lifetime(&[("cache-control", "max-age=5"), ("cache-control", "s-maxage=30")]).await,
        30
    );
}

#[tokio::test(start_paused = true)]
async fn rfc_9111_5_2_directives_ignore_case_and_may_quote_their_argument() {
    assert_eq!(lifetime_under("Max-Age=10").await, 10);
    assert_eq!(lifetime_under("max-age=\"10\"").await, 10);
    assert_eq!(lifetime_under("NO-STORE").await, 0);
}

#[tokio::test(start_paused = true)]
async fn rfc_9111_5_2_3_unknown_directives_are_ignored() {
    assert_eq!(lifetime_under("community=\"a, b\", max-age=10, other").await, 10);
}

#[tokio::test(start_paused = true)]
async fn rfc_9111_4_2_4_nothing_is_served_stale() {
    assert_eq!(
        lifetime_under("max-age=10, stale-while-revalidate=30, stale-if-error=30").await,
        10
    );
    assert_eq!(lifetime_under("max-age=10, must-revalidate").await, 10);
}

#[tokio::test(start_paused = true)]
async fn rfc_9111_4_2_1_an_invalid_or_repeated_lifetime_is_stale() {
    for directives in
        ["max-age=x", "max-age=-1", "max-age=1.5", "max-age", "s-maxage=", "max-age=9, max-age=30"]
    {
        assert_eq!(lifetime_under(directives).await, 0, "{directives}");
    }
    assert_eq!(lifetime(&[DATE, EXPIRES_IN_20, EXPIRES_IN_20]).await, 0);
}

#[tokio::test(start_paused = true)]
async fn rfc_9111_4_2_1_expires_counts_from_date_and_yields_to_max_age() {
    assert_eq!(lifetime(&[DATE, EXPIRES_IN_20]).await, 20);
    assert_eq!(lifetime(&[DATE, EXPIRES_IN_20, ("cache-control", "max-age=30")]).await, 30);
    assert_eq!(lifetime(&[EXPIRES_IN_20]).await, 60);
}

#[tokio::test(start_paused = true)]
async fn rfc_9111_5_3_an_expires_that_is_past_or_invalid_has_expired() {
    for expires in ["0", "-1", "soon", "Sun, 06 Nov 1994 08:49:37 GMT"] {
        assert_eq!(lifetime(&[("expires", expires)]).await, 0, "{expires}");
    }
}

#[tokio::test(start_paused = true)]
async fn rfc_9111_4_2_3_time_spent_in_other_caches_counts() {
    assert_eq!(lifetime(&[("age", "45")]).await, 15);
    assert_eq!(lifetime(&[("age", "4"), ("cache-control", "max-age=10")]).await, 6);
    assert_eq!(lifetime(&[("age", "18446744073709551615")]).await, 0);
    let an_hour_ago = http_date(SystemTime::now() - secs(3600));
    assert_eq!(lifetime(&[("date", &an_hour_ago), ("cache-control", "max-age=3000")]).await, 0);
    assert_eq!(
        lifetime(&[("date", &an_hour_ago)]).await,
        60,
        "an origin's slow clock costs nothing"
    );
}

#[tokio::test(start_paused = true)]
async fn rfc_9111_4_2_3_the_time_that_the_origin_took_counts() {
    let site = Site::over(keyspace(), tower_miss_guard::http::by_url(), async |_| {
        tokio::time::sleep(secs(20)).await;
        reply(404)
    });
    site.ask("GET /a").await;
    assert_eq!(site.ask("GET /a").await.headers["age"], "20");
    pass(40).await;
    assert!(!site.ask("GET /a").await.is_replayed());
}

#[tokio::test(start_paused = true)]
async fn unlike_rfc_9111_5_1_an_age_that_cannot_be_read_is_stale() {
    for age in ["old", "-1", "1, 2"] {
        assert_eq!(lifetime(&[("age", age)]).await, 0, "{age}");
    }
}

#[tokio::test(start_paused = true)]
async fn rfc_9111_4_a_replay_has_one_current_age_and_the_origins_date() {
    let site = Site::missing(&[DATE, ("age", "3")]);
    site.ask("GET /a").await;
    pass(7).await;
    let headers = site.ask("GET /a").await.headers;
    assert_eq!(headers.get_all("age").iter().collect::<Vec<_>>(), ["10"]);
    assert_eq!(headers["date"], DATE.1);
}

#[tokio::test]
async fn rfc_9110_6_6_1_an_answer_with_no_date_is_stored_with_the_time_it_arrived() {
    let (site, before) = (Site::missing(&[]), Date::from(SystemTime::now()));
    site.ask("GET /a").await;
    let date = Date::decode(&mut site.ask("GET /a").await.headers.get_all("date").iter()).unwrap();
    assert!(before <= date && date <= Date::from(SystemTime::now()));
}

#[tokio::test]
async fn rfc_9111_5_2_1_request_directives_are_optional_and_no_way_round() {
    let site = Site::missing(&[]);
    site.ask_with("GET /a", &[("cache-control", "no-store")]).await;
    for field in
        [("cache-control", "no-cache"), ("cache-control", "max-age=0"), ("pragma", "no-cache")]
    {
        assert!(site.ask_with("GET /a", &[field]).await.is_replayed(), "{field:?}");
    }
}
