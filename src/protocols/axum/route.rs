//! Whether a request is for a lookup's own route, and warnings for routes that can never match.

use axum::extract::{FromRequestParts, MatchedPath, NestedPath, OriginalUri};
use futures::FutureExt;
use http::Request;

use crate::protocols::head::Head;
use crate::sync::Once;

/// Runs one of axum's own extractors that needs only the extensions.
#[inline]
pub(super) fn extract<T: FromRequestParts<()>>(head: &mut Head<'_>) -> Option<T> {
    let (mut parts, ()) = Request::new(()).into_parts();
    std::mem::swap(head.extensions_mut(), &mut parts.extensions);
    let extracted = T::from_request_parts(&mut parts, &()).now_or_never();
    std::mem::swap(head.extensions_mut(), &mut parts.extensions);
    extracted?.ok()
}

pub(super) fn matched<'a>(head: &'a Head<'_>) -> Option<&'a str> {
    head.extensions().get().map(MatchedPath::as_str)
}

pub(super) fn has_parameter(route: &str, name: &str) -> bool {
    let mut names = route.split('{').skip(1).filter_map(|rest| rest.split_once('}'));
    names.any(|(other, _)| other.trim_start_matches('*') == name)
}

fn is_parameter(segment: &str) -> bool {
    segment.contains('{') || segment.starts_with([':', '*'])
}

#[derive(Default)]
pub(super) struct Route {
    template: String,
    /// Whether a segment names the kind of record: `users` in `/users/{id}`, but not `details` in
    /// `/{id}/details`.
    names_kind: bool,
    seen: Once,
    warned: Once,
}

impl Route {
    pub(super) fn new(template: &str) -> Self {
        let before_last_parameter: &str =
            template.rfind('{').map_or(template, |at| &template[..=at]);
        let mut segments = before_last_parameter.split('/');
        let names_kind: bool =
            segments.any(|segment| !segment.is_empty() && !is_parameter(segment));
        Self { template: template.into(), names_kind, ..Self::default() }
    }

    /// The template is the whole route, or the route in the nested router that holds the layer. A
    /// layer outside a nested router runs before `NestedPath` is set, so it needs the whole route.
    #[inline]
    pub(super) fn matches(&self, head: &Head<'_>) -> bool {
        let route: Option<&str> = matched(head);
        let is_own: bool = route.is_some_and(|route| {
            route == self.template || local_route(head, route) == Some(&self.template)
        });
        if is_own {
            self.seen.first();
        } else if !self.seen.has_happened() && !self.warned.has_happened() {
            self.diagnose(head, route);
        }
        is_own
    }

    /// `/{id}` in a nested router could be `/users/{id}` or `/orders/{id}`.
    pub(super) fn is_certain(&self, head: &Head<'_>) -> bool {
        let is_certain: bool = self.names_kind || matched(head) == Some(&self.template);
        if !is_certain && self.warned.first() {
            tracing::warn!(
                route = self.template,
                full = matched(head),
                "no key is rejected on a route this vague; give the lookup the full route"
            );
        }
        is_certain
    }

    /// Warns if a request that did not match shows that none ever will.
    #[cold]
    fn diagnose(&self, head: &Head<'_>, matched: Option<&str>) {
        // This runs for every request while the route is idle, so it must not allocate.
        fn shape(route: &str) -> impl Iterator<Item = (&str, bool)> {
            // `/users/@{name}` and `/users/{id}` can be two routes of one router.
            route.split('/').map(|segment| match segment.split_once('{') {
                Some((prefix, _)) => (prefix, true),
                None if is_parameter(segment) => ("", true),
                None => (segment, false),
            })
        }
        let lookalike: Option<&str> = matched.filter(|&route| {
            shape(local_route(head, route).unwrap_or(route)).eq(shape(&self.template))
        });
        let advice: &str = if matched.is_none() && head.extensions().get::<OriginalUri>().is_none()
        {
            "the layer is outside the router, where no route is known yet; add it with `Router::route_layer`"
        } else if lookalike.is_some() {
            "the lookup and the router name their parameters differently; give the lookup the router's route"
        } else {
            return;
        };
        if self.warned.first() {
            tracing::warn!(
                route = self.template,
                router = lookalike,
                "requests pass through unguarded: {advice}"
            );
        }
    }
}

fn local_route<'a>(head: &Head<'_>, route: &'a str) -> Option<&'a str> {
    let prefix: &str = head.extensions().get::<NestedPath>()?.as_str().trim_end_matches('/');
    route.strip_prefix(prefix).map(|local| if local.is_empty() { "/" } else { local })
}
