//! The closed vocabularies that are counted, and that name metric labels.

use std::fmt;
use std::str::FromStr;

use crate::error::ConfigError;
use crate::lookup::Verdict;

macro_rules! vocabulary {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $label:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize))]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$doc])* #[cfg_attr(feature = "serde", serde(rename = $label))] $variant,)*
        }

        impl $name {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name used in reports and metric labels.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $label,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

vocabulary! {
    /// How a call ended. HTTP and gRPC responses carry it as an extension, but an HTTP response
    /// carries `StorageHit` only [on request](crate::http::HttpLookup::label_storage_hits).
    Outcome {
        /// The layer answered "not found" itself, going by the filter or the confirm query.
        Rejected = "rejected",
        /// The layer replayed a remembered "not found", or the confirm query agreed that a key which
        /// was missing lately still is.
        NegativeHit = "negative_hit",
        /// The call waited for another lookup of the same key and shared its "not found".
        Coalesced = "coalesced",
        /// The application's own cache had the record. A handler says so by putting this in its
        /// response's extensions, or by calling [`note_cache_hit`](crate::note_cache_hit).
        CacheHit = "cache_hit",
        /// Storage had the record.
        StorageHit = "storage_hit",
        /// Storage was asked and had nothing, for a read or a write: cache penetration.
        EmptyHit = "empty_hit",
        /// The [miss limit](crate::MissLimitLayer) answered "try again later".
        Refused = "refused",
        /// The service failed, or answered with a server error.
        Error = "error",
        /// The call was dropped before it ended.
        Cancelled = "cancelled",
        /// Not a lookup, or turned away before it became one: writes, 400s, 401s.
        Other = "other",
    }
}

impl Outcome {
    /// Whether the key was answered as missing without asking storage.
    pub fn is_absorbed(self) -> bool {
        matches!(self, Self::Rejected | Self::NegativeHit | Self::Coalesced)
    }

    #[inline]
    pub(crate) fn of_read(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Found | Verdict::Redirected | Verdict::Inconclusive => Self::StorageHit,
            Verdict::Absent => Self::EmptyHit,
            Verdict::Error => Self::Error,
            Verdict::Overloaded | Verdict::Other => Self::Other,
        }
    }

    pub(crate) fn of_dropped_call() -> Self {
        if std::thread::panicking() { Self::Error } else { Self::Cancelled }
    }

    pub(crate) fn is_missing(self) -> bool {
        self == Self::EmptyHit || self.is_absorbed()
    }

    pub(crate) fn is_found(self) -> bool {
        matches!(self, Self::CacheHit | Self::StorageHit)
    }
}

vocabulary! {
    /// Why a guard was unsure, and left a request to the miss limit and the inner service.
    PassReason {
        /// The request holds no key that can be read.
        KeyUnreadable = "key_unreadable",
        /// The key is longer than [`MAX_KEY_BYTES`](crate::MAX_KEY_BYTES).
        KeyTooLong = "key_too_long",
        /// The change feed was not read in time, so this instance may have missed a change.
        FeedBehind = "feed_behind",
        /// The mode is `Off`.
        Off = "off",
        /// No scan has finished yet.
        NotLoaded = "not_loaded",
        /// The filter may lack keys, and is waiting for a rebuild.
        StoodDown = "stood_down",
        /// The filter is past its maximum age.
        TooOld = "too_old",
        /// The confirm query failed, or could not answer for this key.
        ConfirmFailed = "confirm_failed",
        /// The confirm query has not returned a key that is known to exist, or rejections are
        /// paused because it left out a key that the handler found.
        ConfirmUntrusted = "confirm_untrusted",
        /// The confirm query, or an equal request's lookup, took too long or had too many waiting.
        StorageSlow = "storage_slow",
        /// The lookup may not tell this caller that the key is missing. See
        /// [`existence_is_public`](crate::http::HttpLookup::existence_is_public).
        Undisclosed = "undisclosed",
        /// The request may carry an identity that the lookup cannot read, so it shares no answer. See
        /// [`vary_by_extension`](crate::http::HttpLookup::vary_by_extension).
        CallerUnknown = "caller_unknown",
        /// The key was written a moment ago, and storage may not show it yet.
        HeldOff = "held_off",
    }
}

vocabulary! {
    /// Why a "not found" was not remembered.
    NotStored {
        /// The key was created or invalidated while the lookup ran.
        Invalidated = "invalidated",
        /// The answer's lifetime was over when it arrived.
        Expired = "expired",
        /// The answer forbids it: `no-store`, `no-cache`, `private` or `Vary: *`.
        Forbidden = "forbidden",
        /// The answer sets a cookie.
        SetCookie = "set_cookie",
        /// The answer's body or headers are over the cap.
        TooLarge = "too_large",
        /// The answer's body failed, stalled or had trailers.
        Incomplete = "incomplete",
        /// The answer rests on `find`, or on a guard of another key. This keyspace would not be told
        /// when that record is created.
        SecondHand = "second_hand",
    }
}

vocabulary! {
    /// What the [`Alarm`](crate::Alarm) says of the last 3 seconds.
    AlarmState {
        /// There is no flood of misses, and most requests get an answer.
        Quiet = "quiet",
        /// There is a flood of misses, and the guards answer most of them.
        Absorbing = "absorbing",
        /// A flood of misses reaches storage. Requests for unknown keys that the inner service
        /// declines, as with a 401 or 403, count as such misses.
        StorageHit = "storage_hit",
        /// The miss limit is holding requests in its queue, or refusing them.
        Limiting = "limiting",
        /// Most of the requests that pass the guards fail, or are given up before their answer.
        Failing = "failing",
    }
}

vocabulary! {
    /// What a request waited for.
    WaitKind {
        /// The confirm query.
        Confirm = "confirm",
        /// A place in the miss limit.
        Limit = "limit",
        /// A read of the change feed.
        Feed = "feed",
        /// An equal request's answer from the inner service.
        EqualRequest = "equal_request",
    }
}

vocabulary! {
    /// How much a keyspace does. Set it with [`Keyspace::set_mode`](crate::Keyspace::set_mode) or
    /// [`KeyspaceBuilder::mode`](crate::KeyspaceBuilder::mode).
    ///
    /// It parses from `enforce`, `shadow` or `off`, as text and with the feature `serde`. Writes are
    /// announced in every mode, so that it is always safe to switch back.
    ///
    /// ```
    /// # use tower_miss_guard::Mode;
    /// assert_eq!("shadow".parse(), Ok(Mode::Shadow));
    /// ```
    #[derive(Default)]
    #[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(try_from = "String"))]
    Mode {
        /// Reject missing keys, replay stored answers and apply the miss limit.
        #[default]
        Enforce = "enforce",
        /// Count what would have been rejected, replayed or made to wait in the miss limit, and call the
        /// inner service. The layers give no answer of their own. Use it to try a set-up.
        Shadow = "shadow",
        /// Only count.
        Off = "off",
    }
}

/// Ignores case, and spaces around the name.
impl FromStr for Mode {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let named = Self::ALL.iter().find(|mode| mode.as_str().eq_ignore_ascii_case(text.trim()));
        let problem = || format!("expected `enforce`, `shadow` or `off`, not {text:?}");
        named.copied().ok_or_else(|| ConfigError::new("mode", problem()))
    }
}

impl TryFrom<String> for Mode {
    type Error = ConfigError;

    fn try_from(text: String) -> Result<Self, ConfigError> {
        text.parse()
    }
}
