//! The circuit breaker that pauses rejections after the query and the handler have disagreed.
//!
//! One key may be a deleted row that a cache still had, so it costs a short pause. Each further key
//! makes a real fault likelier, and the pause longer. A fault is often one route's own, as when its
//! handler changes the key. So the long pauses are for that route, until a second one disagrees.

use std::time::Duration;

use crate::clock::Moment;
use crate::label::Label;

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const PAUSE_FACTOR: u32 = 8;
/// Also how long a disagreement is remembered.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// What the report calls a request's route. All calls that have none count as one route.
pub(crate) type Route = Option<Label>;

pub(super) struct Breaker {
    /// Zero until the first disagreement.
    pause: Duration,
    last_disagreement: Moment,
    route: Route,
    keyspace_paused_until: Moment,
    /// Until then, a pause is for every route.
    is_widespread_until: Moment,
}

/// What one disagreement led to.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Trip {
    pub(super) pause: Duration,
    /// No other key had disagreed lately.
    pub(super) is_first: bool,
    /// It is worth a warning: the pause is longer than the last, or the route was not paused.
    pub(super) is_news: bool,
}

impl Default for Breaker {
    fn default() -> Self {
        Self {
            pause: Duration::ZERO,
            last_disagreement: Moment(0),
            route: None,
            keyspace_paused_until: Moment(0),
            is_widespread_until: Moment(0),
        }
    }
}

impl Breaker {
    pub(super) fn trip(&mut self, route: Route, now: Moment) -> Trip {
        let is_first: bool = now.since(self.last_disagreement) > LONGEST_PAUSE;
        let was_paused: bool = self.is_paused(route, now);
        let last_pause: Duration = self.pause;
        // A route that is paused already keeps disagreeing, which must not pause the others for ever.
        if !was_paused {
            self.keyspace_paused_until = now.plus(FIRST_PAUSE);
        }
        if !is_first && route != self.route {
            self.is_widespread_until = now.plus(LONGEST_PAUSE);
        }
        self.pause =
            if is_first { FIRST_PAUSE } else { LONGEST_PAUSE.min(last_pause * PAUSE_FACTOR) };
        self.last_disagreement = now;
        self.route = route;
        Trip { pause: self.pause, is_first, is_news: !was_paused || self.pause > last_pause }
    }

    /// Until then, no route rejects.
    pub(super) fn keyspace_paused_until(&self) -> Moment {
        self.keyspace_paused_until
    }

    /// Until then, some route does not reject.
    pub(super) fn paused_until(&self) -> Moment {
        self.last_disagreement.plus(self.pause)
    }

    pub(super) fn is_paused(&self, route: Route, now: Moment) -> bool {
        let is_affected: bool = route == self.route || now < self.is_widespread_until;
        now < self.keyspace_paused_until || is_affected && now < self.paused_until()
    }

    pub(super) fn last_route(&self) -> Route {
        self.route
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::at_ms;

    fn route(name: &str) -> Route {
        Some(Label::new(name.as_bytes()))
    }

    #[test]
    fn each_further_key_multiplies_the_pause_by_eight_up_to_ten_minutes() {
        let mut breaker: Breaker = Breaker::default();
        let pauses: [u64; 6] = [0, 20, 40, 60, 80, 681]
            .map(|second| breaker.trip(route("a"), at_ms(second * 1000)).pause.as_secs());
        assert_eq!(pauses, [2, 16, 128, 600, 600, 2]);
    }

    #[test]
    fn other_routes_pause_for_two_seconds_however_often_one_disagrees() {
        let mut breaker: Breaker = Breaker::default();
        for millis in (0..10_000).step_by(100) {
            breaker.trip(route("a"), at_ms(millis));
            assert_eq!(breaker.is_paused(route("b"), at_ms(millis)), millis < 2000);
        }
        assert!(breaker.is_paused(route("a"), at_ms(600_000)));
    }

    #[test]
    fn once_two_routes_have_disagreed_every_route_pauses() {
        let mut breaker: Breaker = Breaker::default();
        breaker.trip(route("a"), at_ms(0));
        breaker.trip(route("b"), at_ms(5000));
        assert!(breaker.is_paused(route("c"), at_ms(20_999)));
        assert!(!breaker.is_paused(route("c"), at_ms(21_000)));
    }
}
