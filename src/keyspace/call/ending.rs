//! How a call ended, as the parts of a keyspace need to know it.

use crate::limit;
use crate::lookup::Verdict;
use crate::outcome::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// A read's answer showed the record, fresh from storage.
    Record,
    /// A read's answer showed the record, from a cache that may still hold it after it was deleted.
    CachedRecord,
    /// A redirect, which does not prove that the record exists.
    Redirect,
    /// A success that says nothing of the record: that of a write, or a list that may be empty.
    Success,
    /// The inner service asked storage, and the record was missing.
    Missing,
    /// This layer, or one beneath it, said "not found" without asking storage.
    Absorbed,
    /// The inner service turned the request down, as with a 400, 401 or 403.
    Declined,
    /// An error, a 429, or a refusal.
    Failed,
    HungUp,
}

impl Ending {
    /// There is no verdict if the inner service gave no answer.
    #[inline]
    pub(super) fn of(outcome: Outcome, verdict: Option<Verdict>) -> Self {
        match (outcome, verdict) {
            (Outcome::StorageHit, Some(Verdict::Found)) => Self::Record,
            (Outcome::CacheHit, Some(Verdict::Found)) => Self::CachedRecord,
            (Outcome::EmptyHit, _) => Self::Missing,
            (Outcome::Rejected | Outcome::NegativeHit | Outcome::Coalesced, _) => Self::Absorbed,
            (Outcome::StorageHit | Outcome::CacheHit, Some(Verdict::Redirected)) => Self::Redirect,
            (Outcome::Refused | Outcome::Error, _) | (_, Some(Verdict::Overloaded)) => Self::Failed,
            (_, Some(Verdict::Other)) => Self::Declined,
            (_, Some(_)) => Self::Success,
            (_, None) => Self::HungUp,
        }
    }

    #[inline]
    pub(super) fn is_hit(self) -> bool {
        matches!(self, Self::Record | Self::CachedRecord | Self::Redirect | Self::Success)
    }

    #[inline]
    pub(super) fn is_missing(self) -> bool {
        matches!(self, Self::Missing | Self::Absorbed)
    }

    /// Many services say "missing" in another way, as a bucket does with 403 and a bad token with 401.
    /// So the limit counts a declined request as a miss, and a failure too if the key looked missing.
    #[inline]
    pub(super) fn for_limit(self, verdict: Option<Verdict>, looked_missing: bool) -> limit::Ending {
        let is_empty_list: bool = looked_missing && verdict == Some(Verdict::Inconclusive);
        match self {
            Self::Missing | Self::Absorbed | Self::Declined => limit::Ending::Missed,
            Self::Success if is_empty_list => limit::Ending::Missed,
            Self::Record | Self::CachedRecord | Self::Redirect | Self::Success => {
                limit::Ending::Found
            }
            Self::Failed if looked_missing => limit::Ending::Missed,
            Self::Failed => limit::Ending::Failed,
            Self::HungUp => limit::Ending::HungUp,
        }
    }
}
