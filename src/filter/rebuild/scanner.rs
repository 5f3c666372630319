//! Makes a set by scanning the key source.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::context::Context;
use crate::counters::Event;
use crate::error::RebuildError;
use crate::filter::scan::{Build, off_thread};
use crate::filter::set::SetKind;
use crate::filter::source::Scan;
use crate::filter::state::{Loaded, ScanStart};
use crate::sync::lock;

pub(crate) struct Scanner {
    pub(crate) scan: Scan,
    pub(crate) kind: Arc<dyn SetKind>,
    pub(crate) expected_keys: Option<u64>,
    pub(crate) stall_timeout: Duration,
    /// The count of a scan that was too small to believe.
    pub(crate) suspect_keys: Option<u64>,
}

impl Scanner {
    pub(super) async fn rebuild(&mut self, context: &Context) -> Result<(), RebuildError> {
        let filter = &context.filter;
        let before = filter.view().loaded.as_ref().map_or(0, |loaded| loaded.keys);
        let loaded = self.scan(context, before).await;
        lock(&filter.history).progress = None;
        let loaded = loaded?;

        let found = loaded.keys;
        let confirmed =
            self.suspect_keys.take().is_some_and(|suspect| suspect.abs_diff(found) <= suspect / 10);
        if found < before.div_ceil(2) && !confirmed {
            self.suspect_keys = Some(found);
            return Err(RebuildError::Shrunk { before, found });
        }
        let now = filter.env.clock.now();
        let took = now.since(loaded.start.moment);
        tracing::info!(keys = found, bytes = loaded.bytes, ?took, "the filter was rebuilt");
        lock(&filter.history).last_rebuild = Some((now, took));
        filter.env.counters.event(Event::Rebuilt);
        context.install(loaded);
        Ok(())
    }

    async fn scan(&self, context: &Context, before: u64) -> Result<Loaded, RebuildError> {
        let start = self.start(context).await?;
        let expected = (before > 0).then(|| before.saturating_add(before / 64));
        let (kind, expected) = (self.kind.clone(), expected.or(self.expected_keys));
        let progress = lock(&context.filter.history).progress.insert(Arc::default()).clone();
        let build = off_thread(move || Build::new(&*kind, expected)).await?;
        build.run(&self.scan, start, progress, self.stall_timeout).await
    }

    /// Returns once each key is either old enough for the scan to find, or admitted.
    async fn start(&self, context: &Context) -> Result<ScanStart, RebuildError> {
        let (view, env) = (context.filter.view(), &context.filter.env);
        // Keys created just before a start or a stand-down were never heard of here, so only the
        // scan can find them. It gives a replica the hold-off to catch up.
        if view.trusted().is_none() && !env.hold_off.is_zero() {
            sleep(env.hold_off).await;
        }
        let start = ScanStart::now(env.clock, view.stand_downs);
        let Some(peers) = &context.peers else { return Ok(start) };
        let position = peers.position().await.ok_or(RebuildError::FeedUnreachable)?;
        let admitted = timeout(self.stall_timeout, peers.admit_before(&position)).await;
        admitted.ok().and_then(Result::ok).ok_or(RebuildError::FeedUnreachable)?;
        Ok(ScanStart { position: Some(position), ..start })
    }
}
