//! Who may be told that a key is absent, and which callers share an answer. HTTP and gRPC agree.

use std::any::TypeId;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::quality::RandomState;
use http::header::{AUTHORIZATION, COOKIE};
use http::{Extensions, HeaderMap, HeaderName, Response};
use smallvec::SmallVec;

use super::address::caller_by_address;
use super::extensions::ExtensionTypes;
use super::fields::{drops_fields, is_irrelevant, is_ordinary};
use crate::caller::Caller;
use crate::key::EncodedKey;
use crate::lookup::{Credentials, Intent, Variant};
use crate::outcome::Outcome;

type FindCaller = dyn Fn(&HeaderMap, &Extensions) -> Option<Caller> + Send + Sync;

/// Who may be told that a key is missing.
#[derive(Clone, Copy, Default)]
pub(crate) enum Audience {
    /// Nobody, since the user has not said.
    #[default]
    Unstated,
    Nobody,
    /// Those whose requests have the extension of this type.
    Marked(TypeId, fn(&Extensions) -> bool),
    Everybody,
}

#[derive(Clone, Default)]
pub(crate) struct Callers {
    pub(crate) audience: Audience,
    pub(crate) merged: bool,
    pub(crate) ignored: Vec<HeaderName>,
    pub(crate) extensions: ExtensionTypes,
    pub(crate) find_caller: Option<Arc<FindCaller>>,
    hasher: RandomState,
}

impl Callers {
    #[inline]
    pub(crate) fn may_be_told(&self, extensions: &Extensions) -> bool {
        match self.audience {
            Audience::Unstated | Audience::Nobody => false,
            Audience::Marked(_, has_mark) => has_mark(extensions),
            Audience::Everybody => true,
        }
    }

    #[inline]
    pub(crate) fn caller(&self, headers: &HeaderMap, extensions: &Extensions) -> Option<Caller> {
        let named = self.find_caller.as_ref().and_then(|find| find(headers, extensions));
        named.or_else(|| caller_by_address(headers, extensions))
    }

