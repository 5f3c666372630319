//! A model of the storage behind a handler, for tests on paused time.
//!
//! It serves work in the order that it came, and goes on working for clients that have gone.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::f64::consts::TAU;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use http::StatusCode;
use tokio::time::{Instant, Sleep, sleep_until};

use super::time::ms;

/// `MISS_GUARD_SEED` picks other traffic and other service times.
pub fn seed() -> u64 {
    match std::env::var("MISS_GUARD_SEED") {
        Ok(seed) => seed.parse().expect("MISS_GUARD_SEED is a number"),
        Err(_) => 1,
    }
}

/// One of many independent sequences that the seed gives.
pub fn rng(stream: u64) -> Rng {
    Rng::with_seed(seed().wrapping_mul(1_000_003).wrapping_add(stream)).fork()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// No work makes progress, as under a lock or in a failover.
    Pause,
    /// Work takes this many times as long.
    Slowdown(f64),
    /// This share of the work ends in a 500.
    Errors(f64),
}

/// Its times are counted from when the origin is made.
#[derive(Clone, Debug)]
pub struct Plan {
    /// With `None`, latency does not depend on the load.
    pub workers: Option<usize>,
    /// The mean of a log-normal distribution.
    pub service_time: Duration,
    /// The standard deviation of the service time's logarithm.
    pub spread: f64,
    /// Work beyond it is answered 429.
    pub quota_per_minute: Option<u64>,
    /// In the order that they begin. Pauses do not overlap.
    pub faults: Vec<(Range<Duration>, Fault)>,
}

impl Plan {
    /// 100 requests a second.
    pub const FRAGILE: Self = Self::fixed(4, ms(40));
    /// 1,000 lookups a second.
    pub const DATABASE: Self = Self::fixed(4, ms(4));

    pub const fn elastic(service_time: Duration) -> Self {
        Self {
            workers: None,
            service_time,
            spread: 0.3,
            quota_per_minute: None,
            faults: Vec::new(),
        }
    }

    pub const fn fixed(workers: usize, service_time: Duration) -> Self {
        let mut plan: Self = Self::elastic(service_time);
        plan.workers = Some(workers);
        plan
    }

    pub fn spread(self, spread: f64) -> Self {
        Self { spread, ..self }
    }

    pub fn with(mut self, fault: Fault, during: Range<Duration>) -> Self {
        self.faults.push((during, fault));
        self.faults.sort_by_key(|(during, _)| during.start);
        self
    }

    fn faults_at(&self, time: Duration) -> impl Iterator<Item = Fault> {
        let current = self.faults.iter().filter(move |(during, _)| during.contains(&time));
        current.map(|&(_, fault)| fault)
    }

    /// When work that begins at `start`, and would take `time` with no fault, is done.
    fn end_of(&self, start: Duration, mut time: Duration) -> Duration {
        for fault in self.faults_at(start) {
            if let Fault::Slowdown(factor) = fault {
                time = time.mul_f64(factor);
            }
        }
        let mut end: Duration = start + time;
        for (during, fault) in &self.faults {
            if *fault == Fault::Pause && start < during.end && end >= during.start {
                end += during.end - start.max(during.start);
            }
        }
        end
    }
}

struct State {
    /// When each worker has finished all that it was given. An elastic origin has none.
    free_at: BinaryHeap<Reverse<Duration>>,
    rng: Rng,
    minute: u64,
    used_this_minute: u64,
}

impl State {
    /// A log-normal factor whose mean is 1, by the Box-Muller transform.
    fn noise(&mut self, spread: f64) -> f64 {
        let radius: f64 = (-2.0 * (1.0 - self.rng.f64()).ln()).sqrt();
        let normal: f64 = radius * (TAU * self.rng.f64()).cos();
        (spread * normal - spread * spread / 2.0).exp()
    }

    fn result(&mut self, plan: &Plan, now: Duration) -> Result<(), StatusCode> {
        let minute: u64 = now.as_secs() / 60;
        if minute != self.minute {
            self.minute = minute;
            self.used_this_minute = 0;
        }
        self.used_this_minute += 1;
        if plan.quota_per_minute.is_some_and(|quota| self.used_this_minute > quota) {
            return Err(StatusCode::TOO_MANY_REQUESTS);
        }
        for fault in plan.faults_at(now) {
            if let Fault::Errors(share) = fault
                && self.rng.f64() < share
            {
                return Err(StatusCode::INTERNAL_SERVER_ERROR);
            }
        }
        Ok(())
    }
}

/// Clones share their workers.
#[derive(Clone)]
pub struct Origin {
    plan: Arc<Plan>,
    made: Instant,
    state: Arc<Mutex<State>>,
}

impl Origin {
    pub fn new(plan: Plan) -> Self {
        let state: State = State {
            free_at: vec![Reverse(Duration::ZERO); plan.workers.unwrap_or(0)].into(),
            rng: rng(0),
            minute: 0,
            used_this_minute: 0,
        };
        Self { plan: Arc::new(plan), made: Instant::now(), state: Arc::new(Mutex::new(state)) }
    }

    /// Another pool of connections to the same storage: it has the same faults at the same times.
    pub fn other_pool(&self, workers: usize, service_time: Duration) -> Self {
        let faults: Vec<(Range<Duration>, Fault)> = self.plan.faults.clone();
        Self { made: self.made, ..Self::new(Plan { faults, ..Plan::fixed(workers, service_time) }) }
    }

    /// How long work that came now would wait for a worker.
    pub fn backlog(&self) -> Duration {
        match self.state.lock().unwrap().free_at.peek() {
            Some(Reverse(free_at)) => free_at.saturating_sub(self.made.elapsed()),
            None => Duration::ZERO,
        }
    }

    /// Queues work of `size` times the usual size. Dropping the future does not cancel it.
    pub fn work(&self, size: f64) -> impl Future<Output = Result<(), StatusCode>> + Send + use<> {
        let mut state: MutexGuard<'_, State> = self.state.lock().unwrap();
        let now: Duration = self.made.elapsed();
        let time: Duration = self.plan.service_time.mul_f64(size * state.noise(self.plan.spread));
        let end: Duration = match state.free_at.pop() {
            None => self.plan.end_of(now, time),
            Some(Reverse(free_at)) => {
                let end: Duration = self.plan.end_of(now.max(free_at), time);
                state.free_at.push(Reverse(end));
                end
            }
        };
        let result: Result<(), StatusCode> = state.result(&self.plan, now);
        let done: Sleep = sleep_until(self.made + end);
        async move {
            done.await;
            result
        }
    }
}
