//! The type parameters of a plain lookup, and the private traits that say what each does.

use std::hash::Hash;
use std::sync::Arc;

use crate::caller::Caller;
use crate::lookup::{Refusals, Variant};

/// The lookup has no error to refuse with.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct NeverRefuses;

/// See [`PlainLookup::refuse_with`](super::PlainLookup::refuse_with).
pub struct Refuses<Req, Err> {
    pub(super) refusal: Arc<dyn Fn() -> Err + Send + Sync>,
    pub(super) caller: Arc<FindCaller<Req>>,
}

type FindCaller<Req> = dyn Fn(&Req) -> Option<Caller> + Send + Sync;

impl<Req, Err> Clone for Refuses<Req, Err> {
    fn clone(&self) -> Self {
        Self { refusal: self.refusal.clone(), caller: self.caller.clone() }
    }
}

impl<Req, Res, Err> Refusals<Req, Result<Res, Err>> for Refuses<Req, Err> {
    fn refusal(&self) -> Result<Res, Err> {
        Err((self.refusal)())
    }

    fn caller(&self, request: &Req) -> Option<Caller> {
        (self.caller)(request)
    }
}

/// See [`option`](super::option).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct NoneIsAbsent;

/// See [`not_found_error`](super::not_found_error).
#[derive(Clone, Copy, Debug)]
pub struct ErrorIsAbsent<I, M>(pub(super) I, pub(super) M);

/// See [`absent_when`](super::absent_when).
#[derive(Clone, Copy, Debug)]
pub struct ValueIsAbsent<I, M>(pub(super) I, pub(super) M);

/// The request is the key.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RequestIsKey;

/// See [`PlainLookup::keyed_by`](super::PlainLookup::keyed_by).
#[derive(Clone, Copy, Debug)]
pub struct KeyedBy<F>(pub(super) F);

pub trait Rule<K, Res, Err>: Send + Sync + 'static {
    fn is_absent(&self, answer: &Result<Res, Err>) -> bool;
    fn make(&self, key: &K) -> Result<Res, Err>;
}

impl<K, T, Err> Rule<K, Option<T>, Err> for NoneIsAbsent {
    fn is_absent(&self, answer: &Result<Option<T>, Err>) -> bool {
        matches!(answer, Ok(None))
    }

    fn make(&self, _: &K) -> Result<Option<T>, Err> {
        Ok(None)
    }
}

impl<K, Res, Err, I, M> Rule<K, Res, Err> for ErrorIsAbsent<I, M>
where
    I: Fn(&Err) -> bool + Send + Sync + 'static,
    M: Fn(&K) -> Err + Send + Sync + 'static,
{
    fn is_absent(&self, answer: &Result<Res, Err>) -> bool {
        answer.as_ref().is_err_and(&self.0)
    }

    fn make(&self, key: &K) -> Result<Res, Err> {
        Err(self.1(key))
    }
}

impl<K, Res, Err, I, M> Rule<K, Res, Err> for ValueIsAbsent<I, M>
where
    I: Fn(&Res) -> bool + Send + Sync + 'static,
    M: Fn(&K) -> Res + Send + Sync + 'static,
{
    fn is_absent(&self, answer: &Result<Res, Err>) -> bool {
        answer.as_ref().is_ok_and(&self.0)
    }

    fn make(&self, key: &K) -> Result<Res, Err> {
        Ok(self.1(key))
    }
}

pub trait KeyOf<K, Req>: Send + Sync + 'static {
    fn with_key<T>(&self, request: &Req, read: impl FnOnce(&K) -> T) -> Option<T>;
    fn vary(request: &Req, variant: &mut Variant);
}

impl<K> KeyOf<K, K> for RequestIsKey {
    fn with_key<T>(&self, request: &K, read: impl FnOnce(&K) -> T) -> Option<T> {
        Some(read(request))
    }

    fn vary(_: &K, _: &mut Variant) {}
}

impl<K, Req: Hash, F> KeyOf<K, Req> for KeyedBy<F>
where
    F: Fn(&Req) -> Option<K> + Send + Sync + 'static,
{
    fn with_key<T>(&self, request: &Req, read: impl FnOnce(&K) -> T) -> Option<T> {
        self.0(request).as_ref().map(read)
    }

    fn vary(request: &Req, variant: &mut Variant) {
        request.hash(variant);
    }
}

pub trait MayRefuse<Req, Res, Err>: Send + Sync + 'static {
    fn refusals(&self) -> Option<&dyn Refusals<Req, Result<Res, Err>>> {
        None
    }
}

impl<Req, Res, Err> MayRefuse<Req, Res, Err> for NeverRefuses {}

impl<Req: 'static, Res, Err: 'static> MayRefuse<Req, Res, Err> for Refuses<Req, Err> {
    fn refusals(&self) -> Option<&dyn Refusals<Req, Result<Res, Err>>> {
        Some(self)
    }
}
