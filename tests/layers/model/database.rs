//! A replicated table whose queries and scans move only when they are told to.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;
use tower_miss_guard::{BoxError, KeySink};

use super::KEYS;
use crate::support::table::{self, Down};

/// Rows that no step touches, so that no scan is too small to be believed.
pub const BALLAST: std::ops::Range<u64> = 100..120;

#[derive(Clone, Copy, Debug)]
pub enum ScanEnd {
    Complete,
    FailsHalfway,
}

/// A row, and whether storage itself said that there is none.
pub type Row = Result<u64, SaidBy>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SaidBy {
    Storage,
    Guard,
}

struct Query {
    key: u64,
    read: Option<bool>,
    reply: oneshot::Sender<table::Row>,
}

struct Confirmation {
    keys: Vec<u64>,
    has_read: bool,
    missing: Vec<u64>,
    reply: oneshot::Sender<Result<Vec<u64>, Down>>,
}

#[derive(Default)]
pub struct Tables {
    confirmation: Option<Confirmation>,
    /// Inserts and deletes, oldest first.
    log: Vec<(Instant, u64, bool)>,
    queries: Vec<Query>,
    scan: Option<oneshot::Sender<(ScanEnd, Duration)>>,
}

impl Tables {
    pub fn write(&mut self, key: u64, exists: bool) {
        self.log.push((Instant::now(), key, exists));
    }

    /// The rows that a replica `lag` behind showed at `time`.
    fn rows(&self, time: Instant, lag: Duration) -> BTreeSet<u64> {
        let mut rows: BTreeSet<_> = (0..KEYS / 2).chain(BALLAST).collect();
        for &(_, key, exists) in self.log.iter().take_while(|&&(at, ..)| at + lag <= time) {
            _ = if exists { rows.insert(key) } else { rows.remove(&key) };
        }
        rows
    }

    pub fn open_queries(&mut self) -> usize {
        self.queries.retain(|query| !query.reply.is_closed());
        self.queries.len()
    }

    pub fn move_query(&mut self, index: usize, lag: Duration) {
        let Query { key, read, .. } = self.queries[index];
        match read {
            None => self.queries[index].read = Some(self.rows(Instant::now(), lag).contains(&key)),
            Some(exists) => _ = self.queries.remove(index).reply.send(Ok(exists.then_some(key))),
        }
    }

    pub fn fail_query(&mut self, index: usize) {
        _ = self.queries.remove(index).reply.send(Err(Down));
    }

    /// The confirm query reads its rows, or if it has, replies.
    pub fn move_confirmation(&mut self) {
        let Some(mut query) = self.confirmation.take() else { return };
        if query.has_read {
            _ = query.reply.send(Ok(query.keys));
        } else {
            let rows = self.rows(Instant::now(), Duration::ZERO);
            (query.keys, query.missing) = query.keys.iter().partition(|key| rows.contains(key));
            self.confirmation = Some(Confirmation { has_read: true, ..query });
        }
    }

    /// A key that a confirm query has read as missing, if it has yet to reply.
    pub fn about_to_be_denied(&self) -> Option<u64> {
        let query = self.confirmation.as_ref().filter(|query| !query.reply.is_closed());
        query?.missing.iter().copied().find(|&key| key < KEYS)
    }

    pub fn fail_confirmation(&mut self) {
        _ = self.confirmation.take().map(|query| query.reply.send(Err(Down)));
    }

    pub fn end_scan(&mut self, end: ScanEnd, lag: Duration) {
        _ = self.scan.take().map(|scan| scan.send((end, lag)));
    }
}

#[derive(Clone, Default)]
pub struct Database(Arc<Mutex<Tables>>);

impl Database {
    pub fn tables(&self) -> MutexGuard<'_, Tables> {
        self.0.lock().unwrap()
    }

    pub async fn query(self, key: u64) -> Result<Row, Down> {
        let (reply, answer) = oneshot::channel();
        self.tables().queries.push(Query { key, read: None, reply });
        Ok(answer.await.unwrap()?.ok_or(SaidBy::Storage))
    }

    pub async fn existing(self, keys: Vec<u64>) -> Result<Vec<u64>, Down> {
        let (reply, answer) = oneshot::channel();
        self.tables().confirmation =
            Some(Confirmation { keys, has_read: false, missing: Vec::new(), reply });
        answer.await.unwrap()
    }

    /// Sees nothing that was written after it began.
    pub async fn scan(self, mut sink: KeySink<u64>) -> Result<(), BoxError> {
        let (began, (ender, ended)) = (Instant::now(), oneshot::channel());
        self.tables().scan = Some(ender);
        let (end, lag) = ended.await?;
        let rows = self.tables().rows(began, lag);
        for key in rows.iter().rev() {
            if matches!(end, ScanEnd::FailsHalfway) && *key < KEYS {
                return Err(Down.into());
            }
            sink.push(key).await;
        }
        Ok(())
    }
}
