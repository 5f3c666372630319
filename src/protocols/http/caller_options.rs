//! The settings about callers, which HTTP and gRPC lookups share.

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
        /// unless you also pass `T` to [`identity`](Self::identity) or
        /// [`ignore_extension`](Self::ignore_extension), or call
        /// [`same_for_all_callers`](Self::same_for_all_callers).
        pub fn existence_known_to<T: Send + Sync + 'static>(mut self) -> Self {
            self.callers.audience = $crate::protocols::http::callers::Audience::Marked(
                std::any::TypeId::of::<T>(),
                |extensions| extensions.get::<T>().is_some(),
            );
            self
        }

        /// Lets the layer reject keys only for requests that pass `test`. Use it in place of
        /// [`existence_known_to`](Self::existence_known_to) if the handler's own extractor checks the
        /// credential.
        ///
        /// Whoever passes `test` can learn which keys exist, so it must verify the credential. It may
        /// run several times for one request, and must not block.
        pub fn existence_known_if(
            mut self,
            test: impl Fn(&http::HeaderMap, &http::Extensions) -> bool + Send + Sync + 'static,
        ) -> Self {
            self.callers.audience =
                $crate::protocols::http::callers::Audience::Tested(Arc::new(test));
            self
        }

        /// Lets only the handler tell a caller that a key is missing. The filter and the confirm query
        /// are then not used. The miss limit protects storage, and so do replayed answers if there is no
        /// confirm query.
        pub fn existence_is_private(mut self) -> Self {
            self.callers.audience = $crate::protocols::http::callers::Audience::Nobody;
            self
        }

        /// Names the extension `T` in which your authentication layer puts the user. Then:
        ///
        /// - The user is the [caller](crate::Caller) in the miss limit, whatever their address. The report
        ///   shows only a fingerprint of `T`.
        /// - A remembered answer is replayed only to the same user.
        /// - An HTTP write without `T` is never rejected, so that it still gets the handler's 401.
        pub fn identity<T: std::hash::Hash + Send + Sync + 'static>(mut self) -> Self {
            self.callers
                .write_tests
                .push(Arc::new(|_, extensions| extensions.get::<T>().is_some()));
            self.caller_from_extension::<T>().vary_by_extension::<T>()
        }

        /// Says how many entries your own proxies add to `X-Forwarded-For`, which is one for most. The
        /// [caller](crate::Caller) is then the address that many places from the end, which no client
        /// can forge. It is the peer if `proxies` is 0, or if the header has no address there.
        ///
        /// Without this, the caller is the peer if that is public. Otherwise it is the last public
        /// address in `X-Forwarded-For`, or else the last one there. The peer comes from axum's
        /// `ConnectInfo<SocketAddr>`, tonic's `TcpConnectInfo` or a `SocketAddr` extension.
        pub fn behind_proxies(mut self, proxies: usize) -> Self {
            self.callers.addresses.proxies = Some(proxies);
            self
        }

        /// Takes the [caller](crate::Caller)'s address from a header that your platform sets and clients
        /// cannot forge, such as `CF-Connecting-IP`. For a request without it, the rules of
        /// [`behind_proxies`](Self::behind_proxies) hold.
        ///
        /// A value that is no address still tells callers apart. The report shows only its fingerprint,
        /// and the miss limit treats it as a public address, not as an account.
        pub fn caller_from_header(mut self, name: http::HeaderName) -> Self {
            self.callers.addresses.header = Some(name);
            self
        }

        /// How many leading bits of an IPv6 address make one [caller](crate::Caller). The default is 64.
        /// Use 56 or 48 if a flood comes from all over one customer's network.
        ///
        /// # Panics
        ///
        /// If `bits` is over 128.
        #[track_caller]
        pub fn ipv6_prefix_len(mut self, bits: u8) -> Self {
            assert!(bits <= 128, "an IPv6 prefix has at most 128 bits, not {bits}");
            self.callers.addresses.ipv6_prefix_len = bits;
            self
        }

        /// Tells [callers](crate::Caller) apart with your closure. If it returns `None`, the caller is
        /// the request's [address](Self::behind_proxies).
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

        /// Tells [callers](crate::Caller) apart by the extension `T`, and does nothing else of what
        /// [`identity`](Self::identity) does.
        pub fn caller_from_extension<T: std::hash::Hash + Send + Sync + 'static>(self) -> Self {
            self.caller_from(|_, extensions| extensions.get::<T>().map($crate::Caller::secret))
        }

        /// Declares that "not found" does not depend on who asks. All callers then share one remembered
        /// answer, so a client cannot get past it by changing a header. An HTTP lookup other than
        /// [`by_url`](crate::http::by_url) ignores the query string too.
        ///
        /// Do not use it if the handler answers "not found" for records that a caller may not see.
        pub fn same_for_all_callers(mut self) -> Self {
            self.callers.is_same_for_all = true;
            self
        }

        /// Declares that "not found" does not depend on this request header. Requests that differ only
        /// in it then share a remembered answer.
        pub fn ignore_header(mut self, name: http::HeaderName) -> Self {
            self.callers.ignored.push(name);
            self
        }

        /// Replays a remembered answer only to requests with the same value of the extension `T`. Use it
        /// for one that the answer depends on, such as a tenant. [`identity`](Self::identity) includes it.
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
