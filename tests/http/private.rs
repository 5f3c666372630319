//! Existence is not public, and the handler answers 404 for private records too. A stranger must
//! not be able to tell those from missing ones.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Request};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tower_miss_guard::http::{HttpLookup, by_url};
use tower_miss_guard::{Filter, Key, Keyspace, KeyspaceBuilder, NewKeys, Source};

use crate::site::{Site, by_user_id, reply};
use crate::support::client::{Answer, request};
use crate::support::time::ms;

const PUBLIC: u64 = 1;
/// What the stranger asks for. The private record is either this or `OTHER`.
const PROBED: u64 = 7;
const OTHER: u64 = 9;

#[derive(Clone)]
struct Owner;

type SignIn = fn(&mut Request<String>);

const SIGN_INS: [SignIn; 4] = [
    |request| _ = request.headers_mut().insert("authorization", "owner".parse().unwrap()),
    |request| _ = request.headers_mut().insert("cookie", "owner".parse().unwrap()),
    |request| _ = request.headers_mut().insert("x-api-key", "owner".parse().unwrap()),
    |request| _ = request.extensions_mut().insert(Owner),
];

fn get(id: u64, address: &str) -> Request<String> {
    request(&format!("GET /users/{id}"), &[("accept", "*/*"), ("x-forwarded-for", address)])
}

fn records(private: u64) -> KeyspaceBuilder<u64> {
    let filter = Filter::bloom(Source::keys([PUBLIC, private]), NewKeys::Announced);
    Keyspace::builder("records").filter(filter.false_positive_rate(1e-9))
}

/// Four workers of 40 ms. With `finds`, the handler reads its row through that keyspace.
fn site<K: Key>(
    keyspace: Keyspace<K>,
    lookup: HttpLookup<K>,
    private: u64,
    finds: Option<Keyspace<u64>>,
) -> Site<K> {
    let workers = Arc::new(Semaphore::new(4));
    Site::over(keyspace, lookup, move |request| {
        let id: u64 = request.uri().path()["/users/".len()..].parse().unwrap();
        let is_owner = request.headers().values().any(|value| value == "owner")
            || request.extensions().get::<Owner>().is_some();
        let (workers, finds) = (workers.clone(), finds.clone());
        async move {
            let _worker = workers.acquire().await.unwrap();
            sleep(ms(40)).await;
            let load = async || std::io::Result::Ok([PUBLIC, private].contains(&id).then_some(id));
            let row = match finds {
                Some(records) => records.find(&id, load).await?,
                None => load().await?,
            };
            reply(if row == Some(PUBLIC) || row.is_some() && is_owner { 200 } else { 404 })
        }
    })
}

/// All that a client can see of one request.
type Seen = (u16, HeaderMap, Duration);

async fn see<K: Key>(site: &Site<K>, request: Request<String>) -> Seen {
    let began = Instant::now();
    let Answer { status, mut headers, .. } = site.send(request).await;
    // It is the wall clock's.
    headers.get_mut("date").into_iter().for_each(|date| *date = 0.into());
    (status, headers, began.elapsed())
}

/// What a stranger sees over some seconds, while the owner reads the private record.
async fn probe<K: Key>(site: Site<K>, private: u64, sign_in: SignIn) -> Vec<Seen> {
    let mut seen = Vec::new();
    for _ in 0..30 {
        seen.push(see(&site, get(PROBED, "192.0.2.1")).await);
        let mut owners = get(private, "192.0.2.2");
        sign_in(&mut owners);
        assert_eq!(site.send(owners).await.status, 200);
        sleep(ms(300)).await;
    }
    seen
}

fn lookups() -> [HttpLookup<u64>; 3] {
    [by_user_id(), by_user_id().existence_is_private(), by_user_id().existence_known_to::<Owner>()]
}

fn start<K: Key>(keyspace: KeyspaceBuilder<K>) -> Keyspace<K> {
    keyspace.jitter(0.0).start().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_private_id_and_a_missing_one_get_the_same_headers_after_the_same_work() {
    for sign_in in SIGN_INS {
        for lookup in lookups() {
            let seen = async |private| {
                let site = site(start(records(private)), lookup.clone(), private, None);
                probe(site, private, sign_in).await
            };
            assert_eq!(seen(PROBED).await, seen(OTHER).await);
        }
        let seen = async |private| {
            probe(site(start(Keyspace::urls()), by_url(), private, None), private, sign_in).await
        };
        let private = seen(PROBED).await;
        assert!(private.iter().any(|(_, headers, _)| headers.contains_key("age")));
        assert_eq!(private, seen(OTHER).await);
    }
}

#[tokio::test(start_paused = true)]
async fn they_get_the_same_headers_from_a_handler_that_calls_find() {
    let seen = async |private| {
        let finds = Some(start(records(private)));
        probe(site(start(Keyspace::urls()), by_url(), private, finds), private, SIGN_INS[0]).await
    };
    assert_eq!(seen(PROBED).await, seen(OTHER).await);
}

/// What a flooder sees of `id`, after the owner and the public have read their records.
async fn in_a_flood<K: Key>(site: Site<K>, private: u64, sign_in: SignIn, id: u64) -> Seen {
    let mut owners = get(private, "192.0.2.2");
    sign_in(&mut owners);
    for request in [owners, get(PUBLIC, "192.0.2.3")] {
        assert_eq!(site.send(request).await.status, 200);
    }
    for missing in 1000..1400 {
        tokio::spawn(site.call(get(missing, "192.0.2.1")));
    }
    sleep(ms(500)).await;
    assert!(site.keyspace.report().limit.waiting > 0);
    see(&site, get(id, "192.0.2.1")).await
}

#[tokio::test(start_paused = true)]
async fn in_a_flood_a_private_id_that_its_owner_has_read_gets_no_better_place_in_the_queue() {
    for sign_in in SIGN_INS {
        for lookup in lookups() {
            let seen = async |private, id| {
                let site = site(start(records(private)), lookup.clone(), private, None);
                in_a_flood(site, private, sign_in, id).await
            };
            assert_eq!(seen(PROBED, PROBED).await, seen(OTHER, PROBED).await);
        }
        let seen = async |private, id| {
            let site = site(start(Keyspace::urls()), by_url(), private, None);
            in_a_flood(site, private, sign_in, id).await
        };
        let private = seen(PROBED, PROBED).await;
        assert_eq!(private, seen(OTHER, PROBED).await);
        let (_, _, public) = seen(PROBED, PUBLIC).await;
        assert!(public < private.2, "the time must be able to show that a key is known");
    }
}
