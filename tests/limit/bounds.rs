//! The limit when its queue or its table of callers is full, and when its task has gone.

use std::future::pending;
use std::ops::Range;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use tokio::runtime::{Builder, Runtime};
use tokio::task::unconstrained;
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, service_fn};
use tower_miss_guard::report::LimitHealth;
use tower_miss_guard::{Caller, Keyspace, plain};

use crate::interfaces::{HANGING, load};
use crate::support::time::{ms, secs};

type Answer = Result<Option<()>, &'static str>;

/// Keys from here on are found or missed at once, as each test chooses.
const QUICK: u64 = 1_000_000;

fn find(users: &Keyspace<u64>, key: u64, caller: u64) -> BoxFuture<'static, Answer> {
    let users: Keyspace<u64> = users.clone();
    let caller: Option<Caller> = Some(Caller::secret(caller));
    async move { users.find_limited(&key, caller, || "busy", || load(key)).await }.boxed()
}

async fn miss(users: &Keyspace<u64>, keys: Range<u64>, caller: u64) {
    let answers: Vec<Answer> = join_all(keys.map(|key| find(users, key, caller))).await;
    assert!(answers.iter().all(|answer| *answer == Ok(None)));
}

async fn answer_at_once(users: &Keyspace<u64>, key: u64, caller: u64, answer: Answer) -> Answer {
    users.find_limited(&key, Some(Caller::secret(caller)), || "busy", async || answer).await
}

/// Polls each call once, and returns the answers of those that have ended.
fn take_ended(calls: &mut Vec<BoxFuture<'static, Answer>>) -> Vec<Answer> {
    let mut answers: Vec<Answer> = Vec::new();
    calls.retain_mut(|call| match unconstrained(call).now_or_never() {
        Some(answer) => {
            answers.push(answer);
            false
        }
        None => true,
    });
    answers
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_refuses_its_worst_at_once_and_those_that_hang_up_leave_nothing() {
    const FLOODER: u64 = 1;
    const LESSER: u64 = 2;
    let users: Keyspace<u64> = Keyspace::builder("users").start().unwrap();
    miss(&users, 0..300, FLOODER).await;
    miss(&users, 300..306, LESSER).await;

    let mut flood: Vec<_> = (0..20_000).map(|key| find(&users, HANGING + key, FLOODER)).collect();
    let mut refused: Vec<Answer> = take_ended(&mut flood);
    refused.extend(take_ended(&mut flood));
    assert!(refused.iter().all(|answer| *answer == Err("busy")));
    let limit: LimitHealth = users.report().limit;
    assert_eq!(limit.waiting, 16_384);
    assert_eq!(flood.len() as u64, limit.waiting + limit.places_taken);

    let mut lesser: BoxFuture<'static, Answer> = find(&users, 999, LESSER);
    assert!((&mut lesser).now_or_never().is_none());
    assert_eq!(take_ended(&mut flood), [Err("busy")]);
    drop(flood);
    assert_eq!(lesser.await, Ok(None));
    assert_eq!(users.report().limit.waiting, 0);
}

#[tokio::test(start_paused = true)]
async fn flooders_are_held_although_callers_who_find_their_records_fill_the_table() {
    let users: Keyspace<u64> = Keyspace::builder("users").start().unwrap();
    for regular in QUICK..QUICK + 60_000 {
        answer_at_once(&users, regular, regular, Ok(Some(()))).await.unwrap();
    }
    for flooder in 0..20 {
        miss(&users, flooder * 30..(flooder + 1) * 30, flooder).await;
    }
    for key in HANGING..HANGING + 1000 {
        tokio::spawn(find(&users, key, key % 20));
    }
    sleep(ms(300)).await;
    let limit: LimitHealth = users.report().limit;
    assert_eq!(limit.waiting + limit.places_taken, 1000, "{limit:?}");

    let began: Instant = Instant::now();
    assert_eq!(find(&users, 999, 999).await, Ok(None));
    assert!(began.elapsed() <= secs(1), "a newcomer took {:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_flood_from_ever_new_addresses_does_not_make_the_limit_forget_its_regulars() {
    const REGULARS: Range<u64> = 0..200;
    let users: Keyspace<u64> = Keyspace::builder("users").start().unwrap();
    for regular in REGULARS {
        answer_at_once(&users, regular, regular, Ok(Some(()))).await.unwrap();
    }
    for flooder in QUICK..QUICK + 100_000 {
        answer_at_once(&users, flooder, flooder, Ok(None)).await.unwrap();
    }
    miss(&users, 500..520, QUICK).await;
    for key in HANGING..HANGING + 500 {
        tokio::spawn(find(&users, key, key));
    }
    sleep(ms(10)).await;
    assert!(users.report().limit.waiting > 0);

    let began: Instant = Instant::now();
    for regular in REGULARS {
        let found: Answer = answer_at_once(&users, 200 + regular, regular, Ok(Some(()))).await;
        assert!(found.is_ok() && began.elapsed().is_zero(), "regular {regular} was held");
    }
}

#[test]
fn once_the_keyspaces_runtime_has_gone_no_request_waits() {
    let runtime: Runtime =
        Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let users: Keyspace<u64> = runtime.block_on(async {
        let users: Keyspace<u64> = Keyspace::builder("users").start().unwrap();
        miss(&users, 0..20, 1).await;
        users
    });
    let lookup =
        plain::option().refuse_with(|| "busy").caller_from(|_: &u64| Some(Caller::secret(1_u64)));
    let mut service = users.protect(lookup).layer(service_fn(async |key: u64| {
        if key >= HANGING {
            pending::<()>().await;
        }
        Answer::Ok(None)
    }));
    let mut hanging: Vec<BoxFuture<'static, Answer>> = Vec::new();
    let mut waiter: BoxFuture<'static, Answer> = {
        let _context = runtime.enter();
        hanging.extend((HANGING..HANGING + 200).map(|key| service.call(key).boxed()));
        assert!(take_ended(&mut hanging).is_empty());
        let mut waiter: BoxFuture<'static, Answer> = service.call(998).boxed();
        assert!((&mut waiter).now_or_never().is_none());
        waiter
    };

    drop(runtime);
    assert_eq!((&mut waiter).now_or_never(), Some(Ok(None)));
    assert_eq!(service.call(999).now_or_never(), Some(Ok(None)));
}
