//! Repeats a call to the feed until it succeeds, and knows when that amounts to an outage.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::{ChangeFeed, FeedFuture, Member};
use crate::sync::lock;

/// Nobody waits this long for a call. It only decides when one that hangs is made again.
const ABANDON_AFTER: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_secs(1);

pub(super) struct Link {
    pub(super) log: Box<dyn ChangeFeed>,
    pub(super) member: Member,
    /// The calls that have not succeeded within the timeout. While there is one, the feed
    /// counts as unreachable.
    pub(super) overdue: watch::Sender<u32>,
    /// Why the last attempt failed, until one succeeds outside an outage.
    pub(super) error: Mutex<Option<String>>,
    /// Notified when a call that had failed succeeds, so that the others try again at once.
    recovered: Notify,
}

impl Link {
    pub(super) fn new(log: Box<dyn ChangeFeed>, member: Member) -> Self {
        Self {
            log,
            member,
            overdue: watch::Sender::new(0),
            error: Mutex::new(None),
            recovered: Notify::new(),
        }
    }

    pub(super) async fn until_success<'a, T>(&self, call: impl Fn() -> FeedFuture<'a, T>) -> T {
        let mut attempts = pin!(self.retry(call));
        let value = match timeout(self.member.timeout, &mut attempts).await {
            Ok(value) => value,
            Err(_) => {
                self.overdue.send_modify(|calls| *calls += 1);
                if *self.overdue.borrow() == 1 {
                    let error = lock(&self.error).get_or_insert("no answer".into()).clone();
                    tracing::warn!(error, "cannot reach the change feed; announcements are queued");
                }
                let value = attempts.await;
                self.overdue.send_modify(|calls| *calls -= 1);
                if *self.overdue.borrow() == 0 {
                    tracing::info!("the change feed is back");
                }
                value
            }
        };
        if *self.overdue.borrow() == 0 {
            *lock(&self.error) = None;
        }
        value
    }

    async fn retry<'a, T>(&self, call: impl Fn() -> FeedFuture<'a, T>) -> T {
        let mut backoff = FIRST_RETRY;
        loop {
            let recovered = self.recovered.notified();
            let attempt = AssertUnwindSafe(async { call().await }).catch_unwind();
            let error = match timeout(ABANDON_AFTER, attempt).await {
                Ok(Ok(Ok(value))) => {
                    if backoff > FIRST_RETRY {
                        self.recovered.notify_waiters();
                    }
                    return value;
                }
                Ok(Ok(Err(error))) => error.to_string(),
                Ok(Err(_)) => "the feed panicked".into(),
                Err(_) => "no answer".into(),
            };
            *lock(&self.error) = Some(error);
            let _ = timeout(backoff.mul_f64(1.0 - fastrand::f64() / 2.0), recovered).await;
            backoff = (backoff * 2).min(LAST_RETRY);
        }
    }
}
