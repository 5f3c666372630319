//! How callers are told apart, as the report shows them.

use std::net::SocketAddr;

use http::{HeaderName, HeaderValue, StatusCode};
use tower::{Layer, ServiceExt, service_fn};
use tower_miss_guard::http::{HttpLookup, UrlPath, by_url};
use tower_miss_guard::{Caller, Keyspace};

use crate::support::traffic::{Call, respond};

#[derive(Clone, Hash)]
struct UserId(u32);

async fn caller_of(
    lookup: HttpLookup<UrlPath>,
    peer: Option<&str>,
    headers: &[(&'static str, &[u8])],
) -> Option<String> {
    let urls = Keyspace::urls().start().unwrap();
    let app = urls.protect(lookup).layer(service_fn(async |_| respond(StatusCode::NOT_FOUND)));
    let mut request = Call::get(7).request();
    request.extensions_mut().insert(UserId(7));
    if let Some(peer) = peer {
        request.extensions_mut().insert(peer.parse::<SocketAddr>().unwrap());
    }
    for &(name, value) in headers {
        request.headers_mut().append(name, HeaderValue::from_bytes(value).unwrap());
    }
    app.oneshot(request).await.unwrap();
    urls.report().missing.callers.pop().map(|caller| caller.name)
}

#[tokio::test]
async fn the_caller_is_the_first_address_that_a_client_cannot_have_written() {
    let cases: [(_, &[&[u8]], _); 13] = [
        (Some("203.0.113.7:1"), &[], Some("203.0.113.7")),
        (Some("203.0.113.7:1"), &[b"198.51.100.1"], Some("203.0.113.7")),
        (Some("[::ffff:203.0.113.7]:1"), &[], Some("203.0.113.7")),
        (Some("[2001:db8:1:2:3:4:5:6]:1"), &[], Some("2001:db8:1:2::/64")),
        (Some("10.0.0.1:1"), &[], Some("10.0.0.1")),
        (Some("10.0.0.1:1"), &[b"198.51.100.1, 203.0.113.7, 10.0.0.2"], Some("203.0.113.7")),
        (Some("100.64.0.1:1"), &[b"198.51.100.1", b"203.0.113.7,::1"], Some("203.0.113.7")),
        (Some("[fd00::1]:1"), &[b"10.0.0.3, 192.168.0.9"], Some("192.168.0.9")),
        (None, &[b"203.0.113.7:5678"], Some("203.0.113.7")),
        (None, &[b"[2001:db8::1]:443"], Some("2001:db8::/64")),
        (None, &[b"\"\xff junk, 203.0.113.7"], Some("203.0.113.7")),
        (None, &[b"unknown"], None),
        (None, &[], None),
    ];
    for (peer, lines, expected) in cases {
        let headers: Vec<_> = lines.iter().map(|&line| ("x-forwarded-for", line)).collect();
        assert_eq!(
            caller_of(by_url(), peer, &headers).await.as_deref(),
            expected,
            "{peer:?} {lines:?}"
        );
    }
}

#[tokio::test]
async fn a_header_an_extension_or_a_closure_can_name_the_caller_and_no_secret_is_shown() {
    let (peer, by_header) =
        (Some("203.0.113.7:1"), || by_url().caller_from_header(HeaderName::from_static("who")));
    let named =
        async |lookup, value: &[u8]| caller_of(lookup, peer, &[("who", value)]).await.unwrap();
    assert_eq!(named(by_header(), b"2001:db8::9").await, "2001:db8::/64");
    assert_eq!(caller_of(by_header(), peer, &[]).await.unwrap(), "203.0.113.7");

    let [one, same, other] = [
        named(by_header(), b"key-1").await,
        named(by_header(), b"key-1").await,
        named(by_header(), b"key-2").await,
    ];
    assert!(one.starts_with('#') && !one.contains("key") && one == same && one != other);
    assert_eq!(
        named(by_url().caller_from_extension::<UserId>(), b"").await,
        Caller::secret(UserId(7)).to_string()
    );

    let by_closure = by_url().caller_from(|headers, _| headers.get("who").map(Caller::named));
    assert_eq!(named(by_closure, b"shop\t\xff").await, r"shop\t\xff");
}
