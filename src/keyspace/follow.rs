//! Reads the change feed: to keep the lease, and to bring a set up to date.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::core::{Core, Peers};
use crate::error::BoxError;
use crate::feed::outbox::Outbox;
use crate::feed::{Action, Change};
use crate::filter::FilterState;
use crate::stats::Event;

/// How long a turn to scan outlives an instance that stops renewing it.
const TURN: Duration = Duration::from_secs(5);

impl Core {
    /// A key that no request can have means that the sender meant one that we would not hear of.
    fn is_gap(&self, change: &Change) -> bool {
        change.action == Action::Resync || !change.keys.iter().all(|key| (self.is_key)(key))
    }

    /// The inner service may be a peer, which can say "not found" for up to a `lease` yet.
    fn apply_from_feed(&self, changes: &[Change], lease: Duration) {
        let mut has_gap = false;
        for change in changes {
            let hold = change.hold.max(lease);
            if self.is_gap(change) {
                has_gap = true;
                self.stats.event(Event::Resynced);
                self.apply(Action::Resync, [], hold);
            } else {
                self.apply(change.action, change.keys.iter().map(Vec::as_slice), hold);
            }
        }
        if has_gap {
            tracing::warn!(
                "the change feed has a gap or a message that cannot be read; resynchronising"
            );
        }
    }
}

pub(super) async fn follow(core: Arc<Core>) {
    let Some(peers) = &core.peers else { return };
    let Outbox { feed, member, .. } = &*peers.outbox;
    let (mut caught_up, mut failing) = (false, false);
    loop {
        let position = peers.position.borrow().clone();
        let wait = if caught_up { member.lease / 5 } else { Duration::ZERO };
        let asked = core.clock.now();
        let page = timeout(member.lease * 3, feed.follow(member, position.as_deref(), wait)).await;
        match page.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(page) => {
                if position.is_none() {
                    // Nothing is stored or trusted yet, but any key may have just changed.
                    core.apply(Action::Clear, [], member.lease);
                } else {
                    core.apply_from_feed(&page.changes, member.lease);
                }
                peers.position.send_replace(Some(page.position));
                if page.caught_up {
                    peers.lease.renew(asked, core.clock.now());
                    core.readied.notify_waiters();
                }
                if failing {
                    tracing::info!("the change feed is back");
                }
                (caught_up, failing) = (page.caught_up, false);
                tokio::task::coop::consume_budget().await;
            }
            Err(error) => {
                if !failing {
                    tracing::warn!(%error, "cannot read the change feed; retrying");
                }
                (caught_up, failing) = (false, true);
                sleep(member.lease / 10).await;
            }
        }
    }
}

impl Peers {
    /// Where this instance stands, or `None` if it has not reached the feed within `patience`.
    pub(super) async fn joined(&self, patience: Duration) -> Option<String> {
        let mut position = self.position.subscribe();
        let joined = timeout(patience, position.wait_for(Option::is_some)).await;
        joined.ok()?.ok()?.clone()
    }

    /// Admits the keys that a scan begun at `position` may have been too early for.
    pub(super) async fn admit_before(
        &self,
        core: &Core,
        filter: &FilterState,
        position: &str,
    ) -> Result<(), BoxError> {
        let mut visit = |change| admit(core, filter, &change);
        self.outbox.feed.look_back(&self.outbox.member, position, core.scan_lag(), &mut visit).await
    }

    /// Admits the keys created since `position`, and says whether those are all of them.
    pub(super) async fn admit_since(
        &self,
        core: &Core,
        filter: &FilterState,
        position: &str,
    ) -> Result<bool, BoxError> {
        self.admit_before(core, filter, position).await?;
        let (mut position, mut complete) = (position.to_owned(), true);
        loop {
            let page = self.outbox.feed.read(&self.outbox.member, &position).await?;
            page.changes.iter().for_each(|change| admit(core, filter, change));
            complete &= !page.changes.iter().any(|change| core.is_gap(change));
            if page.caught_up {
                return Ok(complete);
            }
            position = page.position;
        }
    }

    async fn take_turn(&self, hold: Duration) -> bool {
        let turn = self.outbox.feed.scan_turn(&self.outbox.member, hold);
        matches!(timeout(TURN, turn).await, Ok(Ok(true)))
    }

    /// Waits until no other instance scans. The limit is spread, so that those who give up on their
    /// turn do not do so together.
    pub(super) async fn wait_for_turn(&self) {
        let (began, limit) =
            (Instant::now(), (self.max_stagger / 2).mul_f64(1.0 + fastrand::f64() * 0.99));
        while began.elapsed() < limit && !self.take_turn(TURN).await {
            sleep(Duration::from_millis(fastrand::u64(100..300))).await;
        }
    }

    /// Holds the turn, if it is free, while `scan` runs.
    pub(super) async fn with_turn<T>(&self, scan: impl Future<Output = T>) -> T {
        let keep = async {
            loop {
                self.take_turn(TURN).await;
                sleep(TURN / 4).await;
            }
        };
        tokio::select! {
            result = scan => result,
            never = keep => never,
        }
    }

    pub(super) async fn end_turn(&self) {
        self.take_turn(Duration::ZERO).await;
    }
}

fn admit(core: &Core, filter: &FilterState, change: &Change) {
    if change.action == Action::Created {
        change.keys.iter().for_each(|key| filter.admit(core.digest(key)));
    }
}
