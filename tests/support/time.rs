//! Short ways to write and to measure time, which is paused in most tests.

use std::time::Duration;

use tokio::time::Instant;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// The result of `work`, and how long it took on tokio's clock.
pub async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let began: Instant = Instant::now();
    let result: T = work.await;
    (result, began.elapsed())
}
