//! Guards in front of a service that has guards of its own, on one feed.

use std::future::{pending, ready};
use std::time::Duration;

use futures::FutureExt;
use tokio::time::sleep;
use tower_miss_guard::feed::{Change, ChangeFeed, FeedFuture, Member, Page, Receipt};

use crate::stack::{Stack, test_both_stacks};
use crate::store::{Store, ms, users};

/// A feed that always renews the lease, and on which nobody else writes.
struct QuietFeed;

impl ChangeFeed for QuietFeed {
    fn append<'a>(&'a self, _: &'a Member, _: &'a [Change]) -> FeedFuture<'a, Receipt> {
        let (unknown_leases, known_leases) = Default::default();
        ready(Ok(Receipt { position: String::new(), unknown_leases, known_leases })).boxed()
    }

    fn follow<'a>(
        &'a self,
        _: &'a Member,
        _: Option<&'a str>,
        wait: Duration,
    ) -> FeedFuture<'a, Page> {
        let page = Page { changes: Vec::new(), position: String::new(), caught_up: true };
        sleep(wait).map(|()| Ok(page)).boxed()
    }

    fn is_applied<'a>(&'a self, _: &'a Member, _: &'a str) -> FeedFuture<'a, bool> {
        ready(Ok(true)).boxed()
    }

    // Only a filter needs the rest.

    fn read<'a>(&'a self, _: &'a Member, _: &'a str) -> FeedFuture<'a, Page> {
        pending().boxed()
    }

    fn look_back<'a>(
        &'a self,
        _: &'a Member,
        _: &'a str,
        _: Duration,
        _: &'a mut (dyn FnMut(Change) + Send),
    ) -> FeedFuture<'a, ()> {
        pending().boxed()
    }

    fn scan_turn<'a>(&'a self, _: &'a Member, _: Duration) -> FeedFuture<'a, bool> {
        pending().boxed()
    }
}

async fn the_answer_of_a_peer_that_has_not_applied_a_create_yet_is_not_remembered(stack: Stack) {
    let (gateway, server) = (users().feed(QuietFeed).start().unwrap(), Store::default());
    let find = server.behind(stack, &gateway);
    gateway.ready().await;
    // The server's guards go on hiding the key for nearly all of their lease.
    server.insert_lagging(7, ms(950));
    gateway.created(&7).await.unwrap();

    sleep(ms(900)).await;
    assert!(!find.finds(7).await);
    sleep(ms(50)).await;
    assert!(find.finds(7).await);
    assert_eq!(gateway.report().negative_cache.passed.len(), 1, "only the hold passes calls");
}

test_both_stacks! {
    the_answer_of_a_peer_that_has_not_applied_a_create_yet_is_not_remembered,
}
