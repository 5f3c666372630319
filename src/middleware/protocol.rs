//! Shows the keyspace a request through its lookup.

use std::any::Any;
use std::marker::PhantomData;
use std::time::Duration;

use super::config::Config;
use crate::caller::Caller;
use crate::confirm::breaker::Route;
use crate::key::Digest;
use crate::keyspace::call::request::Protocol;
use crate::label::Label;
use crate::lookup::{Lookup, Replays, Variant};
use crate::observe::missing::Sender;

pub(super) struct LookupProtocol<'a, L: Lookup<Req, Res, Err>, Req, Res, Err> {
    pub(super) config: &'a Config<L>,
    pub(super) lookup_state: &'a mut L::State,
    pub(super) request: &'a mut Req,
    pub(super) answer: PhantomData<fn() -> Result<Res, Err>>,
}

impl<L: Lookup<Req, Res, Err>, Req, Res, Err> Protocol for LookupProtocol<'_, L, Req, Res, Err> {
    type Answer = Result<L::Response, Err>;

    #[inline]
    fn rejection(&mut self) -> Option<Self::Answer> {
        self.config.lookup.reject(self.lookup_state, self.request)
    }

    fn route(&self) -> Route {
        route(&*self.config.lookup, self.request)
    }

    #[inline]
    fn can_replay(&self) -> bool {
        self.config.lookup.replays().is_some()
    }

    #[inline(never)]
    fn variant(&mut self, key: Digest) -> Option<Digest> {
        let Config { state, lookup, service_id, .. } = self.config;
        let replays = lookup.replays()?;
        let mut variant: Variant = Variant::of(key, *service_id);
        replays.variant(self.lookup_state, self.request, &mut variant);
        let digest: Option<Digest> = variant.shared_digest();
        if digest.is_none() {
            state.observer.note_private(|each| replays.unknown_extensions(self.request, each));
        }
        digest
    }

    #[inline]
    fn replay(&self, absence: &dyn Any, age: Duration) -> Option<Self::Answer> {
        self.config.lookup.replays()?.replay(absence.downcast_ref()?, self.request, age)
    }

    fn note_split(&self, key: u64, slot: Digest) {
        let Config { state, lookup, .. } = self.config;
        if let Some(replays) = lookup.replays() {
            let headers =
                |each: &mut dyn FnMut(&str, &[u8])| replays.variant_headers(self.request, each);
            state.observer.note_split(key, slot.low(), headers);
        }
    }
}

/// Where a request came from, for the report.
pub(super) fn sender<L: Lookup<Req, Res, Err>, Req, Res, Err>(lookup: &L, request: &Req) -> Sender {
    Sender { caller: caller(lookup, request), route: route(lookup, request) }
}

#[inline]
pub(super) fn caller<L: Lookup<Req, Res, Err>, Req, Res, Err>(
    lookup: &L,
    request: &Req,
) -> Option<Caller> {
    lookup.refusals()?.caller(request)
}

fn route<L: Lookup<Req, Res, Err>, Req, Res, Err>(lookup: &L, request: &Req) -> Route {
    Some(Label::new(lookup.refusals()?.route(request)?.as_bytes()))
}
