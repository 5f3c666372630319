//! The limit through each interface, in each mode, and at its bounds.

use std::future::pending;

use futures::FutureExt;
use futures::future::join_all;
use http::{Request, StatusCode};
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_miss_guard::http::{by_request, by_url};
use tower_miss_guard::{Caller, Keyspace, MissLimitLayer, Mode, Outcome, plain};

use crate::origin::{ms, secs};
use crate::traffic::{App, MISSING, get, key_of, respond};

/// Keys below 100 are missing at once, which arms the limit. The others hang.
async fn missing_or_hanging(key: u64) {
    if key >= 100 {
        pending().await
    }
}

/// Arms the limit, queues 500 requests, and returns the answer to the last and how long it took.
async fn last_of_a_flood<T>(send: impl AsyncFn(u64) -> T) -> (T, u64) {
    for key in 0..100 {
        send(key).await;
    }
    let (began, others) = (Instant::now(), join_all((100..600).map(|key| send(key))));
    tokio::select! {
        biased;
        _ = others => unreachable!("the first of them hang"),
        last = async { (sleep(ms(1)).await, send(600).await).1 } => (last, began.elapsed().as_secs()),
    }
}

#[tokio::test(start_paused = true)]
async fn the_layer_alone_refuses_over_http_with_a_503_that_nobody_stores() {
    let urls = Keyspace::urls().start().unwrap();
    let client =
        MissLimitLayer::new(&urls, by_url()).layer(service_fn(async |request: Request<String>| {
            missing_or_hanging(key_of(&request).parse().unwrap()).await;
            respond(StatusCode::NOT_FOUND)
        }));
    let (response, waited) =
        last_of_a_flood(async |key| client.clone().oneshot(get(key, Some(1))).await).await;
    let response = response.unwrap();
    assert_eq!((response.status(), waited), (StatusCode::SERVICE_UNAVAILABLE, 5));
    assert_eq!(
        [&response.headers()["retry-after"], &response.headers()["cache-control"]],
        ["5", "no-store"]
    );
    assert_eq!(response.extensions().get(), Some(&Outcome::Refused));
}

#[cfg(feature = "tonic")]
#[tokio::test(start_paused = true)]
async fn a_grpc_call_is_refused_as_unavailable() {
    use tonic::{Code, Status, body::Body};
    let users = Keyspace::<u64>::builder("users").start().unwrap();
    let by_id = tower_miss_guard::grpc::metadata("/a.Users/Get", |metadata| {
        metadata.get("id")?.to_str().ok()?.parse().ok()
    });
    let server = users.protect(by_id).layer(service_fn(async |request: Request<Body>| {
        missing_or_hanging(request.headers()["id"].to_str().unwrap().parse().unwrap()).await;
        Ok::<http::Response<Body>, std::convert::Infallible>(Status::not_found("").into_http())
    }));
    let call = async |id: u64| {
        let request = Request::post("/a.Users/Get").header("content-type", "application/grpc");
        let message = Body::new(http_body_util::Full::new(bytes::Bytes::from_static(&[0; 5])));
        server.clone().oneshot(request.header("id", id).body(message).unwrap()).await.unwrap()
    };
    let (response, waited) = last_of_a_flood(call).await;
    assert_eq!(
        (Status::from_header_map(response.headers()).unwrap().code(), waited),
        (Code::Unavailable, 5)
    );
}

async fn load(key: u64) -> Result<Option<()>, &'static str> {
    missing_or_hanging(key).await;
    Ok(None)
}

#[tokio::test(start_paused = true)]
async fn a_plain_service_and_find_refuse_with_the_error_that_they_were_given() {
    let users = Keyspace::<u64>::builder("users").start().unwrap();
    let lookup =
        plain::option().refuse_with(|| "busy").caller_from(|_: &u64| Some(Caller::named("job")));
    let service = users.protect(lookup).layer(service_fn(load));
    assert_eq!(
        last_of_a_flood(async |key| service.clone().oneshot(key).await).await,
        (Err("busy"), 5)
    );
    assert_eq!(users.report().missing.callers[0].name, "job");

    let users = Keyspace::<u64>::builder("users").start().unwrap();
    let find = async |key| users.find_limited(&key, None, || "busy", || load(key)).await;
    assert_eq!(last_of_a_flood(find).await, (Err("busy"), 5));
    assert!(users.report().total.refused > 400);
}

#[tokio::test(start_paused = true)]
async fn with_no_error_to_refuse_with_or_outside_enforce_nothing_is_held() {
    let slow = async |_: u64| Ok::<Option<()>, &str>((sleep(ms(900)).await, None).1);
    let builder = || Keyspace::<u64>::builder("users");
    let cases = [
        (builder().mode(Mode::Shadow), true, 484),
        (builder().mode(Mode::Off), true, 0),
        (builder().without_miss_limit(), true, 0),
        (builder(), false, 0),
    ];
    for (users, can_refuse, shadowed) in cases {
        let (users, began) = (users.start().unwrap(), Instant::now());
        let find = async |key| match can_refuse {
            true => users.find_limited(&key, None, || "busy", || slow(key)).await,
            false => users.protect(plain::option()).layer(service_fn(slow)).oneshot(key).await,
        };
        assert!(join_all((0..500).map(find)).await.iter().all(Result::is_ok));
        let limit = users.report().limit;
        assert_eq!((began.elapsed(), limit.waited, limit.shadowed), (ms(900), 0, shadowed));
    }
}

