//! What a write makes the cache forget.

use std::io;

use futures::FutureExt;
use http::{Method, Request};
use tokio::time::sleep;
use tower_miss_guard::NotStored;
use tower_miss_guard::http::{HttpLookup, UrlPath, by_url};

use crate::site::{Reply, Site, by_user_id, keyspace, reply};
use crate::support::client::{Fields, request};
use crate::support::time::{pass, secs};

/// Reads find nothing, after `x-delay` seconds. A write ends as `x-end` says, and echoes its fields.
async fn origin(request: Request<String>) -> Reply {
    let field = |name| request.headers().get(name).map(|value| value.to_str().unwrap());
    if let Some(seconds) = field("x-delay") {
        sleep(secs(seconds.parse().unwrap())).await;
    }
    let mut response = match field("x-end").unwrap_or("200") {
        _ if request.method() == Method::GET => return reply(404),
        "error" => return Err(io::Error::other("connection lost")),
        "panic" => panic!("the handler fails"),
        "never" => std::future::pending().await,
        status => reply(status.parse().unwrap())?,
    };
    *response.headers_mut() = request.headers().clone();
    Ok(response)
}

fn site(lookup: HttpLookup<UrlPath>) -> Site {
    Site::over(keyspace(), lookup, origin)
}

/// Whether the write makes the site forget that `url` was missing.
async fn forgets(lookup: HttpLookup<UrlPath>, write: &str, fields: Fields<'_>, url: &str) -> bool {
    let (site, read) = (site(lookup), format!("GET {url}"));
    assert!(site.remembers(&read).await);
    site.ask_with(write, fields).await;
    !site.ask(&read).await.is_replayed()
}

fn narrow() -> HttpLookup<UrlPath> {
    by_url().narrow_writes()
}

#[tokio::test]
async fn rfc_9111_4_4_unsafe_and_unknown_methods_invalidate_their_target() {
    for method in ["POST", "PUT", "PATCH", "DELETE", "MKCOL", "FROBNICATE"] {
        assert!(forgets(narrow(), &format!("{method} /a"), &[], "/a").await, "{method}");
    }
}

#[tokio::test]
async fn rfc_9110_9_2_1_safe_methods_invalidate_nothing() {
    for method in ["HEAD", "OPTIONS", "TRACE"] {
        assert!(!forgets(by_url(), &format!("{method} /a"), &[], "/a").await, "{method}");
    }
}

#[tokio::test]
async fn a_write_anywhere_clears_the_drop_in_and_a_delete_only_its_target() {
    assert!(forgets(by_url(), "POST /signup", &[], "/users/42").await);
    assert!(!forgets(by_url(), "DELETE /users/1", &[], "/users/42").await);
    assert!(!forgets(narrow(), "POST /signup", &[], "/users/42").await);
}

#[tokio::test]
async fn a_read_only_post_forgets_nothing_and_other_writes_to_its_path_still_do() {
    let lookup = || by_url().read_only_post("/search");
    assert!(!forgets(lookup(), "POST /search?q=1", &[], "/a").await);
    for write in ["PUT /search", "POST /search/saved", "POST /search/../signup"] {
        assert!(forgets(lookup(), write, &[], "/a").await, "{write}");
    }
}

