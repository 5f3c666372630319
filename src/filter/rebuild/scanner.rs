//! Makes a set by scanning the key source.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::context::Context;
use crate::clock::Moment;
use crate::counters::Event;
use crate::error::RebuildError;
use crate::filter::scan::{Build, off_thread};
use crate::filter::set::SetKind;
use crate::filter::source::Scan;
use crate::filter::state::{Environment, FilterState, Loaded, ScanStart, View, has_shrunk};
use crate::sync::lock;

pub(crate) struct Scanner {
    scan: Scan,
    kind: Arc<dyn SetKind>,
    expected_keys: Option<u64>,
    stall_timeout: Duration,
    /// The keys of the last scan that ended, if they were so few that a second scan must agree.
    shrunk_to: Option<u64>,
    /// The keys that the latest scan has pushed.
    progress: Arc<AtomicU64>,
}

impl Scanner {
    pub(crate) fn new(
        scan: Scan,
        kind: Arc<dyn SetKind>,
        expected_keys: Option<u64>,
        stall_timeout: Duration,
    ) -> Self {
        Self { scan, kind, expected_keys, stall_timeout, shrunk_to: None, progress: Arc::default() }
    }

    pub(super) fn last_scan_got_keys(&self) -> bool {
        self.progress.load(Relaxed) > 0
    }

    pub(super) async fn rebuild(&mut self, context: &Context) -> Result<(), RebuildError> {
        let filter: &FilterState = &context.filter;
        let before: u64 = filter.view().loaded.as_ref().map_or(0, |loaded| loaded.keys);
        self.progress = Arc::default();
        let scanned: Result<Loaded, RebuildError> = self.scan(context, before).await;
        lock(&filter.history).progress = None;
        let loaded: Loaded = scanned?;
        self.check_size(filter.min_keys, before, loaded.keys)?;

        let now: Moment = context.now();
        let took: Duration = now.since(loaded.start.moment);
        tracing::info!(keys = loaded.keys, bytes = loaded.bytes, ?took, "the filter was rebuilt");
        lock(&filter.history).last_rebuild = Some((now, took));
        filter.env.counters.event(Event::Rebuilt);
        context.install(loaded);
        Ok(())
    }

    /// A scan of a half-restored table ends with no error, and would hide the other half.
    fn check_size(&mut self, min_keys: u64, before: u64, found: u64) -> Result<(), RebuildError> {
        let last: Option<u64> = self.shrunk_to.take();
        if found < min_keys {
            return Err(RebuildError::TooFewKeys { min_keys, found });
        }
        let agrees_with_last: bool = last.is_some_and(|last| last.abs_diff(found) <= last / 10);
        if has_shrunk(before, found) && !agrees_with_last {
            self.shrunk_to = Some(found);
            return Err(RebuildError::Shrunk { before, found });
        }
        Ok(())
    }

    async fn scan(&self, context: &Context, before: u64) -> Result<Loaded, RebuildError> {
        let start: ScanStart = self.start(context).await?;
        let expected: Option<u64> = match before {
            0 => self.expected_keys,
            // With some room for growth.
            _ => Some(before.saturating_add(before / 64)),
        };
        lock(&context.filter.history).progress = Some(self.progress.clone());
        let kind: Arc<dyn SetKind> = self.kind.clone();
        let build: Build = off_thread(move || Build::new(&*kind, expected)).await?;
        build.run(&self.scan, start, self.progress.clone(), self.stall_timeout).await
    }

    /// Returns once each key is either old enough for the scan to find, or admitted.
    async fn start(&self, context: &Context) -> Result<ScanStart, RebuildError> {
        let view: Arc<View> = context.filter.view();
        let env: &Environment = &context.filter.env;
        // This instance never heard of keys created just before it started or stood down, so only
        // the scan can find them. The wait lets a replica catch up first.
        if view.trusted().is_none() && !env.hold_off.is_zero() {
            sleep(env.hold_off).await;
        }
        let start: ScanStart = ScanStart::now(env.clock, view.stand_downs);
        let Some(peers) = &context.peers else { return Ok(start) };
        let position: String = peers.position().await.ok_or(RebuildError::FeedUnreachable)?;
        match timeout(self.stall_timeout, peers.admit_before(&position)).await {
            Ok(Ok(())) => Ok(ScanStart { position: Some(position), ..start }),
            _ => Err(RebuildError::FeedUnreachable),
        }
    }
}
