//! Where the guard only watches: in shadow mode, with the limit off, and with no way to refuse.

use futures::future::join_all;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_miss_guard::http::by_url;
use tower_miss_guard::report::LimitHealth;
use tower_miss_guard::{Keyspace, KeyspaceBuilder, Mode, plain};

use crate::support::origin::{Origin, Plan};
use crate::support::time::{ms, secs};
use crate::support::traffic::{App, Call, FLOODER, Guard, Log, by_id, table};

#[tokio::test(start_paused = true)]
async fn in_shadow_mode_the_handler_answers_every_request() {
    for guard in [Guard::DropIn, Guard::Table] {
        for mode in [Mode::Enforce, Mode::Shadow] {
            let origin: Origin = Origin::new(Plan::FRAGILE);
            let app: App = if guard == Guard::DropIn {
                App::protect(Keyspace::urls().mode(mode), by_url(), origin)
            } else {
                App::protect(table(&origin).mode(mode), by_id().existence_is_public(), origin)
            };
            app.arrivals(20.0, secs(0)..secs(10), |_, _| {
                Call::missing(0).from(1).group("repeated")
            });
            app.burst(20, secs(1), |_, _| Call::missing(1).from(2).group("at once"));
            app.arrivals(300.0, secs(2)..secs(10), |number, _| {
                Call::missing(number).from(FLOODER).deadline(secs(60)).group("flood")
            });
            let log: Log = app.finish().await;
            for group in ["repeated", "at once", "flood"] {
                let own: usize = log.group(group).count(|entry| entry.reached_handler.is_none());
                assert_eq!(own == 0, mode == Mode::Shadow, "{guard:?}, {mode}, {group}: {own}");
            }
            if mode == Mode::Shadow {
                let limit: LimitHealth = app.report().limit;
                assert!(limit.waited == 0 && limit.shadowed > 0, "{guard:?}: {limit:?}");
            }
        }
    }
}

/// A wave of misses that arms the limit, and then one that is far more than it has places for.
async fn limit_after_two_waves(users: KeyspaceBuilder<u64>, can_refuse: bool) -> LimitHealth {
    let users: Keyspace<u64> = users.start().unwrap();
    let load = async |_: u64| {
        sleep(ms(100)).await;
        Ok::<Option<()>, &str>(None)
    };
    let find = async |key: u64| {
        if can_refuse {
            users.find_limited(&key, None, || "busy", || load(key)).await
        } else {
            users.protect(plain::option()).layer(service_fn(load)).oneshot(key).await
        }
    };
    let began: Instant = Instant::now();
    for keys in [0..20, 20..520] {
        assert!(join_all(keys.map(&find)).await.iter().all(Result::is_ok));
    }
    let limit: LimitHealth = users.report().limit;
    assert_eq!(began.elapsed() == ms(200), limit.waited == 0, "{:?}", began.elapsed());
    limit
}

#[tokio::test(start_paused = true)]
async fn with_no_error_to_refuse_with_or_outside_enforce_nothing_is_held() {
    let users = || Keyspace::<u64>::builder("users");
    assert!(limit_after_two_waves(users(), true).await.waited > 400);

    let shadow: LimitHealth = limit_after_two_waves(users().mode(Mode::Shadow), true).await;
    assert!(shadow.waited == 0 && shadow.shadowed > 400, "{shadow:?}");

    for (users, can_refuse) in
        [(users().mode(Mode::Off), true), (users().without_miss_limit(), true), (users(), false)]
    {
        let limit: LimitHealth = limit_after_two_waves(users, can_refuse).await;
        assert!(limit.waited == 0 && limit.shadowed == 0, "{limit:?}");
    }
}
