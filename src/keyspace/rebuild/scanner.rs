//! Makes a set by scanning the key source.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::{sleep, timeout};

use super::{JOIN_PATIENCE, install};
use crate::error::RebuildError;
use crate::filter::increasing::complete_up_to;
use crate::filter::scan::off_thread;
use crate::filter::snapshot::Provenance;
use crate::filter::source::Scan;
use crate::filter::{FilterState, Loaded};
use crate::keyspace::core::Core;
use crate::stats::Event;
use crate::sync::lock;

pub(crate) struct Scanner<'a> {
    core: &'a Core,
    filter: &'a FilterState,
    scan: Scan,
    expected_keys: Option<u64>,
    stall_timeout: Duration,
    /// The count of a scan that was too small to believe.
    suspect_keys: Option<u64>,
}

impl<'a> Scanner<'a> {
    pub(crate) fn new(
        core: &'a Core,
        filter: &'a FilterState,
        scan: Scan,
        expected_keys: Option<u64>,
        stall_timeout: Duration,
    ) -> Self {
        Self { core, filter, scan, expected_keys, stall_timeout, suspect_keys: None }
    }

    pub(crate) async fn rebuild(&mut self) -> Result<(), RebuildError> {
        let core = self.core;
        let before = self.filter.view().loaded.as_ref().map(|loaded| loaded.provenance.keys);
        let loaded = self.scan(before).await;
        lock(&core.rebuilds.history).progress = None;
        let loaded = loaded?;

        let found = loaded.provenance.keys;
        let confirmed =
            self.suspect_keys.take().is_some_and(|suspect| suspect.abs_diff(found) <= suspect / 10);
        if let Some(before) = before.filter(|&before| found < before.div_ceil(2) && !confirmed) {
            self.suspect_keys = Some(found);
            return Err(RebuildError::Shrunk { before, found });
        }
        let now = core.clock.now();
        let took = now.since(loaded.scan_started);
        tracing::info!(keys = found, bytes = loaded.bytes, ?took, "the filter was rebuilt");
        lock(&core.rebuilds.history).last_rebuild = Some((now, took));
        core.stats.event(Event::Rebuilt);
        install(core, self.filter, loaded);
        Ok(())
    }

    async fn scan(&self, keys_before: Option<u64>) -> Result<Loaded, RebuildError> {
        let (core, filter) = (self.core, self.filter);
        let doubts = self.doubts_to_answer().await;
        let (started, scan_started) = (core.clock.now(), SystemTime::now());
        let position = self.feed_position().await?;
        let highest_before = self.highest_id().await?;

        let expected = keys_before.filter(|&keys| keys > 0);
        let expected = expected.map(|keys| keys.saturating_add(keys / 64)).or(self.expected_keys);
        let progress = lock(&core.rebuilds.history).progress.insert(Arc::default()).clone();
        let build = off_thread(filter.start_build(expected)).await?;
        let scanned = build.run(&self.scan, progress, self.stall_timeout).await?;
        // Rows made during the scan may be behind its cursor, and a replica may lack older ones.
        let highest =
            filter.sequence().map(|_| complete_up_to(highest_before.min(scanned.highest)));
        let provenance = Provenance { scan_started, keys: scanned.keys, highest, position };
        off_thread(move || Ok(Loaded::new(scanned.set, provenance, started, Some(doubts)))).await
    }

    /// Keys created just before a start or a doubt were never heard of here, so only the scan can
    /// find them. It gives a replica the hold-off to catch up.
    async fn doubts_to_answer(&self) -> u64 {
        let (view, hold_off) = (self.filter.view(), self.core.absences.settings.hold_off);
        if view.trusted().is_none() && !hold_off.is_zero() {
            sleep(hold_off).await;
        }
        view.doubts
    }

    /// Where the feed stands, once the keys announced shortly before that are admitted.
    async fn feed_position(&self) -> Result<Option<String>, RebuildError> {
        let Some(peers) = &self.core.peers else { return Ok(None) };
        let position = peers.joined(JOIN_PATIENCE).await.ok_or(RebuildError::FeedUnreachable)?;
        let admitted = peers.admit_before(self.core, self.filter, &position);
        match timeout(self.stall_timeout, admitted).await {
            Ok(Ok(())) => Ok(Some(position)),
            _ => Err(RebuildError::FeedUnreachable),
        }
    }

    async fn highest_id(&self) -> Result<Option<i128>, RebuildError> {
        let Some(sequence) = self.filter.sequence() else { return Ok(None) };
        let polled = timeout(self.stall_timeout, sequence.poll(self.core.clock)).await;
        polled
            .map_err(|_| RebuildError::Stalled)?
            .map_err(|error| RebuildError::Source(error.into()))
    }
}
