//! No record is hidden once it is committed, and reads of known records do not wait.

use std::convert::Infallible;

use futures::FutureExt;
use tokio::time::sleep;
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt, service_fn};
use tower_miss_guard::{
    BloomGuardLayer, DecodeKey, Filter, Keyspace, Mode, NegativeCacheLayer, NewKeys, Source,
    lookup::EncodedKey, plain,
};

use crate::support::Logs;
use crate::support::app::{App, Find};
use crate::support::table::Table;
use crate::support::time::ms;

#[tokio::test(start_paused = true)]
async fn a_row_that_nobody_announced_is_served_at_once_by_each_layer_with_or_without_a_filter() {
    for (has_filter, layer) in
        [true, false].into_iter().flat_map(|has| [(has, 0), (has, 1), (has, 2)])
    {
        let table = Table::with([1_u64]);
        let users =
            if has_filter { table.confirmed().filter(table.filter()) } else { table.confirmed() };
        let users = users.start().unwrap();
        let Find(find) = match layer {
            0 => table.behind(&users),
            1 => Find::new(BloomGuardLayer::new(&users, plain::option()).layer(table.clone())),
            _ => Find::new(NegativeCacheLayer::new(&users, plain::option()).layer(table.clone())),
        };
        assert_eq!(find.clone().oneshot(1).await, Ok(Some(1)));
        for _ in 0..20 {
            assert_eq!(find.clone().oneshot(7).await, Ok(None));
        }
        let unchecked = table.lookups() - 1 - users.report().confirm.unwrap().checked as usize;
        assert_eq!(unchecked, usize::from(!has_filter || layer == 2), "{has_filter} {layer}");
        table.insert(7);
        assert_eq!(find.oneshot(7).await, Ok(Some(7)), "{has_filter} {layer}");
        assert_eq!(users.report().confirm.unwrap().learned, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_does_not_take_the_answer_of_a_query_that_was_already_in_flight() {
    let table = Table::with([1_u64]);
    let app = table.filtered();
    assert!(!app.finds(5).await);
    table.state().query_time = ms(100);
    let before = tokio::spawn(app.finds(7));
    sleep(ms(50)).await;
    table.insert(7);
    assert!(app.finds(7).await);
    assert!(!before.await.unwrap());
    assert_eq!(table.state().batches, [[1], [5], [7], [7]]);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_the_filter_holds_or_has_learned_never_waits_even_while_the_query_hangs() {
    let table = Table::with([1_u64]);
    let app = table.filtered();
    table.insert(2);
    assert!(app.finds(2).await);
    table.state().query_time = ms(1000);
    let _waiting = tokio::spawn(app.finds(7));
    sleep(ms(20)).await;
    assert_eq!([1, 2].map(|id| app.finds(id).now_or_never()), [Some(true); 2]);
    assert_eq!(app.confirm_health().waiting, 1);
}

/// The column ignores case, and the query returns `alice` as it is stored. That is also its proof.
fn respelling() -> BoxCloneSyncService<String, Option<()>, Infallible> {
    let is_alice = |name: &String| name.eq_ignore_ascii_case("alice");
    let existing = move |names: Vec<String>| async move {
        Ok::<_, Infallible>(Vec::from_iter(names.iter().any(is_alice).then(|| "alice".into())))
    };
    let filter = Filter::bloom(Source::keys(["alice".into()]), NewKeys::Confirmed).check_one_in(0);
    let names = Keyspace::builder("names").confirm(existing).filter(filter).start().unwrap();
    let handler = service_fn(move |name| async move { Ok(is_alice(&name).then_some(())) });
    BoxCloneSyncService::new(names.protect(plain::option()).layer(handler))
}

#[tokio::test(start_paused = true)]
async fn an_answer_in_another_spelling_proves_no_absence_and_is_warned_of_once() {
    let (logs, find) = (Logs::capture(), respelling());
    for name in ["ALICE", "Alice"] {
        assert_eq!(find.clone().oneshot(name.into()).await, Ok(Some(())));
    }
    assert_eq!(logs.lines_with("unnest"), 1);
}

#[tokio::test(start_paused = true)]
async fn the_key_used_as_proof_stands_in_for_no_other_spelling_that_is_asked_with_it() {
    for names in [["alice", "ALICE"], ["ALICE", "alice"], ["Alice", "ALICE"]] {
        let find = respelling();
        let [one, other] = names.map(|name| find.clone().oneshot(name.into()));
        assert_eq!(tokio::join!(one, other), (Ok(Some(())), Ok(Some(()))));
    }
}

#[tokio::test(start_paused = true)]
async fn two_spellings_of_a_new_row_in_one_batch_are_both_served() {
    let stored = |name: &String| name.to_lowercase();
    let existing = move |names: Vec<String>| async move {
        Ok::<_, Infallible>(names.iter().map(stored).collect())
    };
    let filter = Filter::bloom(Source::keys(["ada".into()]), NewKeys::Confirmed).check_one_in(0);
    let names = Keyspace::builder("names").confirm(existing).filter(filter).start().unwrap();
    assert_eq!(names.existing(["bob", "BOB"].map(String::from)).await, ["bob", "BOB"]);
}

#[tokio::test(start_paused = true)]
async fn shadow_mode_asks_the_query_and_the_handler_and_off_asks_only_the_handler() {
    for (mode, queries, shadowed) in [(Mode::Shadow, 2, 1), (Mode::Off, 0, 0)] {
        let table = Table::with([1_u64]);
        let app = table.serve(table.confirmed().filter(table.filter()).mode(mode));
        assert!(!app.finds(7).await);
        assert_eq!(
            (table.queries(), table.lookups(), app.confirm_health().shadowed),
            (queries, 1, shadowed)
        );
    }
}

#[tokio::test]
async fn settings_that_do_not_go_together_are_refused_by_name() {
    let table = Table::with([1_u64]);
    let refused =
        |users: tower_miss_guard::KeyspaceBuilder<u64>| users.start().unwrap_err().setting();
    assert_eq!(refused(Keyspace::builder("users").filter(table.filter())), "confirm");
    assert_eq!(refused(table.confirmed().confirms_per_second(0)), "confirms_per_second");
    assert_eq!(refused(table.confirmed().max_confirm_keys(0)), "max_confirm_keys");
    #[cfg(feature = "redis")]
    {
        let feed = tower_miss_guard::feed::RedisFeed::new("redis://127.0.0.1:1").unwrap();
        assert_eq!(refused(table.confirmed().feed(feed)), "feed");
    }
}

#[test]
fn every_kind_of_key_reaches_the_query_as_it_was_asked() {
    fn round_trip<K: DecodeKey + PartialEq + std::fmt::Debug>(key: K) {
        assert_eq!(K::decode(EncodedKey::new(&key).as_bytes()), Some(key));
    }
    round_trip(i128::MIN);
    round_trip(String::from("a/%2F\0é"));
    round_trip(vec![0, 255, b'/']);
    round_trip((String::from("a/b%25"), (String::new(), String::from("/")), -7_i8));
    round_trip(tower_miss_guard::http::UrlPath::new("/a/../%FF"));
    #[cfg(feature = "uuid")]
    round_trip(uuid::Uuid::from_u128(7));
}

#[tokio::test(start_paused = true)]
async fn a_record_that_was_once_remembered_as_missing_waits_only_once() {
    let table = Table::with([1_u64]);
    let app = table.serve(table.confirmed());
    assert!(app.finds(1).await);
    app.use_up_checks(7).await;
    table.insert(7);
    let before = table.queries();
    assert_eq!((app.flood(1, [7; 20]).await, table.queries() - before), (20, 1));
}

#[tokio::test(start_paused = true)]
async fn in_a_flood_with_no_filter_stacked_layers_ask_once_and_let_checks_through() {
    let table = Table::with([1_u64]);
    let users = table.confirmed().start().unwrap();
    let find = tower::ServiceBuilder::new()
        .layer(BloomGuardLayer::new(&users, plain::option()))
        .layer(NegativeCacheLayer::new(&users, plain::option()))
        .service(table.clone());
    let app = App { users, table: table.clone(), find: Find::new(find) };
    table.insert(2);
    assert!(app.finds(2).await);
    app.flood(50, 1000..1500).await;

    let (before, checked) = (table.lookups(), app.confirm_health().checked);
    app.flood(50, 2000..7000).await;
    let checked = (app.confirm_health().checked - checked) as usize;
    assert!(checked > 0);
    assert_eq!(table.lookups() - before, checked);

    // These take the checks that are left.
    app.flood(1, [7; 12]).await;
    assert!(app.finds(1).await);
    assert_eq!(table.state().batches.iter().filter(|keys| keys.contains(&1)).count(), 1);
}
