/// Declares a guard's public future, around [`Guarded`](super::Guarded) with the guard's own read.
macro_rules! guard_future {
    ($(#[$doc:meta])* $read:ident) => {
        pin_project! {
            $(#[$doc])*
            pub struct ResponseFuture<S, L, Req>
            where
                S: Service<Req>,
                L: Lookup<Req, S::Response, S::Error>,
            {
                #[pin]
                guarded: Guarded<$read<S, L, Req>, S, L, Req>,
                keyspace: usize,
            }
        }

        impl<S, L, Req> ResponseFuture<S, L, Req>
        where
            S: Service<Req> + Clone,
            L: Lookup<Req, S::Response, S::Error>,
        {
            #[inline]
            pub(super) fn new(mount: &Arc<Mount<L>>, inner: &S, request: Req) -> Self {
                let guarded = Guarded::new(mount, inner, request, Guarded::begin);
                if let Guarded::Answered { .. } = guarded {
                    crate::guard::scope::expect_count_above(&mount.core);
                }
                Self { guarded, keyspace: crate::guard::scope::identity(&mount.core) }
            }
        }

        impl<S, L, Req> Future for ResponseFuture<S, L, Req>
        where
            S: Service<Req> + Clone,
            L: Lookup<Req, S::Response, S::Error>,
        {
            type Output = Result<L::Response, S::Error>;

            #[inline]
            fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
                let this = self.project();
                let (answer, outcome) = ready!(this.guarded.poll(cx, Guarded::begin));
                crate::guard::scope::note_end(*this.keyspace, outcome);
                Poll::Ready(answer)
            }
        }

        crate::guard::mount::common_impls!(future ResponseFuture);
    };
}

pub(crate) use guard_future;
