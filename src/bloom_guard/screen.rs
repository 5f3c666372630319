//! The filter's say on one read, and what the answer then shows of the filter.

use std::mem;
use std::sync::Arc;

use crate::guard::mount::Mount;
use crate::keyspace::core::{Core, Subject};
use crate::lookup::Lookup;
use crate::outcome::{Mode, Outcome, PassReason};
use crate::stats::{Counter, Event};

/// The one sampled check that may be in flight.
struct CheckPermit(Arc<Core>);

impl Drop for CheckPermit {
    fn drop(&mut self) {
        self.0.filter.iter().for_each(|filter| filter.checks.end());
    }
}

/// A key that the filter lacks, on its way to the inner service all the same.
pub(crate) struct Lacked {
    key: Box<[u8]>,
    _permit: Option<CheckPermit>,
}

#[derive(Default)]
pub(crate) enum Judged {
    #[default]
    Unsure,
    MayExist,
    Lacked(Lacked),
}

impl Judged {
    /// Returns the rejection, or notes why there is none.
    #[inline]
    pub(crate) fn screen<L, Req, Res, Err>(
        &mut self,
        mount: &Mount<L>,
        state: &L::State,
        subject: Subject<'_>,
        request: &mut Req,
    ) -> Option<Result<L::Response, Err>>
    where
        L: Lookup<Req, Res, Err>,
    {
        let Mount { core, lookup, .. } = mount;
        let filter = core.filter.as_ref()?;
        let unsure = |reason| {
            core.stats.add(Counter::FilterPassed(reason));
            None
        };
        let mode = filter.mode();
        if mode == Mode::Off {
            return unsure(PassReason::Off);
        }
        match core.lacks(filter, subject) {
            Ok(true) => {}
            Ok(false) => {
                *self = Self::MayExist;
                return None;
            }
            Err(reason) => return unsure(reason),
        }
        let Some(rejection) = lookup.reject(state, request) else {
            return unsure(PassReason::Undisclosed);
        };
        let nth = core.stats.event(Event::FilterLacked);
        let permit = if mode == Mode::Shadow {
            core.stats.event(Event::Shadowed);
            None
        } else if filter.checks.begin(nth, subject.now) {
            core.stats.event(Event::Checked);
            Some(CheckPermit(core.clone()))
        } else {
            return Some(rejection);
        };
        *self = Self::Lacked(Lacked { key: subject.key.into(), _permit: permit });
        None
    }

    #[inline]
    pub(crate) fn observe(&mut self, core: &Core, outcome: Outcome) {
        match (mem::take(self), &core.filter) {
            (Self::MayExist, _) if outcome.is_missing() => {
                _ = core.stats.event(Event::FalsePositive)
            }
            (Self::Lacked(lacked), Some(filter)) if outcome.is_found() => {
                core.found_despite(filter, &lacked.key)
            }
            _ => {}
        }
    }
}
