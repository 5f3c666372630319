//! Arbitrary headers, URLs and framing, from a fixed seed.

use std::io;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_miss_guard::http::{UrlPath, by_url};
use tower_miss_guard::lookup::EncodedKey;
use tower_miss_guard::{
    BloomGuardLayer, Filter, HitRateLayer, Key, Keyspace, NegativeCacheLayer, NewKeys, Source,
};

use crate::site::{Reply, Site, reply, reply_with, streamed, text};
use crate::support::client::{Answer, request};
use crate::support::time::pass;

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(9111), failure_persistence: None, ..Config::with_cases(128) }
}

fn paused(test: impl Future<Output = ()>) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(test);
}

/// Words that the rules act on, run together with bytes that they do not expect.
fn jumble(words: &'static str) -> impl Strategy<Value = Vec<u8>> {
    let word = select(words.split('|').map(Vec::from).collect::<Vec<_>>());
    vec(prop_oneof![6 => word, 1 => vec(0x20..=0xff_u8, 1..3)], 0..6)
        .prop_map(|parts| parts.concat())
}

fn fields(names: &'static str) -> impl Strategy<Value = HeaderMap> {
    let name = select(names.split(' ').map(HeaderName::from_static).collect::<Vec<_>>());
    let value = jumble(
        "max-age=|S-MAXAGE=|No-Store|public|0|5|18446744073709551615|99999999999999999999|-|,|, |\"|=|*|\
         user-agent|age|Thu, 01 Jan 1970 00:00:00 GMT|Fri, 31 Dec 9999 23:59:59 GMT|Sun Nov  6 08:49:37 1994",
    );
    let value =
        value.prop_filter_map("not a field value", |value| HeaderValue::from_bytes(&value).ok());
    vec((name, value), 0..4).prop_map(HeaderMap::from_iter)
}

fn url_text() -> impl Strategy<Value = Vec<u8>> {
    jumble("/|//|.|..|/../|%|%2F|%2e|%00|%ff|a|b|?|#|:|://|http://h|[|{|\\|*|@")
}

fn target() -> impl Strategy<Value = Uri> {
    url_text().prop_filter_map("not a target", |text| Uri::try_from([b"/", &*text].concat()).ok())
}

fn sent_to(target: &Uri, line: &str, fields: &HeaderMap) -> Request<String> {
    let mut request = request(line, &[]);
    (*request.uri_mut(), *request.headers_mut()) = (target.clone(), fields.clone());
    request
}

