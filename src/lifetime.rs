//! How long a "not found" is remembered.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lifetime {
    Fixed(Duration),
    /// A tenth of the time that the key has been missing, as RFC 9111 section 4.2.2 suggests. So a
    /// record that was about to appear shows soon, and a dead link still costs little.
    Growing,
}

impl Lifetime {
    pub(crate) fn longest(self) -> Duration {
        self.after(Duration::MAX, 0.0)
    }

    /// For a key that has been missing for this long, shortened by the share `jitter`.
    pub(crate) fn after(self, missing_for: Duration, jitter: f64) -> Duration {
        let shortened = |lifetime: Duration| lifetime.saturating_sub(lifetime.mul_f64(jitter));
        match self {
            Self::Fixed(lifetime) => shortened(lifetime),
            Self::Growing => shortened((missing_for / 10).min(LONGEST)).max(SHORTEST),
        }
    }
}
