//! Notices a lookup that never applies, as when a name is misspelt, so that the user can be warned.

use crate::lookup::Verdict;
use crate::sync::{AtomicU64, Once, Ordering};

/// The evidence at which the user is warned.
const ENOUGH: u64 = 1000;
/// The weight of a request that points to a mistake. Any other weighs 1.
const STRONG: u64 = 100;

/// Gathers evidence against one setting of a lookup, until a request shows that the setting is right.
/// Each `note_` method returns true at most once, when the user should be warned.
#[derive(Debug, Default)]
pub(crate) struct Mismatch {
    is_settled: Once,
    evidence: AtomicU64,
}

impl Mismatch {
    /// The setting applied to a request, so there will be no warning.
    #[inline]
    pub(crate) fn settle(&self) {
        self.is_settled.first();
    }

    /// A request had the name `seen`, and not the one that the user gave.
    #[cfg(any(feature = "axum", feature = "tonic"))]
    pub(crate) fn note_other_name(&self, given: &str, seen: &str) -> bool {
        !self.is_settled() && self.add(if is_alike(given, seen) { STRONG } else { 1 })
    }

    /// The inner service answered a request whose key could not be read. A client's junk gets an
    /// error, so only a hit shows that the lookup reads keys wrongly.
    pub(crate) fn note_unreadable_key(&self, verdict: Verdict) -> bool {
        let is_hit: bool = matches!(verdict, Verdict::Found | Verdict::Redirected);
        is_hit && !self.is_settled() && self.add(STRONG)
    }

    #[inline]
    pub(crate) fn is_settled(&self) -> bool {
        self.is_settled.has_happened()
    }

    fn add(&self, weight: u64) -> bool {
        let evidence: u64 = self.evidence.fetch_add(weight, Ordering::Relaxed) + weight;
        evidence >= ENOUGH && self.is_settled.first()
    }
}

/// Whether two names differ only in case, by an insertion, or in two neighbouring letters.
#[cfg(any(feature = "axum", feature = "tonic"))]
fn is_alike(one: &str, other: &str) -> bool {
    let is_same = |(a, b): &(u8, u8)| a.eq_ignore_ascii_case(b);
    let same_start: usize = one.bytes().zip(other.bytes()).take_while(is_same).count();
    let same_end: usize = one.bytes().rev().zip(other.bytes().rev()).take_while(is_same).count();
    let same: usize = same_start + same_end;
    let shorter: usize = one.len().min(other.len());
    same >= 2 && same + 2 >= shorter
}

#[cfg(all(test, feature = "axum"))]
mod tests {
    use super::is_alike;

    #[test]
    fn a_slip_of_the_pen_is_alike_and_another_word_is_not() {
        for name in ["Author", "auhtor", "autor", "author_id"] {
            assert!(is_alike("author", name), "{name}");
        }
        for name in ["limit", "after", "a", ""] {
            assert!(!is_alike("author", name), "{name}");
        }
    }
}