/// Answers as `x-status` says, after a moment in which the caller can hang up.
async fn obliging(request: Request<String>) -> Reply {
    tokio::task::yield_now().await;
    let status = request.headers()["x-status"].to_str().unwrap().parse().unwrap();
    reply_with(status, &[], text(request.uri().to_string()))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_response_fields_change_the_first_answer_lengthen_its_life_or_hide_no_store(
        asked in fields("user-agent connection cache-control x-a"),
        answered in fields("cache-control expires date age vary connection"),
    ) {
        paused(async {
            let sent = answered.clone();
            let site = Site::new(move |_| {
                let mut response = reply_with(404, &[], text("missing"))?;
                *response.headers_mut() = sent.clone();
                Ok(response)
            });
            let ask = || site.send(sent_to(&Uri::default(), "GET /", &asked));
            assert_eq!(ask().await.headers, answered);
            let second = ask().await;
            assert_eq!(second.body, "missing");
            let has_no_store = |value: &HeaderValue| value.as_bytes().windows(8).any(|word| word == b"No-Store");
            assert!(!(second.is_replayed() && answered.get_all("cache-control").iter().any(has_no_store)));
            pass(60).await;
            assert!(!ask().await.is_replayed());
        });
    }

    #[test]
    fn requests_share_an_entry_exactly_when_their_targets_and_fields_are_equal(
        first in (target(), fields("authorization x-a x-ab")),
        other in (target(), fields("authorization x-a x-ab")),
    ) {
        paused(async {
            let site = Site::missing(&[]);
            let mut seen = Vec::new();
            for target in [&first.0, &other.0, &first.0] {
                for fields in [&first.1, &other.1] {
                    let asked = (target.path_and_query().unwrap().as_str(), fields);
                    let answer = site.send(sent_to(target, "GET /", fields)).await;
                    assert_eq!(answer.is_replayed(), seen.contains(&asked));
                    seen.push(asked);
                }
            }
        });
    }

    #[test]
    fn any_url_is_forgotten_by_a_write_to_it_and_by_its_own_text(target in target(), location in url_text()) {
        let key = EncodedKey::new(&UrlPath::new(&String::from_utf8_lossy(&location)));
        assert!(UrlPath::is_encoding(key.as_bytes()), "peers would take {key:?} for a gap");
        paused(async {
            let site = Site::with(by_url().narrow_writes(), move |request| {
                let mut response = reply(if request.method() == "GET" { 404 } else { 201 })?;
                let location = HeaderValue::from_bytes(&location).ok();
                response.headers_mut().extend(location.map(|value| (http::header::LOCATION, value)));
                Ok(response)
            });
            let ask = |line| site.send(sent_to(&target, line, &HeaderMap::new()));
            ask("GET /").await;
            ask("PUT /").await;
            assert!(!ask("GET /").await.is_replayed());
            assert!(ask("GET /").await.is_replayed());
            site.keyspace.invalidate_url(&format!("http://site.test{target}")).await.unwrap();
            assert!(!ask("GET /").await.is_replayed());
        });
    }

    #[test]
    fn a_body_arrives_as_it_was_sent_however_it_is_split(
        pieces in vec((vec(any::<u8>(), 0..12), any::<bool>()), 0..8),
        cap in 0..60_usize,
        fails in proptest::bool::weighted(0.2),
    ) {
        let sent: Vec<u8> = pieces.iter().flat_map(|(piece, _)| piece.clone()).collect();
        paused(async {
            let site = Site::with(by_url().max_body_bytes(cap), move |_| {
                let frames = stream::iter(pieces.clone()).then(async |(piece, is_late)| {
                    if is_late {
                        tokio::task::yield_now().await;
                    }
                    Ok(Frame::data(Bytes::from(piece)))
                });
                let failure = fails.then(|| Err(io::Error::other("cut")));
                reply_with(404, &[], streamed(frames.chain(stream::iter(failure))))
            });
            for _ in 0..2 {
                let mut body = site.call(request("GET /a", &[])).await.unwrap().into_body();
                let (hint, mut received, mut failed) = (body.size_hint(), Vec::new(), false);
                while !failed && !body.is_end_stream() && let Some(frame) = body.frame().await {
                    failed = frame.map(|frame| received.extend(frame.into_data().unwrap())).is_err();
                }
                assert_eq!((&received, failed), (&sent, fails));
                assert!((hint.lower()..=hint.upper().unwrap_or(u64::MAX)).contains(&(sent.len() as u64)));
            }
            assert_eq!(site.calls() == 1, !fails && sent.len() <= cap);
        });
    }

    #[test]
    fn three_layers_stacked_by_hand_answer_and_count_as_protect_does(
        steps in vec(
            (
                select(&["GET", "GET", "GET", "GET", "GET", "HEAD", "PUT", "POST", "DELETE"][..]),
                select(&["/known", "/known", "/known?a", "/unknown"][..]),
                select(&["200", "404", "404", "404", "503"][..]),
                proptest::bool::weighted(0.1),
                select(&[0, 0, 6, 61][..]),
            ),
            0..40,
        ),
    ) {
        paused(async {
            let lookup = by_url().existence_is_public().ignore_header("x-status".parse().unwrap());
            let [one, other] = [(); 2].map(|()| {
                let filter = Filter::bloom(Source::keys([UrlPath::new("/known")]), NewKeys::Announced);
                let filter = filter.false_positive_rate(1e-9).check_one_in(0);
                Keyspace::urls().jitter(0.0).filter(filter).start().unwrap()
            });
            let by_hand = ServiceBuilder::new()
                .layer(HitRateLayer::new(&other, lookup.clone()))
                .layer(BloomGuardLayer::new(&other, lookup.clone()))
                .layer(NegativeCacheLayer::new(&other, lookup.clone()))
                .service_fn(obliging);
            let protect = one.protect(lookup).layer(service_fn(obliging));
            for (method, target, status, hangs_up, seconds) in steps {
                let request = || request(&format!("{method} {target}"), &[("x-status", status)]);
                let first = async { Answer::read(protect.clone().oneshot(request()).await.unwrap()).await };
                let second = async { Answer::read(by_hand.clone().oneshot(request()).await.unwrap()).await };
                let answers = if hangs_up {
                    [first.now_or_never(), second.now_or_never()]
                } else {
                    [Some(first.await), Some(second.await)]
                };
                let [first, second] = answers.map(|answer| answer.map(|it| (it.status, it.body, it.outcome)));
                assert_eq!(first, second);
                pass(seconds).await;
            }
            assert_eq!(one.report().total, other.report().total);
        });
    }
}
