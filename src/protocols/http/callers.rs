//! Who may be told that a key is missing, and which callers share an answer. HTTP and gRPC agree.

use std::any::TypeId;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::quality::{FoldHasher, RandomState};
use http::header::{AUTHORIZATION, COOKIE};
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Response};
use smallvec::SmallVec;

use super::address::{Addresses, entries_from_end, without_port};
use super::extensions::ExtensionTypes;
use super::fields::{Field, drops_fields};
use crate::caller::Caller;
use crate::key::EncodedKey;
use crate::lookup::{Credentials, Intent, Variant};
use crate::outcome::Outcome;

type FindCaller = dyn Fn(&HeaderMap, &Extensions) -> Option<Caller> + Send + Sync;
type RequestTest = dyn Fn(&HeaderMap, &Extensions) -> bool + Send + Sync;

/// Who may be told that a key is missing.
#[derive(Clone, Default)]
pub(crate) enum Audience {
    /// Nobody, since the user has not said.
    #[default]
    Unstated,
    Nobody,
    /// Those whose requests have the extension of this type.
    Marked(TypeId, fn(&Extensions) -> bool),
    /// Those whose requests pass the user's test.
    Tested(Arc<RequestTest>),
    Everybody,
}

#[derive(Clone, Default)]
pub(crate) struct Callers {
    pub(crate) audience: Audience,
    /// A write may be rejected only if it passes all of these.
    pub(crate) write_tests: Vec<Arc<RequestTest>>,
    /// Whether the user has called `same_for_all_callers`.
    pub(crate) is_same_for_all: bool,
    pub(crate) ignored: Vec<HeaderName>,
    pub(crate) extensions: ExtensionTypes,
    pub(crate) find_caller: Option<Arc<FindCaller>>,
    pub(crate) addresses: Addresses,
    hasher: RandomState,
}

impl Callers {
    #[inline]
    pub(crate) fn may_be_told(&self, headers: &HeaderMap, extensions: &Extensions) -> bool {
        match &self.audience {
            Audience::Unstated | Audience::Nobody => false,
            Audience::Marked(_, has_mark) => has_mark(extensions),
            Audience::Tested(test) => test(headers, extensions),
            Audience::Everybody => true,
        }
    }

    pub(super) fn passes_write_tests(&self, headers: &HeaderMap, extensions: &Extensions) -> bool {
        self.write_tests.iter().all(|test| test(headers, extensions))
    }

    #[inline]
    pub(crate) fn caller(&self, headers: &HeaderMap, extensions: &Extensions) -> Option<Caller> {
        if let Some(find) = &self.find_caller
            && let Some(caller) = find(headers, extensions)
        {
            return Some(caller);
        }
        self.addresses.caller(headers, extensions)
    }

    /// `content` is whatever else in the request may hold a secret, such as a gRPC message.
    #[inline]
    pub(crate) fn credentials(
        &self,
        headers: &HeaderMap,
        extensions: &Extensions,
        content: Option<impl Hash>,
    ) -> Credentials {
        if let Audience::Everybody = self.audience {
            return Credentials::None;
        }
        let in_audience: bool = self.may_be_told(headers, extensions);
        if self.has_unread_identity(headers, extensions, in_audience) {
            return Credentials::Unreadable;
        }
        let mut has_any: bool = in_audience || content.is_some();
        let mut hasher: FoldHasher<'_> = self.hasher.build_hasher();
        (in_audience, content).hash(&mut hasher);
        for (name, value) in headers {
            if Field::of(name) == Field::Other && !self.ignored.contains(name) {
                (name, value).hash(&mut hasher);
                has_any = true;
            }
        }
        has_any |= self.extensions.add_credentials(extensions, &mut hasher);
        if has_any { Credentials::Hashed(hasher.finish()) } else { Credentials::None }
    }

    /// Whether requests that differ in this header get separate remembered answers.
    #[inline]
    pub(crate) fn splits_by(&self, name: &HeaderName) -> bool {
        self.splits_by_field(name, Field::of(name))
    }

    #[inline]
    fn splits_by_field(&self, name: &HeaderName, field: Field) -> bool {
        !self.is_same_for_all && !field.is_irrelevant() && !self.ignored.contains(name)
    }

