/// The work that a layer does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stages {
    pub(crate) count: bool,
    pub(crate) filter: bool,
    pub(crate) cache: bool,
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
