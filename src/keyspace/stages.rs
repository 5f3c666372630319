//! The four *stages*. Each public layer runs one of them, and `protect` runs them all.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stages {
    /// `HitRateLayer`: counts how calls end.
    pub(crate) count: bool,
    /// `BloomGuardLayer`: rejects by the filter, or by the confirm query.
    pub(crate) filter: bool,
    /// `NegativeCacheLayer`: replays answers, or asks the confirm query about keys that were missing.
    pub(crate) cache: bool,
    /// `MissLimitLayer`: takes unknown keys through the miss limit.
    pub(crate) limit: bool,
}

impl Stages {
    pub(crate) const NONE: Self = Self { count: false, filter: false, cache: false, limit: false };
    pub(crate) const ALL: Self = Self { count: true, filter: true, cache: true, limit: true };

    /// Whether the layer may answer "not found" without the inner service.
    #[inline]
    pub(crate) fn guards(self) -> bool {
        self.filter || self.cache
    }

    /// Whether the layer does more than count.
    #[inline]
    pub(crate) fn protects(self) -> bool {
        self.guards() || self.limit
    }
}