    #[inline]
    pub(crate) fn vary(&self, headers: &HeaderMap, extensions: &Extensions, variant: &mut Variant) {
        if !self.is_same_for_all {
            self.vary_by_headers(headers, variant);
        }
        // A caller outside the audience must not get the answers of one inside it. This field cannot
        // be taken for a header, since no header has such a name.
        let in_audience: bool = self.may_be_told(headers, extensions);
        variant.field(&[u8::from(in_audience)]);
        if self.is_same_for_all {
            return self.extensions.vary_by_declared(extensions, variant);
        }
        let others: usize = self.extensions.vary(extensions, variant);
        // A nested service and a router's fallback differ in nothing else.
        others.hash(variant);
        if others > 0 && self.has_unread_identity(headers, extensions, in_audience) {
            variant.set_private();
        }
    }

    #[inline]
    fn vary_by_headers(&self, headers: &HeaderMap, variant: &mut Variant) {
        let mut compared: SmallVec<[(u64, Field, &HeaderName, &HeaderValue); 16]> = SmallVec::new();
        for (name, value) in headers {
            let field: Field = Field::of(name);
            if self.splits_by_field(name, field) || drops_fields(name, value) {
                compared.push((rank(name), field, name, value));
            }
        }
        // Proxies may reorder fields. The sort is stable, as the order within one name does count.
        compared.sort_by_key(|&(rank, ..)| rank);
        for &(_, field, name, value) in &compared {
            variant.field(name.as_ref());
            if field == Field::ClientAddress {
                vary_by_addresses(name, value, variant);
            } else {
                variant.field(value.as_bytes());
            }
        }
    }

    /// Whether an extension may hold an identity that cannot be taken to come from a header.
    #[inline]
    fn has_unread_identity(
        &self,
        headers: &HeaderMap,
        extensions: &Extensions,
        in_audience: bool,
    ) -> bool {
        let has = |name: HeaderName| headers.contains_key(&name) && !self.ignored.contains(&name);
        if extensions.is_empty() || has(AUTHORIZATION) {
            return false;
        }
        // The auth layer may have removed the credential, and left a cookie that callers share.
        let is_membership_unread: bool = match self.audience {
            Audience::Marked(id, _) => in_audience && !self.extensions.contains(id),
            Audience::Tested(_) => in_audience,
            _ => false,
        };
        if has(COOKIE) && !is_membership_unread {
            return false;
        }
        let mut has_unknown: bool = false;
        self.extensions.for_each_unknown(extensions, |_| has_unknown = true);
        has_unknown
    }

    pub(crate) fn variant_headers(&self, headers: &HeaderMap, each: &mut dyn FnMut(&str, &[u8])) {
        for (name, value) in headers {
            if self.splits_by(name) {
                each(name.as_str(), value.as_bytes());
            }
        }
    }
}

/// Ports are left out, since each of a client's connections has a new one.
fn vary_by_addresses(name: &HeaderName, list: &HeaderValue, variant: &mut Variant) {
    variant.write_usize(entries_from_end(list).count());
    for entry in entries_from_end(list) {
        variant.field(without_port(name, entry));
    }
}

/// Orders fields far faster than their names do. Fields of one rank stay in the order that they
/// came in, which at worst keeps two equal requests apart.
#[inline]
fn rank(name: &HeaderName) -> u64 {
    let name: &[u8] = name.as_ref();
    match name.first_chunk().zip(name.last_chunk()) {
        Some((&start, &end)) => {
            (u64::from(u32::from_le_bytes(start)) << 32 | u64::from(u32::from_le_bytes(end)))
                ^ name.len() as u64
        }
        None => name.iter().fold(0, |rank, &byte| rank << 8 | u64::from(byte)),
    }
}

#[inline]
pub(crate) fn read_intent<K>(key: EncodedKey<K>, may_be_told: bool) -> Intent<K> {
    if may_be_told { Intent::Read(key) } else { Intent::UndisclosedRead(key) }
}

#[inline]
pub(crate) fn outcome<B>(response: &Response<B>) -> Option<Outcome> {
    response.extensions().get().copied()
}
