//! Callers and stored answers behind load balancers and CDNs.

use std::net::SocketAddr;
use std::time::Duration;

use http::{HeaderName, Request};
use tokio::time::sleep;
use tower_miss_guard::Keyspace;
use tower_miss_guard::http::{HttpLookup, UrlPath, by_url};

use crate::site::{Site, reply};
use crate::support::client::{Fields, request};
use crate::support::time::{ms, secs, timed};

/// The name under which the report lists the request's caller.
async fn caller_of(lookup: HttpLookup<UrlPath>, peer: &str, fields: Fields<'_>) -> String {
    let site = Site::with(lookup, |_| reply(404));
    let mut request: Request<String> = request("GET /missing", fields);
    request.extensions_mut().insert(SocketAddr::new(peer.parse().unwrap(), 1));
    site.send(request).await;
    site.keyspace.report().missing.callers.remove(0).name
}

async fn caller_behind(proxies: usize, peer: &str, lines: &[&str]) -> String {
    let fields: Vec<(&str, &str)> = lines.iter().map(|&line| ("x-forwarded-for", line)).collect();
    caller_of(by_url().behind_proxies(proxies), peer, &fields).await
}

#[tokio::test]
async fn one_setting_tells_callers_apart_behind_a_balancer_that_adds_its_own_public_address() {
    for client in ["203.0.113.7", "203.0.113.8"] {
        let list: String = format!("198.51.100.1, {client},192.0.2.1");
        assert_eq!(caller_behind(2, "192.0.2.2", &[&list]).await, client);
        assert_eq!(
            caller_of(by_url(), "192.0.2.2", &[("x-forwarded-for", &list)]).await,
            "192.0.2.2"
        );
    }
}

#[tokio::test]
async fn a_client_behind_known_proxies_cannot_forge_its_address() {
    let forgeries: [&[&str]; 4] = [
        &["203.0.113.7, 10.0.0.5"],
        &["203.0.113.7", "10.0.0.5"],
        &["junk,,\"é, 10.0.0.5:4711"],
        &["10.0.0.5"],
    ];
    for lines in forgeries {
        assert_eq!(caller_behind(1, "10.0.0.1", lines).await, "10.0.0.5", "{lines:?}");
    }
    assert_eq!(caller_behind(0, "10.0.0.5", &["203.0.113.7"]).await, "10.0.0.5");
}

#[tokio::test]
async fn a_request_that_has_not_passed_all_the_proxies_is_its_peers() {
    let lists: [&[&str]; 3] = [&[], &["203.0.113.7"], &["203.0.113.7, unknown, 10.0.0.2"]];
    for lines in lists {
        assert_eq!(caller_behind(2, "10.0.0.9", lines).await, "10.0.0.9", "{lines:?}");
    }
}

#[tokio::test]
async fn each_platforms_own_header_is_read_in_its_own_form() {
    for (name, value, expected) in [
        ("fly-client-ip", "203.0.113.7", "203.0.113.7"),
        ("cf-connecting-ip", "2001:db8:1:2:3::9", "2001:db8:1:2::/64"),
        ("cloudfront-viewer-address", "203.0.113.7:46532", "203.0.113.7"),
        ("cloudfront-viewer-address", "2001:db8::2:3:4:5:443", "2001:db8::/64"),
        ("x-forwarded-for", "198.51.100.1, 203.0.113.7", "203.0.113.7"),
    ] {
        let lookup = by_url().caller_from_header(HeaderName::from_static(name));
        assert_eq!(caller_of(lookup, "192.0.2.1", &[(name, value)]).await, expected);
    }
}

#[tokio::test]
async fn the_length_of_an_ipv6_prefix_can_be_set() {
    for (bits, expected) in [
        (48, "2001:db8:1::/48"),
        (56, "2001:db8:1:200::/56"),
        (128, "2001:db8:1:2ff::9/128"),
        (0, "::/0"),
    ] {
        assert_eq!(
            caller_of(by_url().ipv6_prefix_len(bits), "2001:db8:1:2ff::9", &[]).await,
            expected
        );
        assert_eq!(
            caller_of(by_url().ipv6_prefix_len(bits), "203.0.113.7", &[]).await,
            "203.0.113.7"
        );
    }
}

