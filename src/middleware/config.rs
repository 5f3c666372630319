//! What a layer hands to its services.

use std::any::TypeId;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use foldhash::SharedSeed;
use foldhash::quality::SeedableRandomState;

use crate::keyspace::handle::{Keyspace, Running};
use crate::keyspace::stages::Stages;
use crate::keyspace::state::KeyspaceState;
use crate::lookup::Keyed;

/// A service that the layers can wrap: any that is `Clone`.
///
/// The guards report ready at once, and ready a clone of the inner service only when they need it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` must be `Clone` to go beneath these layers",
    label = "this service is not `Clone`",
    note = "derive `Clone` for it, or put `tower::buffer::BufferLayer` between it and these layers"
)]
pub trait CloneService: Clone + 'static {}

#[diagnostic::do_not_recommend]
impl<S: Clone + 'static> CloneService for S {}

/// Each service gets its own copy, on its own cache lines, so that services on different cores do
/// not share a reference count.
#[repr(align(128))]
pub(super) struct Config<L> {
    pub(super) state: Arc<KeyspaceState>,
    pub(super) lookup: Arc<L>,
    pub(super) stages: Stages,
    /// Services share answers only if they have one type and come from one layer or its clones.
    pub(super) service_id: u64,
    /// Makes the marks of URLs. Each layer has its own seed, since one URL can mean two things.
    pub(super) url_hasher: SeedableRandomState,
    /// Set when the inner service has failed to become ready, until it next does.
    pub(super) inner_has_failed: AtomicBool,
    /// Keeps the background tasks alive.
    running: Arc<Running>,
}

fn service_id<S: 'static>(layer_id: u64) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((layer_id, TypeId::of::<S>()))
}

impl<L> Config<L> {
    pub(super) fn new(keyspace: &Keyspace<L::Key>, lookup: L, stages: Stages) -> Arc<Self>
    where
        L: Keyed,
    {
        // Not one for each `Layer::layer` call, which servers make for each connection or request.
        static LAYERS: AtomicU64 = AtomicU64::new(0);
        let service_id: u64 = LAYERS.fetch_add(1, Relaxed);
        let running: Arc<Running> = keyspace.running.clone();
        running.state.mounted.note(stages);
        if lookup.has_secret_keys() {
            running.state.key_privacy.keep_secret();
        }
        if stages.filter && running.state.can_reject() && lookup.lacks_audience() {
            tracing::warn!(
                ?keyspace,
                "no key is rejected until the lookup says who may learn that a key is absent: \
                 call `existence_is_public()` or `existence_known_to::<YourAuthExtension>()`"
            );
        }
        let secret: u64 = running.state.digest(&service_id.to_le_bytes()).low();
        Arc::new(Self {
            url_hasher: SeedableRandomState::with_seed(secret, SharedSeed::global_random()),
            state: running.state.clone(),
            lookup: Arc::new(lookup),
            stages,
            service_id,
            inner_has_failed: AtomicBool::new(false),
            running,
        })
    }

    pub(super) fn for_service<S: 'static>(&self) -> Arc<Self> {
        Arc::new(Self {
            state: self.state.clone(),
            lookup: self.lookup.clone(),
            stages: self.stages,
            url_hasher: self.url_hasher.clone(),
            service_id: service_id::<S>(self.service_id),
            inner_has_failed: AtomicBool::new(false),
            running: self.running.clone(),
        })
    }

    /// A guard has answered, and no layer of its keyspace was around it to count that.
    pub(super) fn warn_of_order(&self) {
        let KeyspaceState { name, mounted, .. } = &*self.state;
        if mounted.hit_rate.has_happened() && mounted.warned_of_order.first() {
            tracing::warn!(
                keyspace = &**name,
                "a guard's answers go uncounted: put `HitRateLayer` outside the guards, or use `protect`"
            );
        }
    }
}

impl<L> fmt::Debug for Config<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Keyspace").field(&self.state.name).finish()
    }
}
