//! The order in which waiting requests get a place.

use std::collections::BTreeMap;
use std::time::Duration;

use super::record::Rank;
use crate::clock::Moment;

pub(super) const MAX_WAITERS: usize = 16_384;
const NEWEST_FIRST_FOR: Duration = Duration::from_secs(10);

/// Waiters by rank, and within a rank by their number, which grows with each arrival.
///
/// The oldest is served first. Once the queue is too long for all to be served, that would serve each
/// request just as its client gives up. So the newest then goes first (adaptive LIFO).
pub(super) struct Queue<T> {
    waiters: BTreeMap<(Rank, u64), T>,
    newest_first_until: Moment,
}

/// What becomes of a waiter that is judged again.
pub(super) enum Review {
    Stays(Rank),
    Leaves,
}

impl<T> Queue<T> {
    pub(super) fn new() -> Self {
        Self { waiters: BTreeMap::new(), newest_first_until: Moment(0) }
    }

    pub(super) fn len(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    /// If the queue is full, its last waiter is dropped.
    pub(super) fn push(&mut self, rank: Rank, number: u64, waiter: T) {
        self.waiters.insert((rank, number), waiter);
        if self.waiters.len() > MAX_WAITERS {
            self.waiters.pop_last();
        }
    }

    pub(super) fn pop(&mut self, now: Moment) -> Option<T> {
        let (&oldest, _) = self.waiters.first_key_value()?;
        if now >= self.newest_first_until {
            return self.waiters.remove(&oldest);
        }
        let (rank, _) = oldest;
        let (&newest, _) = self.waiters.range(..=(rank, u64::MAX)).next_back()?;
        self.waiters.remove(&newest)
    }

    pub(super) fn remove(&mut self, number: u64) -> Option<T> {
        (0..=Rank::WORST.0).find_map(|rank| self.waiters.remove(&(Rank(rank), number)))
    }

    /// Somebody was refused, or gave up.
    pub(super) fn note_overload(&mut self, now: Moment) {
        self.newest_first_until = now.plus(NEWEST_FIRST_FOR);
    }

    /// Moves each waiter to its new rank, and returns those that leave.
    pub(super) fn review(&mut self, mut judge: impl FnMut(&T) -> Review) -> Vec<T> {
        let mut changes: Vec<((Rank, u64), Review)> = Vec::new();
        for (&(rank, number), waiter) in &self.waiters {
            match judge(waiter) {
                Review::Stays(same) if same == rank => {}
                change => changes.push(((rank, number), change)),
            }
        }
        let mut leaving: Vec<T> = Vec::new();
        for ((rank, number), change) in changes {
            let Some(waiter) = self.waiters.remove(&(rank, number)) else { continue };
            match change {
                Review::Stays(new_rank) => self.push(new_rank, number, waiter),
                Review::Leaves => leaving.push(waiter),
            }
        }
        leaving
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::at_ms;

    /// Each waiter is its own number.
    fn queue_with_ranks(ranks: &[u8]) -> Queue<u64> {
        let mut queue: Queue<u64> = Queue::new();
        for (number, &rank) in (0..).zip(ranks) {
            queue.push(Rank(rank), number, number);
        }
        queue
    }

    fn drain(mut queue: Queue<u64>, now: Moment) -> Vec<u64> {
        std::iter::from_fn(|| queue.pop(now)).collect()
    }

    #[test]
    fn the_best_rank_goes_first_and_then_the_oldest() {
        assert_eq!(drain(queue_with_ranks(&[3, 1, 3, 1]), at_ms(0)), [1, 3, 0, 2]);
    }

    #[test]
    fn the_newest_goes_first_for_ten_seconds_after_an_overload() {
        for (millis, order) in [(9999, [3, 1, 2, 0]), (10_000, [1, 3, 0, 2])] {
            let mut queue: Queue<u64> = queue_with_ranks(&[3, 1, 3, 1]);
            queue.note_overload(at_ms(0));
            assert_eq!(drain(queue, at_ms(millis)), order);
        }
    }

    #[test]
    fn a_full_queue_drops_its_worst() {
        let mut queue: Queue<u64> = queue_with_ranks(&[3; MAX_WAITERS]);
        queue.push(Rank(0), 99_999, 99_999);
        assert_eq!(queue.len(), MAX_WAITERS);
        assert_eq!(queue.remove(MAX_WAITERS as u64 - 1), None);
        assert_eq!(queue.pop(at_ms(0)), Some(99_999));
    }

    #[test]
    fn a_review_moves_waiters_and_takes_them_out() {
        let mut queue: Queue<u64> = queue_with_ranks(&[1, 1, 1]);
        let left: Vec<u64> = queue.review(|&number| match number {
            0 => Review::Stays(Rank(5)),
            1 => Review::Leaves,
            _ => Review::Stays(Rank(1)),
        });
        assert_eq!((left, drain(queue, at_ms(0))), (vec![1], vec![2, 0]));
    }
}
