//! The budget of *checks*: keys that look missing, and go to the handler in place of the query.
//!
//! A lone miss costs storage one statement either way. So while misses are rare the handler answers
//! them all, and a wrong query hides nothing. In a flood the checks are canaries that show its faults.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::clock::Moment;

const GAP: Duration = Duration::from_millis(100);

/// How many of the checks that have been saved up a request may take, besides the one that is due.
#[derive(Clone, Copy, Debug)]
pub(crate) enum CheckPriority {
    /// It is probably part of a flood, which must not use up the checks of others.
    Low = 0,
    Normal = 4,
    /// A key that a regular asks for is the likeliest to exist.
    High = 9,
}

/// Ten a second, of which one second's worth can be saved up.
#[derive(Default)]
pub(super) struct CheckBudget {
    /// When all the checks taken so far will have been paid for.
    paid_until: AtomicU64,
}

impl CheckBudget {
    pub(super) fn take(&self, priority: CheckPriority, now: Moment) -> bool {
        let latest: Moment = now.plus(GAP * priority as u32);
        let pay = |paid: u64| (paid <= latest.0).then(|| now.max(Moment(paid)).plus(GAP).0);
        self.paid_until.fetch_update(Relaxed, Relaxed, pay).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::at_ms;

    #[test]
    fn each_priority_leaves_checks_for_those_above_it() {
        let budget: CheckBudget = CheckBudget::default();
        let taken = |priority: CheckPriority, millis: u64| -> usize {
            (0..100).filter(|_| budget.take(priority, at_ms(millis))).count()
        };
        assert_eq!((0..1000).map(|millis| taken(CheckPriority::Low, millis)).sum::<usize>(), 10);
        assert_eq!(taken(CheckPriority::Normal, 1000), 5);
        assert_eq!(taken(CheckPriority::High, 1000), 5);
    }
}