    /// `content` is what else the request has that may hold a secret, unless its mark covers that.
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
        let in_audience = self.may_be_told(extensions);
        if self.has_unread_identity(headers, extensions, in_audience) {
            return Credentials::Unreadable;
        }
        let (mut hasher, mut has_any) =
            (self.hasher.build_hasher(), in_audience || content.is_some());
        (in_audience, content).hash(&mut hasher);
        for (name, value) in headers {
            if !is_ordinary(name) && !self.ignored.contains(name) {
                (name, value).hash(&mut hasher);
                has_any = true;
            }
        }
        has_any |= self.extensions.add_credentials(extensions, &mut hasher);
        if has_any { Credentials::Hashed(hasher.finish()) } else { Credentials::None }
    }

    #[inline]
    pub(crate) fn splits_by(&self, name: &HeaderName) -> bool {
        !self.merged && !is_irrelevant(name) && !self.ignored.contains(name)
    }

    #[inline]
    pub(crate) fn vary(&self, headers: &HeaderMap, extensions: &Extensions, variant: &mut Variant) {
        let mut fields = SmallVec::<[_; 16]>::new();
        for (name, value) in headers.iter().filter(|_| !self.merged) {
            if self.splits_by(name) || drops_fields(name, value) {
                fields.push((rank(name), name, value));
            }
        }
        // Proxies may reorder fields. The sort is stable, as the order within one name does count.
        fields.sort_by_key(|&(rank, ..)| rank);
        for &(_, name, value) in &fields {
            variant.field(name.as_ref());
            variant.field(value.as_bytes());
        }
        // No header has such a name. A caller outside the audience must not learn from its entries.
        let in_audience = self.may_be_told(extensions);
        variant.field(&[u8::from(in_audience)]);
        if self.merged {
            return self.extensions.vary_by_declared(extensions, variant);
        }
        let others = self.extensions.vary(extensions, variant);
        // A nested service and a router's fallback differ in nothing else.
        others.hash(variant);
        if others > 0 && self.has_unread_identity(headers, extensions, in_audience) {
            variant.set_private();
        }
    }

    /// Whether an extension may hold an identity that cannot be taken to come from a header.
    fn has_unread_identity(
        &self,
        headers: &HeaderMap,
        extensions: &Extensions,
        in_audience: bool,
    ) -> bool {
        let has = |name| headers.contains_key(&name) && !self.ignored.contains(&name);
        // The auth layer may have removed the credential, and left a cookie that callers share.
        let is_mark_unread = in_audience
            && matches!(self.audience, Audience::Marked(id, _) if !self.extensions.contains(id));
        let mut has_unknown = false;
        if !has(AUTHORIZATION) && (!has(COOKIE) || is_mark_unread) {
            self.extensions.for_each_unknown(extensions, |_| has_unknown = true);
        }
        has_unknown
    }

    pub(crate) fn variant_headers(&self, headers: &HeaderMap, each: &mut dyn FnMut(&str, &[u8])) {
        let splitting = headers.iter().filter(|(name, _)| self.splits_by(name));
        splitting.for_each(|(name, value)| each(name.as_str(), value.as_bytes()));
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

pub(crate) fn outcome<B>(response: &Response<B>) -> Option<Outcome> {
    response.extensions().get().copied()
}

/// The builder methods of a lookup that has a `callers` field.
macro_rules! caller_options {
    () => {
        /// Lets the layer tell any caller that a key is missing, before the handler has checked who
        /// they are.
        ///
        /// Without this or [`existence_known_to`](Self::existence_known_to), the layer rejects no key,
        /// even with a filter or a confirm query, and logs a warning.
        pub fn existence_is_public(mut self) -> Self {
            self.callers.audience = $crate::protocols::http::callers::Audience::Everybody;
            self
        }

        /// Lets the layer reject keys only for requests that have the extension `T`, which your
        /// authentication layer adds. Other requests go to the handler, which can refuse them.
        ///
        /// A request that has `T` and no `Authorization` header is never given a remembered answer,
        /// unless you also pass `T` to [`vary_by_extension`](Self::vary_by_extension) or
        /// [`ignore_extension`](Self::ignore_extension), or call
        /// [`same_for_all_callers`](Self::same_for_all_callers).
        pub fn existence_known_to<T: Send + Sync + 'static>(mut self) -> Self {
            self.callers.audience = $crate::protocols::http::callers::Audience::Marked(
                std::any::TypeId::of::<T>(),
                |extensions| extensions.get::<T>().is_some(),
            );
            self
        }

        /// Lets only the handler tell a caller that a key is missing. The filter and the confirm query
        /// are then not used. The miss limit protects storage, and so do replayed answers if there is no
        /// confirm query.
        pub fn existence_is_private(mut self) -> Self {
            self.callers.audience = $crate::protocols::http::callers::Audience::Nobody;
            self
        }

        /// Tells [callers](crate::Caller) apart with your closure. If it returns `None`, the default
        /// holds.
        ///
        /// The default is the peer's address, from axum's `ConnectInfo<SocketAddr>`, tonic's
        /// `TcpConnectInfo` or a `SocketAddr` extension. If the peer is private or unknown, it is the last
        /// public address in `X-Forwarded-For`, or else the last one there.
        pub fn caller_from(
            mut self,
            find: impl Fn(&http::HeaderMap, &http::Extensions) -> Option<$crate::Caller>
            + Send
            + Sync
            + 'static,
        ) -> Self {
            self.callers.find_caller = Some(Arc::new(find));
            self
        }

        /// Tells [callers](crate::Caller) apart by a header that clients cannot forge, such as your
        /// CDN's `CF-Connecting-IP`. A value that is no IP address is taken for a secret.
        pub fn caller_from_header(self, name: http::HeaderName) -> Self {
            self.caller_from(move |headers, _| {
                headers
                    .get_all(&name)
                    .iter()
                    .next_back()
                    .map($crate::protocols::http::address::caller_by_value)
            })
        }

        /// Tells [callers](crate::Caller) apart by the extension `T`, such as the user that you have
        /// authenticated. The report shows only a fingerprint of it.
        pub fn caller_from_extension<T: std::hash::Hash + Send + Sync + 'static>(self) -> Self {
            self.caller_from(|_, extensions| extensions.get::<T>().map($crate::Caller::secret))
        }

        /// Declares that "not found" does not depend on who asks. All callers then share one remembered
        /// answer, so a client cannot get past it by changing a header. An HTTP lookup other than
        /// [`by_url`](crate::http::by_url) ignores the query string too.
        ///
        /// Do not use it if the handler answers "not found" for records that a caller may not see.
        pub fn same_for_all_callers(mut self) -> Self {
            self.callers.merged = true;
            self
        }

        /// Declares that "not found" does not depend on this request header. Requests that differ only
        /// in it then share a remembered answer.
        pub fn ignore_header(mut self, name: http::HeaderName) -> Self {
            self.callers.ignored.push(name);
            self
        }

        /// Replays a remembered answer only to requests with the same value of the extension `T`. Use it
        /// for the extension that says who is asking, such as the user that you have authenticated.
        ///
        /// An extension that the lookup does not know might say who is asking too. So if a request has
        /// one, and no `Authorization` or `Cookie` header, nothing is remembered or replayed for it.
        /// The lookup knows what axum, hyper and tonic add, and the types that you pass to this
        /// method or to [`ignore_extension`](Self::ignore_extension).
        pub fn vary_by_extension<T: std::hash::Hash + Send + Sync + 'static>(mut self) -> Self {
            self.callers
                .extensions
                .declare($crate::protocols::http::extensions::ExtensionType::identity::<T>());
            self
        }

        /// Declares that "not found" does not depend on a request extension, such as a connection
        /// pool or a request id. Requests that have it can then share remembered answers.
        ///
        /// Pass axum's `ConnectInfo<SocketAddr>` or tonic's `TcpConnectInfo` to let callers at
        /// different addresses share them.
        pub fn ignore_extension<T: Send + Sync + 'static>(mut self) -> Self {
            self.callers
                .extensions
                .declare($crate::protocols::http::extensions::ExtensionType::ignored::<T>());
            self
        }

        /// As [`ignore_extension`](Self::ignore_extension), for a type that is private to another crate.
        /// Give its name as the [advice](crate::report::Advice::CallerUnknown) prints it.
        pub fn ignore_extension_named(mut self, type_name: impl Into<String>) -> Self {
            self.callers.extensions.ignored_names.push(type_name.into());
            self
        }
    };
}

pub(crate) use caller_options;
