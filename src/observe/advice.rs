//! The advice in the report, as data and in words.

use std::fmt;

use super::names::Names;
use crate::outcome::{Mode, NotStored, PassReason};

/// What the counts of the [recent seconds](crate::report::Report::recent_seconds) show. `Display` gives
/// it in one sentence, which has a remedy only if the counts show a cause.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize),
    serde(tag = "remedy", rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum Advice {
    /// There were under 50 misses, apart from checks.
    TooFewMisses,
    /// The guards answer at least nine in ten misses themselves, apart from checks.
    NothingNeeded,
    /// Misses reach storage or requests are declined, and the counts do not show why.
    Unexplained {
        /// The misses that reached storage.
        empty_hits: u64,
        /// The requests for unknown keys that the inner service declined, as with a 400, 401 or 403.
        declined: u64,
    },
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
    /// The miss limit is holding requests in its queue, or refusing them.
    Limiting {
        /// How many it refused.
        refused: u64,
    },
    /// The miss limit is holding requests, and one address sends nearly all of them, both those that
    /// miss and those that find their record.
    CallerLooksLikeProxy,
    /// Many requests fail, or are given up before their answer.
    RequestsFail {
        /// Their share of the requests that passed the guards.
        share: f64,
    },
    /// Most of the misses that reach storage are writes to records that do not exist.
    WritesMiss,
    /// In a flood, the confirm query is called once for each missing key.
    OneKeyPerCall,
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
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::TooFewMisses => f.write_str("too few misses were seen to advise on"),
            Self::NothingNeeded => f.write_str("the guards answer nearly all misses, apart from checks"),
            Self::Unexplained { empty_hits, declined } if declined > empty_hits => write!(
                f,
                "the handler declined {declined} requests for unknown keys, as with a 400, 401 or 403"
            ),
            Self::Unexplained { empty_hits, .. } => {
                write!(f, "{empty_hits} misses reached storage, and the counts do not show why")
            }
            Self::NegativeCache { absorbs } => write!(
                f,
                "missing keys repeat, so a negative cache would absorb about {:.0}% of their lookups",
                absorbs * 100.0
            ),
            Self::Filter { negative_cache_absorbs } => write!(
                f,
                "many missing keys do not repeat soon, so a negative cache can absorb only about \
                 {:.0}% of their lookups; to keep them off storage a confirm query or a filter is needed",
                negative_cache_absorbs * 100.0
            ),
            Self::MountGuard => f.write_str(
                "no layer rejects keys by the keyspace's filter or confirm query; mount \
                 `BloomGuardLayer`, or `protect` in place of the other layers",
            ),
            Self::Enforce { mode } => write!(
                f,
                "the mode is `{mode}`, in which the guards answer nothing; set `Mode::Enforce`"
            ),
            Self::Passed { reason } => f.write_str(passed(reason)),
            Self::Limiting { refused: 0 } => f.write_str(
                "the miss limit makes callers who mostly miss wait their turn, and has refused none",
            ),
            Self::Limiting { refused } => write!(
                f,
                "the miss limit makes callers who mostly miss wait their turn, and has refused \
                 {refused} of their requests"
            ),
            Self::CallerLooksLikeProxy => f.write_str(
                "one address sends nearly all requests, both hits and misses, so it looks like a \
                 proxy; if it is one, call `behind_proxies` or `caller_from_header`, so that the \
                 miss limit can tell callers apart",
            ),
            Self::RequestsFail { share } => write!(
                f,
                "{:.0}% of the requests that pass the guards fail, or are given up before their answer",
                share * 100.0
            ),
            Self::WritesMiss => f.write_str(
                "writes to missing records reach storage; if such a write cannot succeed, name its \
                 method in `must_exist_for`",
            ),
            Self::OneKeyPerCall => f.write_str(
                "the confirm query is called once for each missing key, which saves storage nothing; \
                 if the store has no batch lookup, use the drop-in (`by_url`) in its place, and if it \
                 has, a lower `confirms_per_second` gathers more keys in each call",
            ),
            Self::FilterHoldsKeys => f.write_str(
                "the filter holds the missing keys, as it does those of deleted or hidden records; \
                 rebuild it more often, leave out of its source the records that no caller may see, \
                 or lower `false_positive_rate`",
            ),
            Self::EntriesSplit { headers } if headers.is_empty() => f.write_str(
                "requests for one key differ in their query, message or peer, so they share no entry; \
                 if \"not found\" depends on none of these, call `same_for_all_callers`",
            ),
            Self::EntriesSplit { headers } => write!(
                f,
                "requests for one key differ in {headers}, so they share no entry; pass each header \
                 to `ignore_header`, unless it identifies the caller or \"not found\" depends on it"
            ),
            Self::CallerUnknown { extensions } if extensions.is_empty() => {
                f.write_str(passed(PassReason::CallerUnknown))
            }
            Self::CallerUnknown { extensions } => write!(
                f,
                "requests carry {extensions}, which may identify the caller, so they share no entry; \
                 pass each type to `vary_by_extension` if it does, and if not to `ignore_extension`, \
                 or its name to `ignore_extension_named`"
            ),
            Self::NotStored { reason } => f.write_str(not_stored(reason)),
            Self::Flushed => f.write_str(
                "writes keep emptying the negative cache; list the POST routes that only read with \
                 `read_only_post`, or use `narrow_writes` or a typed key",
            ),
        }
    }
}

fn passed(reason: PassReason) -> &'static str {
    match reason {
        PassReason::KeyUnreadable => {
            "no key can be read from many requests, so they go round the filter and the confirm \
             query; if they are valid, check the parameter's name, the key's type and that an axum \
             app has the feature `axum`"
        }
        PassReason::KeyTooLong => {
            "the keys are longer than `MAX_KEY_BYTES`; have the handler refuse them before it asks storage"
        }
        PassReason::FeedBehind => {
            "the change feed cannot be read in time; see the feed's error in the report"
        }
        PassReason::Off => {
            "the mode is `off`, in which the guards answer nothing; set `Mode::Enforce`"
        }
        PassReason::NotLoaded => {
            "the filter's first scan has not ended; the filter's health in the report says why, \
             and a snapshot or a confirm query covers a start"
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
            "the confirm query left out a key that the handler found, or has yet to return any key, \
             so rejections are paused; either may be wrong: the query may not see every row, or the \
             handler may change the key, or read a deleted row from a cache or a replica"
        }
        PassReason::StorageSlow => {
            "requests time out while they wait for the confirm query or for an equal request, and \
             go on to the handler"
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
