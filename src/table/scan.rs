//! The scan: short pages in key order, so that it holds no long lock or snapshot.
//!
//! A page comes as one value, since a driver spends far more on each row than on each byte. A key
//! that is written behind the scan is left out of the filter, and the confirm query finds it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

use super::dialect::Inspection;
use super::driver::Row;
use super::error::TableError;
use super::inspector::Inspector;
use super::key::TableKey;
use super::session::Session;
use super::target::Target;
use super::trial::{Tried, try_table};
use super::value::Value;
use crate::KeySink;

/// What a page aims at. A migration, or another table's scan, waits for the page that is being read.
const PAGE_TIME: Duration = Duration::from_millis(50);
const PAGE_BYTES: usize = 256 * 1024;
const MIN_ROWS: usize = 1000;
/// If each page sorts the whole table, a small one is no quicker.
const MIN_ROWS_WHEN_SORTED: usize = 100_000;

pub(super) struct Scan {
    inspector: Arc<Inspector>,
    /// False in the lazy form, until the table has passed [`try_table`].
    was_tried: AtomicBool,
}

/// Where a page begins, and how many rows it may have.
struct Cursor {
    after: Option<Vec<Value>>,
    rows: usize,
}

struct Page {
    row: Row,
    keys: usize,
    next: Option<Cursor>,
}

impl Scan {
    pub(super) fn new(inspector: Arc<Inspector>, was_tried: bool) -> Self {
        Self { inspector, was_tried: was_tried.into() }
    }

    pub(super) async fn run<K: TableKey>(
        self: Arc<Self>,
        sink: KeySink<K>,
    ) -> Result<(), TableError> {
        let scanned: Result<(), TableError> = self.read_into(sink).await;
        self.session().release().await;
        scanned
    }

    fn session(&self) -> &Session {
        &self.inspector.connections.scans
    }

    async fn inspect(&self) -> Result<Arc<Inspection>, TableError> {
        if self.was_tried.load(Relaxed) {
            return self.inspector.inspect(self.session()).await;
        }
        let tried: Tried = try_table(&self.inspector, self.session()).await?;
        self.was_tried.store(true, Relaxed);
        Ok(tried.inspection)
    }

    async fn read_into<K: TableKey>(&self, mut sink: KeySink<K>) -> Result<(), TableError> {
        let inspection: Arc<Inspection> = self.inspect().await?;
        let first: Cursor = Cursor { after: None, rows: min_rows(&inspection) };
        let mut page: Page = self.read(&inspection, &first).await?;
        while let Some(cursor) = &page.next {
            // The server reads the next page while this one goes into the filter.
            let (next, ()) =
                tokio::try_join!(biased; self.read(&inspection, cursor), page.push_to(&mut sink))?;
            page = next;
        }
        page.push_to(&mut sink).await
    }

    async fn read(&self, inspection: &Inspection, cursor: &Cursor) -> Result<Page, TableError> {
        let target: &Target = &self.inspector.target;
        let began: Instant = Instant::now();
        let sql: String =
            inspection.statements.page_sql(target, cursor.after.as_deref(), cursor.rows);
        let row: Row = self.session().last_row(sql).await?;
        let cells: &str = row.get("cells").unwrap_or_default();
        let width: usize = target.columns.len();
        // MariaDB cuts a value short at `max_allowed_packet`. The next page has the rest.
        let whole_cells: usize = cells.bytes().filter(|&byte| byte == b',').count();
        let keys: usize = whole_cells / width;
        if keys < cursor.rows && keys == row.parse::<usize>("n")? {
            return Ok(Page { row, keys, next: None });
        }
        let last_cells = cells.rsplit(',').skip(1 + whole_cells % width).take(width);
        let mut last: Vec<Value> = last_cells.map(parse).collect::<Result<_, _>>()?;
        last.reverse();
        if keys == 0 || cursor.after.as_ref() == Some(&last) {
            return Err(TableError::unexpected_answer());
        }
        let growth_by_time: f64 = PAGE_TIME.div_duration_f64(began.elapsed());
        let growth_by_bytes: f64 = PAGE_BYTES as f64 / cells.len() as f64;
        let growth: f64 = growth_by_time.min(growth_by_bytes).min(2.0);
        let rows: usize = ((cursor.rows as f64 * growth) as usize).max(min_rows(inspection));
        Ok(Page { row, keys, next: Some(Cursor { after: Some(last), rows }) })
    }
}

fn min_rows(inspection: &Inspection) -> usize {
    if inspection.plans.is_ordered { MIN_ROWS } else { MIN_ROWS_WHEN_SORTED }
}

impl Page {
    async fn push_to<K: TableKey>(&self, sink: &mut KeySink<K>) -> Result<(), TableError> {
        let mut cells = self.row.get("cells").unwrap_or_default().split(',');
        let mut values: Vec<Value> = Vec::new();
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
