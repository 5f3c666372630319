//! Why missing keys reach storage, and what to do about it, as data and in words.

use std::fmt;

use super::names::Names;
use crate::outcome::{Mode, NotStored, PassReason};

/// The leading reason why lookups of missing keys reach storage. `Display` gives it in a sentence,
/// with its remedy.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize),
    serde(tag = "remedy", rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum Advice {
    /// There were under 50 lookups of missing keys, and the alarm is not raised.
    TooFewMisses,
    /// The guards keep at least nine in ten lookups of missing keys off storage.
    NothingNeeded,
    /// At least half of the lookups repeat a key, and no layer has a negative cache.
    NegativeCache {
        /// The share that a negative cache would absorb.
        absorbs: f64,
    },
    /// Most lookups are for keys not seen lately, and the keyspace has no confirm query or filter.
    Filter {
        /// The share that a negative cache would absorb.
        negative_cache_absorbs: f64,
    },
    /// The keyspace has a filter or a confirm query, and no layer that rejects keys by it.
    MountGuard,
    /// The keyspace's mode lets every key through.
    Enforce {
        /// `Shadow` or `Off`.
        mode: Mode,
    },
    /// The guards were unsure, and passed the requests on.
    Passed {
        /// Why they were unsure.
        reason: PassReason,
    },
    /// The miss limit is refusing requests.
    Limiting {
        /// How many, within the window.
        refused: u64,
    },
    /// Empty hits are few, but many calls fail or are given up before they end.
    RequestsFail {
        /// Their share of all calls within the window.
        share: f64,
    },
    /// Most of the empty hits are writes to records that do not exist.
    WritesMiss,
    /// Most of the empty hits are the ten checks a second that test the confirm query.
    MissesAreChecks,
    /// There is no filter. Without one, the confirm query is asked about new keys only once a quarter
    /// of them are missing.
    FilterBeforeConfirm,
    /// The filter holds the keys, although their records are missing.
    FilterHoldsKeys,
    /// Requests for one key differ, so they cannot share a remembered answer.
    EntriesSplit {
        /// The headers that differ. If there is none, the requests differ in something else.
        headers: Names,
    },
    /// Requests may carry an identity that the lookup cannot read, so they share no answer.
    CallerUnknown {
        /// The types of the extensions that the lookup does not know.
        extensions: Names,
    },
    /// The "not found" answers cannot be stored.
    NotStored {
        /// Why they cannot.
        reason: NotStored,
    },
    /// Writes keep emptying the negative cache.
    Flushed,
    /// Keys repeat, but only after their remembered answers have expired or been evicted.
    EntriesEnd,
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::TooFewMisses => "too few lookups of missing keys to advise",
            Self::NothingNeeded => "the guards keep missing keys off storage",
            Self::NegativeCache { absorbs } => {
                return write!(
                    f,
                    "missing keys repeat, so a negative cache would absorb about {:.0}% of their lookups",
                    absorbs * 100.0
                );
            }
            Self::Filter { negative_cache_absorbs } => {
                return write!(
                    f,
                    "most missing keys do not repeat soon, so a negative cache can absorb only about \
                     {:.0}% of their lookups; to keep them off storage a confirm query or a filter is \
                     needed, or block the top callers in the report",
                    negative_cache_absorbs * 100.0
                );
            }
            Self::MountGuard => {
                "no layer rejects keys by the keyspace's filter or confirm query; mount \
                 `BloomGuardLayer`, or `protect` in place of the other layers"
            }
            Self::Enforce { mode } => {
                return write!(f, "the mode is `{mode}`, which rejects nothing; set `Mode::Enforce`");
            }
            Self::Passed { reason } => passed(reason),
            Self::Limiting { refused } => {
                return write!(
                    f,
                    "storage cannot take all the requests that may miss, and the miss limit refused \
                     {refused} of them lately; block the top callers in the report, or add a confirm query or a filter"
                );
            }
            Self::RequestsFail { share } => {
                return write!(
                    f,
                    "{:.0}% of calls fail or are given up before they end; look at the health of storage",
                    share * 100.0
                );
            }
            Self::WritesMiss => {
                "writes to missing records reach storage; if such a write cannot succeed, name its \
                 method in `must_exist_for`"
            }
            Self::MissesAreChecks => {
                "the empty hits are checks of the confirm query, of which there are at most ten a \
                 second; no change is needed"
            }
            Self::FilterBeforeConfirm => {
                "the confirm query screens new keys only once a quarter of them are missing; add a \
                 filter with `NewKeys::Confirmed` to screen them always"
            }
            Self::FilterHoldsKeys => {
                "the filter holds the missing keys, as it does those of deleted or hidden records; \
                 rebuild it more often, leave out of its source the records that no caller may see, or lower `false_positive_rate`"
            }
            Self::EntriesSplit { headers } if headers.is_empty() => {
                "requests for one key differ in their query, message or peer, so they share no entry; \
                 if \"not found\" depends on none of these, call `same_for_all_callers`"
            }
            Self::EntriesSplit { headers } => {
                return write!(
                    f,
                    "requests for one key differ in {headers}, so they share no entry; pass each header \
                     to `ignore_header`, unless it identifies the caller or \"not found\" depends on it"
                );
            }
            Self::CallerUnknown { extensions } if extensions.is_empty() => {
                passed(PassReason::CallerUnknown)
            }
            Self::CallerUnknown { extensions } => {
                return write!(
                    f,
                    "requests carry {extensions}, which may identify the caller, so they share no entry; \
                     pass each type to `vary_by_extension` if it does, and if not to `ignore_extension`, or \
                     its name to `ignore_extension_named`"
                );
            }
            Self::NotStored { reason } => not_stored(reason),
            Self::Flushed => {
                "writes keep emptying the negative cache; list the POST routes that only read with \
                 `read_only_post`, or use `narrow_writes` or a typed key"
            }
            Self::EntriesEnd => {
                "missing keys repeat, but their entries have ended by then; look for a short `max-age` \
                 on the answers, or raise `negative_max_bytes`"
            }
        })
    }
}

