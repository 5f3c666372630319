//! What a keyspace has given the `metrics` recorder.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use metrics::Gauge;

use crate::counters::Totals;
use crate::sync::lock;

/// The name and copy number of each keyspace that exports. A recorder has one value for each set of
/// labels in the whole process, so the numbers must be handed out for the whole process too.
static COPIES: Mutex<BTreeSet<(Arc<str>, u32)>> = Mutex::new(BTreeSet::new());

#[derive(Default)]
pub(crate) struct Exported {
    /// The counters have been raised to these.
    pub(crate) totals: Totals,
    pub(crate) gauges: Vec<Gauge>,
    copy: Option<(Arc<str>, u32)>,
}

impl Exported {
    /// The lowest number from 1 that no other live keyspace of this name has. Numbers are used again,
    /// so making and dropping keyspaces adds no series.
    pub(crate) fn copy_number(&mut self, name: &Arc<str>) -> u32 {
        if let Some((_, number)) = self.copy {
            return number;
        }
        let mut number: u32 = 1;
        while !lock(&COPIES).insert((name.clone(), number)) {
            number += 1;
        }
        self.copy = Some((name.clone(), number));
        number
    }
}

impl Drop for Exported {
    fn drop(&mut self) {
        // A series cannot be removed, and its last value would keep an alert firing for ever.
        for gauge in &self.gauges {
            gauge.set(f64::NAN);
        }
        if let Some(copy) = &self.copy {
            lock(&COPIES).remove(copy);
        }
    }
}
