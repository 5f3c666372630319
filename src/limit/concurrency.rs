//! How many requests that may miss can run at once. This is policy alone, with no clock or queue.
//!
//! Answers are measured in *rounds*. After each round in which all places were taken, the limit
//! moves, and the next round shows whether latency moved with it. If it did, storage is queuing, and
//! fewer places cost no throughput. Latency is never compared with a baseline, since storage can
//! become slower for reasons of its own.

use std::time::Duration;

use crate::clock::Moment;

const START: f64 = 16.0;
const FLOOR: f64 = 2.0;
/// Far above any real use. It keeps the limit finite.
const CEILING: f64 = 1_048_576.0;
const ROUND_REQUESTS: u32 = 32;
/// A round does not wait for its slowest few.
const ROUND_ANSWERS: u32 = 28;
/// Enough to end a round in which latency has risen steeply twice over.
const EARLY_ANSWERS: u32 = 8;
const ROUND_FAILURES: u32 = 12;
const ANSWERS_THAT_END_OUTAGE: u32 = 6;
/// Added to each latency, so that a rise which no user would notice cuts nothing.
const SLACK_SECONDS: f64 = 0.01;
/// Latency "rose with the load" if it rose as at least this power of it.
const QUEUING_EXPONENT: f64 = 0.4;
/// A rise of latency by this factor counts as queuing, whatever the load did.
const STEEP_RISE: f64 = 1.7;
/// Two loads whose logarithms differ by less than this are too alike to compare.
const SAME_LOAD: f64 = 0.25;
const CAUTION_AFTER_CUT: Duration = Duration::from_secs(10);
const REST_AFTER_FAILURES: Duration = Duration::from_secs(5);
const IDLE_HALF_LIFE: Duration = Duration::from_secs(2);

/// A request that a round measures.
#[derive(Clone, Copy, Debug)]
pub(super) struct Probe {
    round: u32,
    /// The requests that storage had in hand, with or without a place.
    load: usize,
}

#[derive(Clone, Copy, Default)]
struct Round {
    number: u32,
    is_full: bool,
    probes: u32,
    answers: u32,
    failures: u32,
    load: f64,
    seconds: f64,
}

/// The means of a round.
#[derive(Clone, Copy)]
struct Sample {
    load: f64,
    seconds: f64,
}

impl Round {
    fn sample(&self, min_answers: u32) -> Option<Sample> {
        let answers = f64::from(self.answers);
        let sample = Sample { load: self.load / answers, seconds: self.seconds / answers };
        (self.answers >= min_answers).then_some(sample)
    }
}

pub(super) struct Concurrency {
    limit: f64,
    round: Round,
    previous: Option<Sample>,
    is_queuing: bool,
    is_outage: bool,
    answers_in_a_row: u32,
    limit_before_failures: f64,
    last_half_full: Moment,
    cautious_until: Moment,
    resting_until: Moment,
}

impl Concurrency {
    pub(super) fn new() -> Self {
        Self {
            limit: START,
            round: Round::default(),
            previous: None,
            is_queuing: false,
            is_outage: false,
            answers_in_a_row: 0,
            limit_before_failures: START,
            last_half_full: Moment(0),
            cautious_until: Moment(0),
            resting_until: Moment(0),
        }
    }

    pub(super) fn places(&self) -> usize {
        self.limit as usize
    }

    /// A request takes a place, which makes `taken` in all. Storage has `load` in hand.
    pub(super) fn admitted(&mut self, taken: usize, load: usize, now: Moment) -> Option<Probe> {
        if taken >= self.places() && !self.round.is_full {
            // The calm just before is what the first full round is best compared with.
            self.previous = self.round.sample(EARLY_ANSWERS / 2).or(self.previous);
            self.next_round();
            self.round.is_full = true;
        }
        if taken * 2 > self.places() {
            self.last_half_full = now;
        }
        (self.round.probes < ROUND_REQUESTS).then(|| {
            self.round.probes += 1;
            Probe { round: self.round.number, load }
        })
    }

    /// The request may be a long poll. So an armed limit measures another besides, and any other
    /// limit makes room as it does for failures.
    pub(super) fn overdue(&mut self, probe: Probe, is_armed: bool, now: Moment) {
        if !is_armed {
            self.ended(probe, None, is_armed, now);
        } else if probe.round == self.round.number {
            self.round.probes -= 1;
        }
    }

