//! A user's own `Lookup`, and writes that pass through the guards.

mod protocol;

use tokio::time::{sleep, timeout};
use tower::limit::ConcurrencyLimit;
use tower::{Layer, ServiceExt, service_fn};
use tower_miss_guard::{
    BloomGuardLayer, HitRateLayer, Keyspace, Mode, NegativeCacheLayer, PassReason,
};

use self::protocol::Command::{
    self, Arriving, Delete, Garbled, Get, GetPrivate, Import, Ping, Put, PutAndTimeOut,
};
use self::protocol::{COMMANDS, COMMIT_TIME, Commands, Reply, Server, server};
use crate::support::MayExistNow;
use crate::support::app::{filter_of, users};
use crate::support::table::{Down, Table};
use crate::support::time::{ms, secs};

/// In the filter and not in storage, so the negative cache answers.
const DELETED: u64 = 2;
const NEVER_EXISTED: u64 = 7;

fn protected() -> (Keyspace<u64>, Table, Server) {
    let (users, table) = (users().filter(filter_of([1, 2, 3])).start().unwrap(), Table::with([1]));
    let client = users.protect(COMMANDS).layer(server(&table)).boxed_clone();
    (users, table, client)
}

fn send(client: &Server, command: Command) -> impl Future<Output = Reply> + Send + use<> {
    let call = client.clone().oneshot(command);
    async { call.await.unwrap() }
}

#[tokio::test(start_paused = true)]
async fn reads_are_guarded_and_other_commands_reach_the_server() {
    let (users, table, client) = protected();
    for command in [Get(DELETED), Get(DELETED), Get(NEVER_EXISTED), Garbled, Garbled] {
        assert_eq!(send(&client, command).await, Reply::Nil);
    }
    assert_eq!(send(&client, Ping).await, Reply::Done);

    let report = users.report();
    assert_eq!((table.lookups(), report.total.calls, report.total.empty_hits), (3, 5, 3));
    assert_eq!(report.negative_cache.passed, [(PassReason::KeyUnreadable, 2)].into());
}

#[tokio::test(start_paused = true)]
async fn a_write_is_announced_even_if_it_answers_that_the_key_was_absent() {
    let (users, _, client) = protected();
    for id in [DELETED, NEVER_EXISTED] {
        assert_eq!(send(&client, Get(id)).await, Reply::Nil);
        assert_eq!(send(&client, Put(id)).await, Reply::Nil);
        assert_eq!(send(&client, Get(id)).await, Reply::Value(id));
    }
    assert_eq!(users.report().total.empty_hits, 3, "one read and both writes");
}

