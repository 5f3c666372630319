//! The two ways to have all three layers, which take separate paths through the crate.

use tower::Layer;
use tower::util::Either;
use tower_miss_guard::bloom_guard::BloomGuard;
use tower_miss_guard::hit_rate::HitRate;
use tower_miss_guard::lookup::Keyed;
use tower_miss_guard::negative_cache::NegativeCache;
use tower_miss_guard::protect::Protect;
use tower_miss_guard::{BloomGuardLayer, CloneService, HitRateLayer, Keyspace, NegativeCacheLayer};

type ByHand<S, L> = HitRate<BloomGuard<NegativeCache<S, L>, L>, L>;

#[derive(Clone, Copy, Debug)]
pub enum Stack {
    Protect,
    ByHand,
}

impl Stack {
    pub fn around<S: CloneService, L: Keyed + Clone>(
        self,
        keyspace: &Keyspace<L::Key>,
        lookup: L,
        inner: S,
    ) -> Either<Protect<S, L>, ByHand<S, L>> {
        match self {
            Self::Protect => Either::Left(keyspace.protect(lookup).layer(inner)),
            Self::ByHand => {
                let cached = NegativeCacheLayer::new(keyspace, lookup.clone()).layer(inner);
                let filtered = BloomGuardLayer::new(keyspace, lookup.clone()).layer(cached);
                Either::Right(HitRateLayer::new(keyspace, lookup).layer(filtered))
            }
        }
    }
}

/// Makes two tests on paused time of each `async fn(Stack)`.
macro_rules! test_both_stacks {
    ($($test:ident,)*) => {$(
        mod $test {
            #[tokio::test(start_paused = true)]
            async fn protect() {
                super::$test(crate::stack::Stack::Protect).await;
            }

            #[tokio::test(start_paused = true)]
            async fn by_hand() {
                super::$test(crate::stack::Stack::ByHand).await;
            }
        }
    )*};
}

pub(crate) use test_both_stacks;
