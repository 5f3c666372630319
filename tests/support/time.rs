//! Short ways to write and to measure time, which is paused in most tests.

use std::time::Duration;

use tokio::time::Instant;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Moves a paused clock on.
pub async fn pass(seconds: u64) {
    tokio::time::advance(secs(seconds)).await;
}

/// Moves a running clock on, for the crate's timers. No statement may be on its way to a server.
pub async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

/// The result of `work`, and how long it took on tokio's clock.
pub async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let began: Instant = Instant::now();
    let result: T = work.await;
    (result, began.elapsed())
}