/// What each platform adds. `IP` stands for the client's address, and `N` is new for each request.
const PLATFORMS: [Fields<'static>; 8] = [
    &[
        ("x-azure-ref", "N"),
        ("x-azure-clientip", "IP"),
        ("x-azure-socketip", "IP"),
        ("x-azure-fdid", "f"),
        ("x-forwarded-for", "IP"),
    ],
    &[("x-appgw-trace-id", "N"), ("x-forwarded-for", "IP:N"), ("x-original-host", "example.com")],
    &[
        ("x-arr-log-id", "N"),
        ("client-ip", "IP:N"),
        ("x-client-ip", "IP"),
        ("x-client-port", "N"),
        ("x-forwarded-for", "IP:N"),
    ],
    &[
        ("x-request-id", "N"),
        ("x-envoy-external-address", "IP"),
        ("x-envoy-attempt-count", "N"),
        ("x-forwarded-for", "IP"),
    ],
    &[
        ("fly-request-id", "N"),
        ("fly-client-ip", "IP"),
        ("x-request-start", "t=N"),
        ("fly-region", "ams"),
        ("x-forwarded-for", "IP"),
    ],
    &[
        ("x-request-id", "N"),
        ("x-request-start", "N"),
        ("connect-time", "N"),
        ("total-route-time", "N"),
        ("x-forwarded-for", "IP"),
    ],
    &[
        ("cf-ray", "N"),
        ("cf-connecting-ip", "IP"),
        ("true-client-ip", "IP"),
        ("x-forwarded-for", "IP"),
    ],
    &[
        ("x-amz-cf-id", "N"),
        ("cloudfront-viewer-address", "IP:N"),
        ("cloudfront-viewer-asn", "IP"),
        ("x-forwarded-for", "IP"),
    ],
];

fn through(platform: Fields<'_>, path: &str, client: u16, number: u16) -> Request<String> {
    let mut request: Request<String> = request(&format!("GET {path}"), &[]);
    let address: String = format!("198.18.{}.{}", client / 256, client % 256);
    for &(name, value) in platform {
        let value: String = value.replace("IP", &address).replace('N', &number.to_string());
        request.headers_mut().insert(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
    }
    request
}

#[tokio::test(start_paused = true)]
async fn a_404_is_replayed_to_the_same_client_whatever_its_platform_adds_and_to_no_other() {
    for platform in PLATFORMS {
        let site = Site::new(|_| reply(404));
        site.send(through(platform, "/missing", 1, 1001)).await;
        assert!(
            site.send(through(platform, "/missing", 1, 1002)).await.is_replayed(),
            "{platform:?}"
        );
        assert!(
            !site.send(through(platform, "/missing", 2, 1003)).await.is_replayed(),
            "{platform:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_end_of_an_ipv6_address_is_not_taken_for_a_port() {
    let site = Site::new(|_| reply(404));
    site.ask_with("GET /missing", &[("x-forwarded-for", "2001:db8::1")]).await;
    assert!(
        !site.ask_with("GET /missing", &[("x-forwarded-for", "2001:db8::2")]).await.is_replayed()
    );
}

/// How long a new visitor waits for a page that others have found, in a flood from many addresses.
async fn wait_for_popular_page(platform: Fields<'_>) -> Duration {
    let urls = Keyspace::urls().misses_per_second(2).start().unwrap();
    let site = Site::over(urls, by_url(), async |request| {
        if request.uri() == "/popular" {
            return reply(200);
        }
        sleep(secs(1)).await;
        reply(404)
    });
    for client in 0..5 {
        site.send(through(platform, "/popular", client, client)).await;
    }
    for client in 100..400 {
        tokio::spawn(site.call(through(platform, &format!("/{client}"), client, client)));
        sleep(ms(10)).await;
    }
    timed(site.send(through(platform, "/popular", 999, 999))).await.1
}

#[tokio::test(start_paused = true)]
async fn a_popular_url_stays_known_whatever_a_platform_adds() {
    for platform in PLATFORMS {
        assert_eq!(wait_for_popular_page(platform).await, Duration::ZERO, "{platform:?}");
    }
    let with_credential: Fields<'_> = &[("x-api-key", "N"), ("x-forwarded-for", "IP")];
    assert_ne!(wait_for_popular_page(with_credential).await, Duration::ZERO);
}