#[tokio::test(start_paused = true)]
async fn either_guard_alone_announces_a_write() {
    let (users, table, _) = protected();
    let cached = NegativeCacheLayer::new(&users, COMMANDS).layer(server(&table)).boxed_clone();
    let filtered = BloomGuardLayer::new(&users, COMMANDS).layer(server(&table)).boxed_clone();
    for (client, id) in [(cached, DELETED), (filtered, NEVER_EXISTED)] {
        assert_eq!(send(&client, Get(id)).await, Reply::Nil);
        send(&client, Put(id)).await;
        assert_eq!(send(&client, Get(id)).await, Reply::Value(id));
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_may_create_any_key_ends_every_absence_and_stacked_guards_announce_it_once() {
    let (users, table, _) = protected();
    let cached = NegativeCacheLayer::new(&users, COMMANDS).layer(server(&table));
    let filtered = BloomGuardLayer::new(&users, COMMANDS).layer(cached);
    let client = HitRateLayer::new(&users, COMMANDS).layer(filtered).boxed_clone();
    assert_eq!(send(&client, Get(3)).await, Reply::Nil);
    send(&client, Import(2)).await;
    assert_eq!(send(&client, Get(3)).await, Reply::Value(3));
    assert_eq!(users.report().negative_cache.flushes, 1);

    assert!(timeout(ms(1), send(&client, Import(2))).await.is_err());
    assert_eq!(users.report().negative_cache.flushes, 2);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_commits_after_its_caller_left_or_was_told_of_an_error_is_served() {
    for id in [DELETED, NEVER_EXISTED] {
        for write in [Put(id), PutAndTimeOut(id)] {
            let (_, _, client) = protected();
            let ended = timeout(COMMIT_TIME / 2, client.clone().oneshot(write)).await;
            assert!(matches!(ended, Err(_) | Ok(Err(Down))));

            assert_eq!(send(&client, Get(id)).await, Reply::Nil);
            sleep(COMMIT_TIME * 2).await;
            assert_eq!(send(&client, Get(id)).await, Reply::Value(id));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_unsettled_write_keeps_its_key_from_being_remembered_for_five_seconds() {
    let (users, table, client) = protected();
    assert_eq!(client.clone().oneshot(PutAndTimeOut(DELETED)).await, Err(Down));
    for (wait, stored) in [(ms(4999), 0), (ms(1), 1)] {
        sleep(wait).await;
        table.delete(DELETED);
        send(&client, Get(DELETED)).await;
        assert_eq!(users.report().negative_cache.stored, stored);
    }
}

#[tokio::test(start_paused = true)]
async fn a_delete_ends_an_absence_and_adds_nothing_to_the_filter() {
    let (users, table, client) = protected();
    for command in [Get(DELETED), Delete(DELETED), Get(DELETED), Delete(NEVER_EXISTED)] {
        send(&client, command).await;
    }
    assert_eq!((table.lookups(), users.may_exist_now(&NEVER_EXISTED)), (2, false));
}

#[tokio::test(start_paused = true)]
async fn a_handler_reads_back_what_it_wrote_through_guards_of_its_own() {
    let (users, _, repository) = protected();
    let put_and_read_back = service_fn(move |put| {
        let (put, get) = (send(&repository, put), send(&repository, Get(NEVER_EXISTED)));
        async {
            put.await;
            Ok::<_, Down>(get.await)
        }
    });
    let client = users.protect(COMMANDS).layer(put_and_read_back).boxed_clone();
    assert_eq!(send(&client, Put(NEVER_EXISTED)).await, Reply::Value(NEVER_EXISTED));
}

#[tokio::test(start_paused = true)]
async fn lookups_of_different_types_do_not_share_absences() {
    let (users, _, avatars) = protected();
    let profiles = users.protect(Commands::<1>).layer(server(&Table::with([DELETED])));
    assert_eq!(send(&avatars, Get(DELETED)).await, Reply::Nil);
    assert_eq!(profiles.oneshot(Get(DELETED)).await, Ok(Reply::Value(DELETED)));
}

#[tokio::test(start_paused = true)]
async fn a_command_that_is_still_arriving_is_handled_once_it_can_be_read() {
    let (users, table, _) = protected();
    let limited = || ConcurrencyLimit::new(server(&table), 1);
    let counted = HitRateLayer::new(&users, COMMANDS).layer(limited()).boxed_clone();
    let guarded = BloomGuardLayer::new(&users, COMMANDS).layer(limited()).boxed_clone();
    let slowly = async |client, command| {
        timeout(secs(3600), send(client, Arriving(3, Box::new(command)))).await.unwrap()
    };

    assert_eq!((slowly(&guarded, Get(NEVER_EXISTED)).await, table.lookups()), (Reply::Nil, 0));
    slowly(&guarded, Put(NEVER_EXISTED)).await;
    for client in [&guarded, &counted] {
        assert_eq!(slowly(client, Get(NEVER_EXISTED)).await, Reply::Value(NEVER_EXISTED));
        assert_eq!(slowly(client, Ping).await, Reply::Done);
    }
    let total = users.report().total;
    assert_eq!((total.calls, total.storage_hits), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn the_mode_off_replays_nothing_and_still_announces_writes() {
    let (users, table, client) = protected();
    assert_eq!(send(&client, Get(DELETED)).await, Reply::Nil);
    users.set_mode(Mode::Off);
    for id in [DELETED, NEVER_EXISTED].repeat(2) {
        assert_eq!(send(&client, Get(id)).await, Reply::Nil);
    }
    assert_eq!((table.lookups(), users.report().total.empty_hits), (5, 5));

    for id in [DELETED, NEVER_EXISTED] {
        send(&client, Put(id)).await;
    }
    send(&client, Ping).await;
    assert_eq!(users.report().filter.unwrap().passed, [(PassReason::Off, 4)].into(), "the reads");

    users.set_mode(Mode::Enforce);
    for id in [DELETED, NEVER_EXISTED] {
        assert_eq!(send(&client, Get(id)).await, Reply::Value(id));
    }
}

#[tokio::test(start_paused = true)]
async fn an_owners_undisclosed_read_changes_nothing_for_a_stranger() {
    let (_, table, client) = protected();
    let get = |is_owner| send(&client, GetPrivate { id: 1, is_owner });
    assert_eq!([get(false).await, get(true).await], [Reply::Nil, Reply::Value(1)]);
    assert_eq!((get(false).await, table.lookups()), (Reply::Nil, 2));
}
