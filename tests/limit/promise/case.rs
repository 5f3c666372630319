//! A random origin, with random faults, honest traffic and floods.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use http::{Method, StatusCode};

use crate::support::origin::{Fault, Plan, rng};
use crate::support::time::ms;
use crate::support::traffic::{App, Call, FLOODER, Guard};

const GUARDS: &[Guard] = &[
    Guard::DropIn,
    Guard::DropIn,
    Guard::Table,
    Guard::PrivateTable,
    #[cfg(feature = "tonic")]
    Guard::Grpc,
    #[cfg(feature = "tonic")]
    Guard::GrpcTable,
];
/// The traffic's own streams are numbered from 0.
const FIRST_STREAM: u64 = 100_000;

#[derive(Clone, Copy, Debug)]
enum Shape {
    Arrivals { per_second: f64 },
    Connections(u64),
    Burst(usize),
}

/// Misses that come for a while: an attack, a crawl or a job.
#[derive(Clone, Debug)]
struct Flood {
    shape: Shape,
    during: Range<Duration>,
    addresses: u64,
    method: Method,
    miss_answer: StatusCode,
    deadline: Duration,
    /// The shares of its keys that exist.
    popular: f64,
    fresh: f64,
}

#[derive(Clone, Copy, Debug)]
struct Honest {
    per_second: f64,
    regulars: u64,
    deadline: Duration,
    /// Shares of the requests.
    from_newcomers: f64,
    popular: f64,
    cancelled: f64,
    /// The share of the other keys that are missing.
    missing: f64,
    /// Three quick misses a second from the floods' first address, from start to end.
    has_scanner: bool,
}

#[derive(Debug)]
pub struct Case {
    pub guard: Guard,
    pub plan: Plan,
    honest: Honest,
    floods: Vec<Flood>,
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// It begins in the first 12 s, and often with the process.
fn period(rng: &mut Rng, millis: Range<u64>) -> Range<Duration> {
    let start: Duration = ms(rng.u64(..14_000).saturating_sub(2000));
    start..start + ms(rng.u64(millis))
}

fn draw_plan(rng: &mut Rng) -> Plan {
    let service_time: Duration = ms(pick(rng, &[10, 40, 100, 300]));
    let mut plan: Plan = Plan::elastic(service_time).spread(pick(rng, &[0.0, 0.3, 0.8]));
    if rng.u8(..3) > 0 {
        let capacity: f64 = pick(rng, &[25.0, 100.0, 200.0]);
        plan.workers = Some((capacity * service_time.as_secs_f64()).ceil() as usize);
    }
    for fault in [
        Fault::Pause,
        Fault::Slowdown(pick(rng, &[3.0, 10.0])),
        Fault::Errors(pick(rng, &[0.1, 0.5, 1.0])),
    ] {
        if rng.u8(..5) < 2 {
            plan = plan.with(fault, period(rng, 500..6000));
        }
    }
    plan
}

impl Flood {
    fn draw(rng: &mut Rng, capacity: f64) -> Self {
        let shape: Shape = match rng.u8(..4) {
            0 => Shape::Connections(pick(rng, &[10, 50])),
            1 => Shape::Burst(capacity as usize * 10),
            _ => Shape::Arrivals { per_second: capacity * pick(rng, &[0.5, 2.0, 4.0]) },
        };
        Self {
            shape,
            during: period(rng, 2000..9000),
            addresses: pick(rng, &[1, 1, 30, 1_000_000]),
            method: pick(rng, &[Method::GET, Method::GET, Method::GET, Method::DELETE]),
            miss_answer: StatusCode::from_u16(pick(rng, &[404, 404, 404, 401, 403, 500])).unwrap(),
            deadline: ms(pick(rng, &[50, 1000, 10_000, 10_000])),
            popular: pick(rng, &[0.0, 0.1]),
            fresh: pick(rng, &[0.0, 0.0, 0.3]),
        }
    }

    fn call(&self, number: u64, rng: &mut Rng) -> Call {
        let call: Call = if rng.f64() < self.popular {
            Call::popular(rng)
        } else if rng.f64() < self.fresh {
            Call::fresh(number)
        } else {
            Call::missing(number).method(self.method.clone()).answered(self.miss_answer)
        };
        call.from(FLOODER + rng.u64(..self.addresses)).deadline(self.deadline)
    }
}

impl Honest {
    fn draw(rng: &mut Rng, capacity: f64) -> Self {
        Self {
            per_second: (capacity * pick(rng, &[0.2, 0.5])).min(60.0),
            regulars: pick(rng, &[1, 4, 40]),
            deadline: ms(pick(rng, &[1000, 2000, 10_000])),
            from_newcomers: pick(rng, &[0.0, 0.1, 0.8]),
            popular: pick(rng, &[0.1, 0.8]),
            cancelled: pick(rng, &[0.0, 0.0, 0.4]),
            missing: pick(rng, &[0.0, 0.05, 0.2]),
            has_scanner: rng.bool(),
        }
    }

    fn call(&self, number: u64, rng: &mut Rng) -> Call {
        let call: Call = if rng.f64() < self.popular {
            Call::popular(rng)
        } else {
            Call::missing_with(self.missing, number, rng)
        };
        let is_newcomer: bool = rng.f64() < self.from_newcomers;
        let caller: u64 = if is_newcomer { number } else { rng.u64(..self.regulars) };
        let deadline: Duration = if rng.f64() < self.cancelled { ms(5) } else { self.deadline };
        call.from(caller).deadline(deadline)
    }
}

impl Case {
    pub fn draw(number: u64) -> Self {
        let rng: &mut Rng = &mut rng(FIRST_STREAM + number);
        let plan: Plan = draw_plan(rng);
        // Requests a second. An elastic origin gets as much traffic as a middling one.
        let capacity: f64 = match plan.workers {
            Some(workers) => workers as f64 / plan.service_time.as_secs_f64(),
            None => 120.0,
        };
        Self {
            guard: pick(rng, GUARDS),
            honest: Honest::draw(rng, capacity),
            floods: (0..pick(rng, &[0, 1, 1, 2])).map(|_| Flood::draw(rng, capacity)).collect(),
            plan,
        }
    }

    /// When the last fault or flood ends.
    pub fn trouble_ends(&self) -> Duration {
        let faults = self.plan.faults.iter().map(|(during, _)| during.end);
        let floods = self.floods.iter().map(|flood| flood.during.end);
        faults.chain(floods).max().unwrap_or_default()
    }

    pub fn send_floods(&self, app: &App) {
        for flood in self.floods.iter().cloned() {
            let shape: Shape = flood.shape;
            let during: Range<Duration> = flood.during.clone();
            let next = move |number: u64, rng: &mut Rng| flood.call(number, rng);
            match shape {
                Shape::Arrivals { per_second } => app.arrivals(per_second, during, next),
                Shape::Connections(count) => app.connections(count, during, next),
                Shape::Burst(count) => app.burst(count, during.start, next),
            }
        }
    }

    pub fn send_honest_traffic(&self, app: &App, during: Range<Duration>) {
        let honest: Honest = self.honest;
        if honest.has_scanner {
            app.arrivals(3.0, during.clone(), |number, _| {
                Call::missing(number).from(FLOODER).size(0.1)
            });
        }
        app.arrivals(honest.per_second, during, move |number, rng| honest.call(number, rng));
    }
}
