//! Monotonic time as a number that fits an atomic. It follows tokio's clock, paused or not.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{Instant, Sleep};

/// Nanoseconds on a [`Clock`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(pub(crate) u64);

impl Moment {
    pub(crate) fn plus(self, span: Duration) -> Self {
        Self(self.0.saturating_add(nanos(span)))
    }

    pub(crate) fn minus(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(span)))
    }

    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

fn nanos(span: Duration) -> u64 {
    span.as_nanos().try_into().unwrap_or(u64::MAX)
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock(Instant);

impl Clock {
    /// Leaves room below for things older than the process, such as a snapshot.
    const START: Moment = Moment(1 << 62);

    pub(crate) fn start() -> Self {
        Self(Instant::now())
    }

    #[inline]
    pub(crate) fn now(&self) -> Moment {
        Self::START.plus(Instant::now().saturating_duration_since(self.0))
    }
}

/// A time limit that costs nothing until something has to wait.
#[derive(Debug, Default)]
pub(crate) struct LazyTimeout(Option<Pin<Box<Sleep>>>);

impl LazyTimeout {
    /// Ready once `limit` has passed since the first poll, and at once outside a runtime.
    pub(crate) fn poll_elapsed(&mut self, limit: Duration, cx: &mut Context<'_>) -> Poll<()> {
        if Handle::try_current().is_err() {
            return Poll::Ready(());
        }
        let sleep = self.0.get_or_insert_with(|| Box::pin(tokio::time::sleep(limit)));
        sleep.as_mut().poll(cx)
    }
}

/// A time for unit tests, counted from a whole second.
#[cfg(test)]
pub(crate) fn at_ms(millis: u64) -> Moment {
    Moment(0).plus(Duration::from_secs(1_000_000) + Duration::from_millis(millis))
}