    /// `latency` is `None` if the request failed or was abandoned.
    pub(super) fn ended(
        &mut self,
        probe: Probe,
        latency: Option<Duration>,
        is_armed: bool,
        now: Moment,
    ) {
        self.answers_in_a_row =
            if latency.is_some() { self.answers_in_a_row.saturating_add(1) } else { 0 };
        if self.is_outage && self.answers_in_a_row >= ANSWERS_THAT_END_OUTAGE {
            return self.end_outage(now);
        }
        let round = &mut self.round;
        if probe.round != round.number {
            return;
        }
        match latency {
            Some(latency) => {
                round.answers += 1;
                round.load += probe.load as f64;
                round.seconds += latency.as_secs_f64() + SLACK_SECONDS;
            }
            None => round.failures += 1,
        }
        let is_plainly_queuing =
            round.sample(EARLY_ANSWERS).zip(self.previous).is_some_and(|(sample, previous)| {
                round.is_full && sample.seconds > previous.seconds * STEEP_RISE.powi(2)
            });
        if round.failures >= ROUND_FAILURES {
            self.after_failures(probe.load, is_armed, now);
        } else if round.answers + round.failures >= ROUND_ANSWERS || is_armed && is_plainly_queuing
        {
            self.after_answers(is_armed, now);
        }
    }

    fn after_failures(&mut self, load: usize, is_armed: bool, now: Moment) {
        if is_armed {
            self.previous = None;
            if now >= self.resting_until {
                self.limit_before_failures = self.limit;
            }
            self.is_outage = self.limit <= FLOOR;
            self.resting_until = now.plus(REST_AFTER_FAILURES);
            self.cut_to(self.limit.min(load as f64) / 2.0, now);
        } else {
            // Few keys are missing, so the failures are not this limit's to cure. The last sample
            // stays: if this is a flood that began in a stall, the next round must not double again.
            self.set(if self.round.is_full { self.limit * 2.0 } else { self.limit });
        }
    }

    /// Storage failed even at the lowest limit, so the limit before was not to blame.
    fn end_outage(&mut self, now: Moment) {
        (self.is_outage, self.resting_until, self.cautious_until) = (false, now, now);
        self.grow_to(self.limit_before_failures);
    }

    fn after_answers(&mut self, is_armed: bool, now: Moment) {
        if let Some(sample) = self.round.sample(1) {
            self.compare(sample);
        }
        match (self.round.is_full, is_armed) {
            (false, _) => self.set(self.limit),
            (true, false) => self.grow_to(self.limit * 2.0),
            _ if self.is_queuing && self.limit > FLOOR => self.cut_to(self.limit / 2.0, now),
            _ if now < self.resting_until => self.set(self.limit),
            _ if now < self.cautious_until => {
                self.grow_to(self.limit + (self.limit * 0.4).max(1.0))
            }
            _ => self.grow_to(self.limit * 2.0),
        }
    }

    fn compare(&mut self, sample: Sample) {
        let Some(previous) = self.previous.replace(sample) else {
            self.is_queuing = false;
            return;
        };
        let load_change = (sample.load / previous.load).ln();
        let rise = sample.seconds / previous.seconds;
        if rise > STEEP_RISE {
            self.is_queuing = self.round.is_full;
        } else if self.round.is_full && load_change.abs() < SAME_LOAD {
            self.previous = Some(previous);
        } else {
            self.is_queuing = self.round.is_full && rise.ln() / load_change > QUEUING_EXPONENT;
        }
    }

    /// Makes room for requests that were let in all at once.
    pub(super) fn fit(&mut self, requests: usize, now: Moment) {
        self.last_half_full = now;
        self.set(self.limit.max(2.0 * requests as f64));
    }

    /// What a limit that is not in use has learned goes stale, so it returns to its start.
    pub(super) fn relax(&mut self, now: Moment) {
        let idle = now.since(self.last_half_full);
        if self.limit > START && idle >= IDLE_HALF_LIFE {
            self.last_half_full = now;
            self.set((self.limit / idle.div_duration_f64(IDLE_HALF_LIFE).exp2()).max(START));
        } else if self.limit < START && idle >= CAUTION_AFTER_CUT {
            self.set(START);
        }
    }

    fn cut_to(&mut self, limit: f64, now: Moment) {
        self.cautious_until = now.plus(CAUTION_AFTER_CUT);
        self.set(limit);
    }

    fn grow_to(&mut self, limit: f64) {
        self.is_queuing = false;
        self.set(limit);
    }

    fn set(&mut self, limit: f64) {
        self.limit = limit.clamp(FLOOR, CEILING);
        self.next_round();
    }

    fn next_round(&mut self) {
        self.round = Round { number: self.round.number.wrapping_add(1), ..Round::default() };
    }
}