fn passed(reason: PassReason) -> &'static str {
    match reason {
        PassReason::KeyUnreadable => {
            "the lookup cannot read a key from the requests; check the parameter's name, the key's type \
             and that an axum app has the feature `axum`, or have the handler refuse such \
             requests before it asks storage"
        }
        PassReason::KeyTooLong => {
            "the keys are longer than `MAX_KEY_BYTES`; have the handler refuse them before it asks storage"
        }
        PassReason::FeedBehind => {
            "the change feed cannot be read in time; see the feed's error in the report"
        }
        PassReason::Off => "the mode is `off`, which rejects nothing; set `Mode::Enforce`",
        PassReason::NotLoaded => {
            "the filter's first scan has not ended; see the filter's health in the report, and give it a snapshot or a \
             confirm query to cover a start"
        }
        PassReason::StoodDown => {
            "the filter may lack a key that exists, so it is not in use until it is rebuilt; announce \
             every new key, or add a confirm query"
        }
        PassReason::TooOld => {
            "the filter is past its maximum age; the filter's health in the report says why it was not rebuilt"
        }
        PassReason::ConfirmFailed => {
            "the confirm query fails, takes too long or respells keys; see its last error in \
             the report, and the log"
        }
        PassReason::ConfirmUntrusted => {
            "the confirm query left out a key that exists, or has returned none, so nothing is rejected; \
             make it read the primary, and see every row that the handler can"
        }
        PassReason::StorageSlow => {
            "requests time out while they wait for the confirm query or for an equal request; see that \
             storage is healthy and that the query uses an index"
        }
        PassReason::Undisclosed => {
            "the lookup may not tell these callers that a key is missing; call `existence_is_public` or \
             `existence_known_to`, and if it has one, refuse other callers before storage is asked"
        }
        PassReason::CallerUnknown => {
            "the requests have a body, or the lookup marks them as private, so they share no entry; add a \
             confirm query or a filter, or put the caller's identity in the lookup's variant"
        }
        PassReason::HeldOff => {
            "the keys were written a moment ago, so their \"not found\" is not stored; look for writes \
             that fail or answer 202, or shorten `hold_off`"
        }
    }
}

fn not_stored(reason: NotStored) -> &'static str {
    match reason {
        NotStored::Invalidated => {
            "the keys are written or invalidated while they are looked up, so no answer is stored; \
             announce only the keys that change"
        }
        NotStored::Expired => {
            "the \"not found\" answers are stale on arrival; give them a `max-age` above their `Age`, or \
             no lifetime"
        }
        NotStored::Forbidden => {
            "the \"not found\" answers forbid storing; take `no-store`, `no-cache`, `private` or \
             `Vary: *` off them, or add those further out than the guards"
        }
        NotStored::SetCookie => {
            "the \"not found\" answers set a cookie, so they are not stored; put the session layer \
             further out than the guards"
        }
        NotStored::TooLarge => {
            "the \"not found\" answers are too large to store; make them smaller, or raise \
             `max_body_bytes` and `negative_max_bytes`"
        }
        NotStored::Incomplete => {
            "the bodies of the \"not found\" answers stall, fail or have trailers, so they are not \
             stored; send each in one piece"
        }
        NotStored::SecondHand => {
            "the \"not found\" answers rest on `find` or another keyspace's guard, so they are not \
             stored here; follow that keyspace's advice"
        }
    }
}