#[tokio::test(start_paused = true)]
async fn a_layer_applied_twice_around_a_handler_that_calls_find_takes_one_place() {
    let users = Keyspace::<u64>::builder("users").start().unwrap();
    let (layer, inner) = (users.protect(by_request(|r| key_of(r).parse().ok())), users.clone());
    let service = ServiceBuilder::new().layer(layer.clone()).layer(layer).service_fn(
        move |request: Request<String>| {
            let (users, key) = (inner.clone(), key_of(&request).parse::<u64>().unwrap());
            async move {
                let load = async || Ok::<Option<()>, &str>((sleep(ms(10)).await, None).1);
                assert_eq!(
                    users.find_limited(&(key + 1000), None, || "busy", load).await,
                    Ok(None)
                );
                respond(StatusCode::NOT_FOUND)
            }
        },
    );
    let began = Instant::now();
    let answers = join_all((0..64).map(|key| service.clone().oneshot(get(key, Some(1))))).await;
    assert!(
        answers.iter().all(|answer| answer.as_ref().unwrap().status() == StatusCode::NOT_FOUND)
    );
    assert!(began.elapsed() <= ms(40), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_is_not_armed_lets_callers_in_after_two_seconds_and_debtors_after_five() {
    for (callers, wait) in [(2000, 2), (1, 5)] {
        let urls = Keyspace::urls().start().unwrap();
        let app =
            App::new(&urls, by_url(), async |_| (sleep(secs(30)).await, respond(StatusCode::OK)).1);
        let began = Instant::now();
        let answers =
            join_all((0..2000).map(|key| app.send(get(key, Some(key % callers)), secs(60)))).await;
        assert!(answers.iter().all(|&status| status == Some(StatusCode::OK)));
        assert_eq!(began.elapsed().as_secs(), 30 + wait);
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_refuses_its_worst_at_once_and_those_that_hang_up_leave_nothing() {
    let users = Keyspace::<u64>::builder("users").start().unwrap();
    let find = |key: u64, caller: &str| {
        let (users, caller) = (users.clone(), Some(Caller::named(caller)));
        Box::pin(async move { users.find_limited(&key, caller, || "busy", || load(key)).await })
    };
    let mut flood: Vec<_> = (0..20_000).map(|key| find(MISSING + key, "flooder")).collect();
    flood.retain_mut(|call| tokio::task::unconstrained(call).now_or_never().is_none());
    assert_eq!((users.report().limit.waiting, flood.len()), (16_384, 16_384 + 16));

    let mut newcomer = find(7, "newcomer");
    assert!((&mut newcomer).now_or_never().is_none());
    assert_eq!(flood.pop().unwrap().now_or_never(), Some(Err("busy")));
    drop(flood);
    assert_eq!(newcomer.await, Ok(None));
    assert_eq!(users.report().limit.waiting, 0);
}

#[tokio::test(start_paused = true)]
async fn a_flooder_falls_into_debt_although_callers_in_credit_fill_the_table() {
    let users = Keyspace::<u64>::builder("users").start().unwrap();
    let caller = |number: u64| Some(Caller::secret(number));
    // They take three slots in five, so some of the flooders share a slot with one of them.
    for regular in 1000..61_000 {
        let found = async || Ok::<_, &str>(Some(()));
        users.find_limited(&0, caller(regular), || "busy", found).await.unwrap();
    }
    let find = |key, number| {
        let users = users.clone();
        async move { users.find_limited(&key, caller(number), || "busy", || load(key)).await }
    };
    for flooder in 0..20 {
        for key in 1..100 {
            assert_eq!(find(key, flooder).await, Ok(None));
        }
    }
    for key in 100..1100 {
        tokio::spawn(find(key, key % 20));
    }
    sleep(ms(10)).await;
    let began = Instant::now();
    assert_eq!(find(7, 999).await, Ok(None));
    assert!(began.elapsed() <= secs(1), "the newcomer waited for {:?}", began.elapsed());
}

#[test]
fn once_the_keyspaces_runtime_has_gone_no_request_waits() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let users = runtime().block_on(async { Keyspace::<u64>::builder("users").start().unwrap() });
    let mut service = users.protect(plain::option().refuse_with(|| "busy")).layer(service_fn(load));
    let _hanging: Vec<_> = (100..200).map(|key| service.call(key)).collect();
    assert_eq!(service.call(7).now_or_never(), Some(Ok(None)));
}

#[tokio::test]
async fn a_rate_that_cannot_hold_is_refused_by_name() {
    let urls = Keyspace::urls;
    for refused in [
        urls().misses_per_second(0),
        urls().misses_per_second(f64::NAN),
        urls().misses_per_second(5).without_miss_limit(),
    ] {
        assert_eq!(refused.start().unwrap_err().setting(), "misses_per_second");
    }
}
