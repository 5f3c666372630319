//! A user's own `Lookup` with only the methods that it must have.

use std::convert::Infallible;
use std::task::{Context, Poll};

use futures::future::join_all;
use tower::Layer;
use tower_miss_guard::Keyspace;
use tower_miss_guard::lookup::{EncodedKey, Intent, Keyed, Lookup, Verdict};

use crate::support::app::{Find, filter_of, users};
use crate::support::table::{Down, Row, Table};
use crate::support::time::{secs, timed};

struct Minimal;

impl Keyed for Minimal {
    type Key = u64;
}

impl Lookup<u64, Option<u64>, Down> for Minimal {
    type Response = Option<u64>;
    type State = ();

    fn poll_intent(&self, _: &mut (), id: &mut u64, _: &mut Context<'_>) -> Poll<Intent<u64>> {
        Poll::Ready(Intent::Read(EncodedKey::new(id)))
    }

    fn forward(row: Option<u64>) -> Option<u64> {
        row
    }

    fn poll_verdict(&self, _: &(), answer: &mut Row, _: &mut Context<'_>) -> Poll<Verdict> {
        Poll::Ready(match answer {
            Ok(Some(_)) => Verdict::Found,
            Ok(None) => Verdict::Absent,
            Err(_) => Verdict::Error,
        })
    }

    fn reject(&self, _: &mut (), _: &mut u64) -> Option<Row> {
        Some(Ok(None))
    }
}

fn guarded(users: &Keyspace<u64>, table: &Table) -> Find {
    Find::new(users.protect(Minimal).layer(table.clone()))
}

#[tokio::test(start_paused = true)]
async fn it_is_counted_and_filtered_and_nothing_is_replayed() {
    let users = users().filter(filter_of([1, 2])).start().unwrap();
    let find = guarded(&users, &Table::with([1]));
    for (id, exists) in [(1, true), (2, false), (2, false), (3, false)] {
        assert_eq!(find.finds(id).await, exists);
    }
    let total = users.report().total;
    assert_eq!((total.calls, total.storage_hits, total.empty_hits, total.rejected), (4, 1, 2, 1));
}

#[tokio::test(start_paused = true)]
async fn it_is_answered_by_a_confirm_query() {
    let existing = async |ids: Vec<u64>| {
        Ok::<_, Infallible>(ids.into_iter().filter(|id| [1, 2].contains(id)).collect())
    };
    let users = users().confirm(existing).filter(filter_of([1])).start().unwrap();
    let table = Table::with([1, 2]);
    let find = guarded(&users, &table);
    let found = join_all((2..200).rev().map(|id| find.finds(id))).await;
    assert_eq!(found, Vec::from_iter((2..200).rev().map(|id| id == 2)));
    assert!(table.lookups() <= 11, "ten checks and the new row, not {}", table.lookups());
}

#[tokio::test(start_paused = true)]
async fn with_no_refusal_to_give_it_is_never_held_back() {
    let find = guarded(&users().start().unwrap(), &Table::default().with_lookup_time(secs(1)));
    assert_eq!(timed(join_all((0..500).map(|id| find.finds(id)))).await.1, secs(1));
}
