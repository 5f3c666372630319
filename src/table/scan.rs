//! The scan: short pages in key order, so that it holds no long lock or snapshot.
//!
//! A page comes as one value, since a driver spends far more on each row than on each byte. A key
//! that is written behind the scan is left out of the filter, and the confirm query finds it.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use sqlx::Pool;
use tokio::time::Instant;

use super::dialect::{Dialect, Driver};
use super::session::{Row, Session};
use super::target::Target;
use super::value::Value;
use super::{TableError, TableKey};
use crate::KeySink;

/// What a page aims at. A migration waits for the page that is being read.
const PAGE_TIME: Duration = Duration::from_millis(50);
const PAGE_BYTES: usize = 256 * 1024;
const MIN_ROWS: usize = 1000;
/// With no index each page reads the whole table, so a small one is no quicker.
const MIN_ROWS_WITH_NO_INDEX: usize = 100_000;

pub(super) struct Scan<DB> {
    session: Session,
    target: Arc<Target>,
    min_rows: usize,
    database: PhantomData<fn() -> DB>,
}

/// Where a page begins, and how many rows it may have.
#[derive(Clone)]
struct Cursor {
    after: Option<Vec<Value>>,
    rows: usize,
}

struct Page {
    row: Row,
    keys: usize,
    next: Option<Cursor>,
}

impl<DB: Driver> Scan<DB> {
    pub(super) fn new(pool: &Pool<DB>, target: Arc<Target>, is_indexed: bool) -> Self {
        Self {
            session: Session::start(pool, pool.options().get_idle_timeout()),
            target,
            min_rows: if is_indexed { MIN_ROWS } else { MIN_ROWS_WITH_NO_INDEX },
            database: PhantomData,
        }
    }

    pub(super) async fn run<K: TableKey>(
        self: Arc<Self>,
        sink: KeySink<K>,
    ) -> Result<(), TableError> {
        let scanned = self.read_into(sink).await;
        self.session.disconnect().await;
        scanned
    }

    async fn read_into<K: TableKey>(&self, mut sink: KeySink<K>) -> Result<(), TableError> {
        let dialect = DB::Dialect::inspect(&self.session, &self.target).await?;
        let mut page = self.read(&dialect, &Cursor { after: None, rows: self.min_rows }).await?;
        while let Some(next) = &page.next {
            // The server reads the next page while this one goes into the filter.
            (page, ()) =
                tokio::try_join!(biased; self.read(&dialect, next), page.push_to(&mut sink))?;
        }
        page.push_to(&mut sink).await
    }

    async fn read(&self, dialect: &DB::Dialect, cursor: &Cursor) -> Result<Page, TableError> {
        let began = Instant::now();
        let sql = dialect.page_sql(&self.target, cursor.after.as_deref(), cursor.rows);
        let row = self.session.last_row(sql).await?;
        let (cells, width) = (row.get("cells").unwrap_or_default(), self.target.columns.len());
        // MariaDB cuts a value short at `max_allowed_packet`. The next page has the rest.
        let whole_cells = cells.bytes().filter(|&byte| byte == b',').count();
        let keys = whole_cells / width;
        if keys < cursor.rows && keys == row.parse::<usize>("n")? {
            return Ok(Page { row, keys, next: None });
        }
        let last_cells = cells.rsplit(',').skip(1 + whole_cells % width).take(width);
        let mut last: Vec<_> = last_cells.map(parse).collect::<Result<_, _>>()?;
        last.reverse();
        if keys == 0 || cursor.after.as_ref() == Some(&last) {
            return Err(TableError::unexpected_answer());
        }
        let by_time = PAGE_TIME.div_duration_f64(began.elapsed());
        let by_bytes = PAGE_BYTES as f64 / cells.len() as f64;
        let rows = (cursor.rows as f64 * by_time.min(by_bytes).min(2.0)) as usize;
        let next = Some(Cursor { after: Some(last), rows: rows.max(self.min_rows) });
        Ok(Page { row, keys, next })
    }
}

impl Page {
    async fn push_to<K: TableKey>(&self, sink: &mut KeySink<K>) -> Result<(), TableError> {
        let mut cells = self.row.get("cells").unwrap_or_default().split(',');
        let mut values = Vec::new();
        for _ in 0..self.keys {
            for _ in K::KINDS {
                values.push(parse(cells.next().unwrap_or_default())?);
            }
            if let Some(key) = K::from_values(values.drain(..)) {
                sink.push(&key).await;
            }
        }
        Ok(())
    }
}

#[inline]
fn parse(cell: &str) -> Result<Value, TableError> {
    Value::parse(cell).ok_or_else(TableError::unexpected_answer)
}