#[tokio::test(start_paused = true)]
async fn beyond_rfc_9111_4_4_only_a_refusal_leaves_an_entry_and_an_unsettled_write_holds_it_off() {
    let site = site(by_url());
    for status in 200..600 {
        assert!(site.remembers("GET /a").await);
        site.ask_with("PUT /a", &[("x-end", &status.to_string())]).await;
        let refused = (400..500).contains(&status) && ![408, 409, 412].contains(&status);
        assert_eq!(site.ask("GET /a").await.is_replayed(), refused, "{status}");
        let unsettled = status == 202 || status == 408 || status >= 500;
        pass(4).await;
        assert_eq!(site.remembers("GET /a").await, !unsettled, "{status}");
        pass(1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_fails_panics_or_is_cancelled_holds_off_its_own_target_and_forgets_the_rest() {
    for end in ["error", "panic", "never"] {
        for (lookup, write) in [(by_url(), "POST /a"), (narrow(), "PUT /a")] {
            let site = site(lookup);
            assert!(site.remembers("GET /a").await);
            let writing =
                std::panic::AssertUnwindSafe(site.call(request(write, &[("x-end", end)])));
            assert!(!matches!(writing.catch_unwind().now_or_never(), Some(Ok(Ok(_)))));
            pass(4).await;
            assert!(!site.remembers("GET /a").await, "{write}: {end}");
            assert!(site.remembers("GET /b").await, "{write}: {end}");
            pass(1).await;
            assert!(site.remembers("GET /a").await, "{write}: {end}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_404_from_before_a_write_ended_is_not_remembered_after_it() {
    for (read_takes, write_takes) in [("2", "1"), ("1", "2")] {
        let site = site(by_url().ignore_header("x-delay".parse().unwrap()));
        let (read, write) = ([("x-delay", read_takes)], [("x-delay", write_takes)]);
        tokio::join!(site.ask_with("GET /a", &read), site.ask_with("POST /signup", &write));
        assert!(!site.ask("GET /a").await.is_replayed());
        assert_eq!(site.not_stored(NotStored::Invalidated), u64::from(read_takes == "2"));
    }
}

#[tokio::test]
async fn rfc_9111_4_4_location_and_content_location_are_invalidated_too() {
    let references = [
        ("/shop/items/", "/shop/items/42", "/shop/items/42"),
        ("/shop/items/", "42", "/shop/items/42"),
        ("/shop/new", "./items/42?made#top", "/shop/items/42"),
        ("/shop/new/", "../items/42", "/shop/items/42"),
        ("/shop/new", "https://shop.test/items/42", "/items/42"),
        ("/shop/new", "//shop.test/items/42", "/items/42"),
        ("/shop/new", "http://[::1]:80/items/42", "/items/42"),
        ("/shop/new", "red hat[1]", "/shop/red%20hat%5B1%5D"),
        ("/shop/{new}", "caf\u{e9}", "/shop/caf%C3%A9"),
        ("/shop/new", "/100%", "/100%25"),
    ];
    for name in ["location", "content-location"] {
        for (target, reference, url) in references {
            let (write, fields) = (format!("POST {target}"), [(name, reference)]);
            assert!(forgets(narrow(), &write, &fields, url).await, "{name}: {reference}");
            assert!(!forgets(narrow(), &write, &fields, "/shop/items/43").await);
        }
    }
}

const SPELLINGS: [&str; 8] = [
    "/~ada/a%2Cb",
    "/%7Eada/a%2cb",
    "/%7e%61da/a,b",
    "/x/../~ada/./a%2Cb",
    "/~ada/a%2Cb/",
    "/~ada/a%2Cb?page=2",
    "http://site.test/~ada/a%2Cb",
    "HTTP://SITE.test:80/~ada/a%2Cb",
];

#[tokio::test]
async fn rfc_9110_4_2_3_a_write_invalidates_every_spelling_of_its_url() {
    for written in SPELLINGS {
        for read in SPELLINGS {
            assert!(
                forgets(narrow(), &format!("PUT {written}"), &[], read).await,
                "{written} {read}"
            );
        }
    }
}

#[tokio::test]
async fn the_handle_invalidates_one_url_for_every_caller_or_all_urls() {
    let (site, token) = (site(by_url()), [("authorization", "Bearer a")]);
    assert!(site.remembers("GET /other").await);
    for url in SPELLINGS {
        site.ask_with("GET /~ada/a,b", &token).await;
        site.keyspace.invalidate_url(url).await.unwrap();
        assert!(!site.ask_with("GET /~ada/a,b", &token).await.is_replayed(), "{url}");
    }
    assert!(site.ask("GET /other").await.is_replayed());
    site.keyspace.clear().await.unwrap();
    assert!(!site.ask("GET /other").await.is_replayed());
}

#[tokio::test]
async fn a_write_with_a_typed_key_forgets_all_of_that_keys_urls_and_no_others() {
    let site = Site::over(keyspace(), by_user_id(), origin);
    let reads = ["GET /users/7", "GET /users/007/avatar", "GET /users/8"];
    for read in reads {
        assert!(site.remembers(read).await);
    }
    site.ask("POST /signup").await;
    site.ask("PUT /users/7").await;
    for (read, replayed) in reads.into_iter().zip([false, false, true]) {
        assert_eq!(site.ask(read).await.is_replayed(), replayed, "{read}");
    }
}
