//! Makes a set by scanning the key source.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::{sleep, timeout};

use super::context::Context;
use crate::counters::Event;
use crate::error::RebuildError;
use crate::filter::scan::off_thread;
use crate::filter::snapshot::ScanInfo;
use crate::filter::source::Scan;
use crate::filter::state::{FilterState, Loaded};
use crate::sync::lock;

pub(crate) struct Scanner<'a> {
    context: &'a Context,
    filter: &'a FilterState,
    scan: Scan,
    expected_keys: Option<u64>,
    stall_timeout: Duration,
    /// The count of a scan that was too small to believe.
    suspect_keys: Option<u64>,
}

impl<'a> Scanner<'a> {
    pub(crate) fn new(
        context: &'a Context,
        scan: Scan,
        expected_keys: Option<u64>,
        stall_timeout: Duration,
    ) -> Self {
        Self {
            context,
            filter: &context.filter,
            scan,
            expected_keys,
            stall_timeout,
            suspect_keys: None,
        }
    }

    pub(crate) async fn rebuild(&mut self) -> Result<(), RebuildError> {
        let before = self.filter.view().loaded.as_ref().map(|loaded| loaded.scan_info.keys);
        let loaded = self.scan(before).await;
        lock(&self.filter.rebuilds.history).progress = None;
        let loaded = loaded?;

        let found = loaded.scan_info.keys;
        let confirmed =
            self.suspect_keys.take().is_some_and(|suspect| suspect.abs_diff(found) <= suspect / 10);
        if let Some(before) = before.filter(|&before| found < before.div_ceil(2) && !confirmed) {
            self.suspect_keys = Some(found);
            return Err(RebuildError::Shrunk { before, found });
        }
        let now = self.filter.env.clock.now();
        let took = now.since(loaded.scan_started);
        tracing::info!(keys = found, bytes = loaded.bytes, ?took, "the filter was rebuilt");
        lock(&self.filter.rebuilds.history).last_rebuild = Some((now, took));
        self.filter.env.counters.event(Event::Rebuilt);
        self.context.install(loaded);
        Ok(())
    }

    async fn scan(&self, keys_before: Option<u64>) -> Result<Loaded, RebuildError> {
        let filter = self.filter;
        let stand_downs = self.stand_downs_to_end().await;
        let (started, scan_started) = (self.filter.env.clock.now(), SystemTime::now());
        let position = self.feed_position().await?;

        let expected = keys_before.filter(|&keys| keys > 0);
        let expected = expected.map(|keys| keys.saturating_add(keys / 64)).or(self.expected_keys);
        let progress = lock(&self.filter.rebuilds.history).progress.insert(Arc::default()).clone();
        let build = off_thread(filter.start_build(expected)).await?;
        let scanned = build.run(&self.scan, progress, self.stall_timeout).await?;
        let scan_info = ScanInfo { scan_started, keys: scanned.keys, position };
        let measure = move || Ok(Loaded::new(scanned.set, scan_info, started, Some(stand_downs)));
        Ok(Loaded { sample: scanned.sample, ..off_thread(measure).await? })
    }

    /// Keys created just before a start or a stand-down were never heard of here, so only the scan can
    /// find them. It gives a replica the hold-off to catch up.
    async fn stand_downs_to_end(&self) -> u64 {
        let (view, hold_off) = (self.filter.view(), self.filter.env.hold_off);
        if view.trusted().is_none() && !hold_off.is_zero() {
            sleep(hold_off).await;
        }
        view.stand_downs
    }

    /// Where the feed stands, once the keys announced shortly before that are admitted.
    async fn feed_position(&self) -> Result<Option<String>, RebuildError> {
        let Some(peers) = &self.context.peers else { return Ok(None) };
        let position = peers.position().await.ok_or(RebuildError::FeedUnreachable)?;
        let admitted = peers.admit_before(&position);
        match timeout(self.stall_timeout, admitted).await {
            Ok(Ok(())) => Ok(Some(position)),
            _ => Err(RebuildError::FeedUnreachable),
        }
    }
}
