//! Creates on one instance and reads on the others, round after round.

use std::cell::{Cell, RefCell};

use futures::future::join_all;

use crate::fleet::{Fleet, Instance, NOBODY};
use crate::support::until;

const WRITERS: usize = 30;
pub const ROUNDS_BEFORE_FAULT: u64 = 200;
pub const ROUNDS_AFTER_FAULT: u64 = 300;

pub struct Rounds<'a> {
    fleet: &'a Fleet,
    last_id: Cell<u64>,
    /// Rounds in which both readers hid the id until it was created.
    at_risk: Cell<u64>,
    /// Ids whose announcement returned an error, so that nothing was promised.
    failed: RefCell<Vec<u64>>,
    stopped: Cell<bool>,
}

impl Rounds<'_> {
    async fn play(&self) {
        while !self.stopped.get() {
            let id = self.last_id.get() + 1;
            self.last_id.set(id);
            let [writer, one, other] =
                [0, 1, 2].map(|nth| &self.fleet.instances[(id as usize + nth) % 3]);
            let hidden = one.hides(id).await & other.hides(id).await;
            self.fleet.table.insert(id);
            if writer.users.created(&id).await.is_ok() {
                assert!(
                    one.finds(id).await && other.finds(id).await,
                    "{id} was created but not found"
                );
                self.at_risk.set(self.at_risk.get() + u64::from(hidden));
            } else {
                self.failed.borrow_mut().push(id);
            }
            assert!(writer.finds(id).await);
            if !hidden {
                // Leaves the machine to the recovery.
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            }
        }
    }

    pub async fn until_more_at_risk(&self, rounds: u64) {
        let goal = self.at_risk.get() + rounds;
        // In steps, so that only a stall meets the deadline and a slow machine does not.
        while self.at_risk.get() < goal {
            let step = goal.min(self.at_risk.get() + 500);
            until("rounds run under full protection", async || self.at_risk.get() >= step).await;
        }
    }

    pub async fn until_more_played(&self, rounds: u64) {
        let goal = self.last_id.get() + rounds;
        until("rounds are played", async || self.last_id.get() >= goal).await;
    }

    pub async fn until_redis_is_missed(&self) {
        let failed = self.failed.borrow().len();
        let passes = |instance: &Instance| !instance.health().caught_up;
        until("announcements fail and reads stop", async || {
            self.failed.borrow().len() > failed && self.fleet.instances.iter().all(passes)
        })
        .await;
    }
}

/// Plays rounds before, during and after `fault`. Then every instance must serve every id.
pub async fn survive(fleet: &Fleet, fault: impl AsyncFnOnce(&Rounds<'_>)) {
    let rounds = Rounds {
        fleet,
        last_id: NOBODY.into(),
        at_risk: 0.into(),
        failed: RefCell::default(),
        stopped: false.into(),
    };
    let script = async {
        rounds.until_more_at_risk(ROUNDS_BEFORE_FAULT).await;
        fault(&rounds).await;
        rounds.until_more_at_risk(ROUNDS_AFTER_FAULT).await;
        rounds.stopped.set(true);
    };
    tokio::join!(join_all((0..WRITERS).map(|_| rounds.play())), script);

    // Queues keep their order, so these come after any announcement that failed.
    for instance in &fleet.instances {
        instance.create(u64::MAX).await;
    }
    fleet.until_all_hide(NOBODY).await;
    for instance in &fleet.instances {
        for id in 1..=rounds.last_id.get() {
            assert!(instance.finds(id).await, "{id} was lost");
        }
    }
}
