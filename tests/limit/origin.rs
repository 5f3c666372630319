//! Storage with a fixed number of workers, which goes on working for clients that have gone.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use http::StatusCode;
use tokio::time::{Instant, sleep_until};

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn rng(stream: u64) -> Rng {
    let seed = std::env::var("MISS_GUARD_SEED").map_or(1, |seed| seed.parse::<u64>().unwrap());
    Rng::with_seed(seed * 1_000_003 + stream)
}

/// Times are counted from when the origin is made.
#[derive(Clone)]
pub struct Plan {
    pub workers: usize,
    /// The mean. Each time is drawn from a log-normal distribution.
    pub service_time: Duration,
    pub spread: f64,
    pub locked: Range<Duration>,
    pub down: Range<Duration>,
    pub four_times_slower: Range<Duration>,
    pub quota_per_minute: u64,
}

const NEVER: Range<Duration> = Duration::ZERO..Duration::ZERO;

/// 100 requests a second.
pub const FRAGILE: Plan = Plan {
    workers: 4,
    service_time: ms(40),
    spread: 0.3,
    locked: NEVER,
    down: NEVER,
    four_times_slower: NEVER,
    quota_per_minute: u64::MAX,
};
pub const ROOMY: Plan = Plan { workers: 1000, service_time: ms(60), spread: 0.5, ..FRAGILE };
/// 1,000 lookups a second.
pub const DATABASE: Plan = Plan { workers: 4, service_time: ms(4), ..FRAGILE };

struct Workers {
    free_at: BinaryHeap<Reverse<Duration>>,
    rng: Rng,
    /// The minute, and the requests in it.
    used: (u64, u64),
}

#[derive(Clone)]
pub struct Origin(Arc<(Plan, Instant, Mutex<Workers>)>);

impl Origin {
    pub fn new(plan: Plan) -> Self {
        let free_at = vec![Reverse(Duration::ZERO); plan.workers].into();
        let workers = Workers { free_at, rng: rng(1), used: (0, 0) };
        Self(Arc::new((plan, Instant::now(), Mutex::new(workers))))
    }

    /// Queues work of this many times the usual size. Dropping the future does not cancel it.
    pub fn work(&self, size: f64) -> impl Future<Output = Result<(), StatusCode>> + use<> {
        let (plan, made, workers) = &*self.0;
        let (workers, now) = (&mut *workers.lock().unwrap(), made.elapsed());
        let normal = (-2.0 * (1.0 - workers.rng.f64()).ln()).sqrt()
            * (std::f64::consts::TAU * workers.rng.f64()).cos();
        let slowdown = if plan.four_times_slower.contains(&now) { 4.0 } else { 1.0 };
        let chance = (plan.spread * normal - plan.spread.powi(2) / 2.0).exp();

        let Reverse(free) = workers.free_at.pop().unwrap();
        let start = Some(free.max(now)).filter(|start| !plan.locked.contains(start));
        let end =
            start.unwrap_or(plan.locked.end) + plan.service_time.mul_f64(size * slowdown * chance);
        workers.free_at.push(Reverse(end));

        let minute = now.as_secs() / 60;
        workers.used = (minute, if workers.used.0 == minute { workers.used.1 + 1 } else { 1 });
        let result = match () {
            () if plan.down.contains(&now) => Err(StatusCode::INTERNAL_SERVER_ERROR),
            () if workers.used.1 > plan.quota_per_minute => Err(StatusCode::TOO_MANY_REQUESTS),
            () => Ok(()),
        };
        let done = sleep_until(*made + end);
        async move {
            done.await;
            result
        }
    }
}
