//! The stacks of layers that each request goes through, side by side.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body::Body;
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use tower::util::BoxCloneService;
use tower::{Layer, Service, ServiceExt};
use tower_miss_guard::http::{UrlPath, by_url};
use tower_miss_guard::{
    Alarm, AnnounceError, BloomGuardLayer, ConfigError, Filter, HitRateLayer, Keyspace,
    NegativeCacheLayer, NewKeys, Outcome, Source,
};

use crate::entry::Entry;
use crate::handler::Handler;

pub struct Setup {
    pub name: &'static str,
    pub keyspace: Keyspace<UrlPath>,
    stack: BoxCloneService<Request<String>, Response<UnsyncBoxBody<Bytes, Infallible>>, Infallible>,
    /// Lookups that reached the handler and found nothing.
    pub empty: u64,
    /// Logged successes that a guard answered "not found".
    pub wrong_not_found: u64,
    /// Logged errors, such as 403 and 500, that a guard answered "not found".
    pub masked_errors: u64,
}

impl Setup {
    fn new<S, B>(name: &'static str, keyspace: Keyspace<UrlPath>, stack: S) -> Self
    where
        S: Service<Request<String>, Response = Response<B>, Error = Infallible>,
        S: Clone + Send + 'static,
        S::Future: Send,
        B: Body<Data = Bytes, Error = Infallible> + Send + 'static,
    {
        let stack = BoxCloneService::new(stack.map_response(|answer| answer.map(B::boxed_unsync)));
        Self { name, keyspace, stack, empty: 0, wrong_not_found: 0, masked_errors: 0 }
    }

    async fn send(&mut self, entry: &Entry) {
        let mut request = Request::new(String::new());
        *request.method_mut() = entry.method.clone();
        *request.uri_mut() = entry.target.clone();
        *request.headers_mut() = entry.headers.clone();
        let Ok(stack) = self.stack.ready().await;
        let Ok(response) = stack.call(request).await;
        let outcome = response.extensions().get::<Outcome>().copied();
        if !entry.method.is_safe() {
            // A write whose answer is dropped half-way would look like a client that hung up.
            let Ok(_) = response.collect().await;
        }
        let is_lookup = matches!(entry.method, Method::GET | Method::HEAD);
        self.empty += u64::from(is_lookup && outcome == Some(Outcome::EmptyHit));
        if outcome.is_some_and(Outcome::is_absorbed) && !entry.was_missing() {
            self.wrong_not_found += u64::from(entry.succeeded());
            self.masked_errors += u64::from(!entry.succeeded());
        }
    }
}

pub struct Setups {
    pub unprotected: Setup,
    /// A negative cache on a site that never calls `created`.
    pub unannounced: Setup,
    pub negative_cache: Setup,
    pub filter: Setup,
    pub both: Setup,
    handler: Handler,
}

impl Setups {
    pub fn start(existing: &HashSet<UrlPath>, ttl: Option<Duration>) -> Result<Self, ConfigError> {
        let urls = || match ttl {
            Some(ttl) => Keyspace::urls().negative_ttl(ttl),
            None => Keyspace::urls(),
        };
        // This filter is complete, so a check of its rejections could find nothing.
        let paths = || {
            Filter::bloom(Source::keys(existing.iter().cloned()), NewKeys::Announced)
                .check_one_in(0)
        };
        let lookup = || by_url().existence_is_public();
        let handler = Handler::default();
        let remembering = |name| {
            let urls = urls().start()?;
            let stack = NegativeCacheLayer::new(&urls, lookup()).layer(handler.clone());
            Ok::<_, ConfigError>(Setup::new(name, urls, stack))
        };

        // A report goes back to the last change of the alarm, and this one must cover the whole log.
        let silent: Alarm = Alarm::default().min_lookups(u64::MAX);
        let counted = urls().window(Duration::MAX).alarm(silent).start()?;
        let counting = HitRateLayer::new(&counted, lookup()).layer(handler.clone());
        let filtered = urls().filter(paths()).start()?;
        let filtering = BloomGuardLayer::new(&filtered, lookup()).layer(handler.clone());
        let protected = urls().filter(paths()).start()?;
        let protecting = protected.protect(lookup()).layer(handler.clone());
        Ok(Self {
            unprotected: Setup::new("unprotected", counted, counting),
            unannounced: remembering("negative cache, no `created`")?,
            negative_cache: remembering("negative cache")?,
            filter: Setup::new("filter", filtered, filtering),
            both: Setup::new("both", protected, protecting),
            handler,
        })
    }

    /// What the site's publishing would do.
    pub async fn announce(&self, path: &UrlPath) -> Result<(), AnnounceError> {
        for setup in [&self.negative_cache, &self.filter, &self.both] {
            setup.keyspace.created(path).await?;
        }
        Ok(())
    }

    pub async fn send(&mut self, entry: &Entry) {
        self.handler.answer_as(entry);
        let Self { unprotected, unannounced, negative_cache, filter, both, .. } = self;
        // It counts only misses. Logged errors could change its alarm, and so restart its report.
        if entry.was_missing() {
            unprotected.send(entry).await;
        }
        for setup in [unannounced, negative_cache, filter, both] {
            setup.send(entry).await;
        }
    }
}
