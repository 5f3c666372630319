//! A key in a parameter of an axum route's path or query.

use axum::extract::{Path, Query, RawPathParams};
use serde::de::DeserializeOwned;

use super::named::{Named, with_name};
use super::query;
use super::route::{Route, extract, has_parameter, matched};
use crate::key::Key;
use crate::lookup::Variant;
use crate::protocols::head::Head;
use crate::protocols::http::HttpLookup;
use crate::protocols::http::locate::{Locate, Located};
use crate::protocols::mismatch::Mismatch;
use crate::sync::Once;

#[derive(Clone, Copy)]
pub(super) enum Place {
    Path(&'static str),
    WholePath,
    Query(&'static str),
}

impl Place {
    /// A lookup that reads a `T` here with axum's own extractors, and makes the key of it. `route` is
    /// `None` if the layer goes on a route's handlers, and so sees no other route.
    pub(super) fn lookup<T: DeserializeOwned + Send + 'static, K: Key>(
        self,
        route: Option<&str>,
        into_key: impl Fn(T) -> Option<K> + Send + Sync + 'static,
    ) -> HttpLookup<K> {
        let parameter = Parameter {
            route: route.map(Route::new),
            place: self,
            read: move |head: &mut Head<'_>| into_key(self.read(head)?),
            warned_of_path_name: Once::default(),
            query_name: Mismatch::default(),
        };
        if let Some(route) = route {
            parameter.warn_if_route_lacks_name(route);
        }
        HttpLookup::new(parameter)
    }

    #[inline]
    fn read<T: DeserializeOwned + Send>(self, head: &mut Head<'_>) -> Option<T> {
        match self {
            Self::Path(name) => with_name(name, || extract(head)).map(|Path(Named(value))| value),
            Self::WholePath => extract(head).map(|Path(value)| value),
            Self::Query(name) => {
                let Query(Named(value)) =
                    with_name(name, || Query::try_from_uri(head.uri())).ok()?;
                Some(value)
            }
        }
    }
}

struct Parameter<F> {
    route: Option<Route>,
    place: Place,
    read: F,
    warned_of_path_name: Once,
    query_name: Mismatch,
}

impl<F> Parameter<F> {
    #[inline]
    fn is_on_route(&self, head: &Head<'_>) -> bool {
        self.route.as_ref().is_none_or(|route| route.matches(head))
    }

    /// A list with no filter is no lookup.
    #[inline]
    fn has_value(&self, head: &Head<'_>) -> bool {
        match self.place {
            Place::Query(name) => query::has_value(head.uri(), name),
            Place::Path(_) | Place::WholePath => true,
        }
    }

    #[cold]
    fn warn_if_route_lacks_name(&self, route: &str) {
        if let Place::Path(name) = self.place
            && !has_parameter(route, name)
            && self.warned_of_path_name.first()
        {
            tracing::warn!(
                route,
                name,
                "requests pass through unguarded: the route has no `{{{name}}}`; correct one or the other"
            );
        }
    }

    #[inline]
    fn warn_if_query_name_is_misspelt(&self, head: &Head<'_>) {
        let Place::Query(name) = self.place else { return };
        if self.query_name.is_settled() {
            return;
        }
        for seen in query::names(head.uri()) {
            if seen == name {
                self.query_name.settle();
            } else if self.query_name.note_other_name(name, &seen) {
                tracing::warn!(
                    route = matched(head),
                    name,
                    "requests pass through unguarded: none has had the query parameter `{name}`; check its spelling"
                );
            }
        }
    }
}

impl<K: Key, F> Locate<K> for Parameter<F>
where
    F: Fn(&mut Head<'_>) -> Option<K> + Send + Sync + 'static,
{
    #[inline]
    fn key(&self, head: &mut Head<'_>) -> Located<K> {
        if !self.is_on_route(head) {
            return Located::Foreign;
        }
        self.warn_if_query_name_is_misspelt(head);
        if !self.has_value(head) {
            return Located::Foreign;
        }
        let key: Option<K> = (self.read)(head);
        if key.is_none() && self.route.is_none() {
            self.warn_if_route_lacks_name(matched(head).unwrap_or_default());
        }
        Located::read(key)
    }

    #[inline]
    fn is_surely_lookup(&self, head: &Head<'_>) -> bool {
        self.is_on_route(head) && self.has_value(head)
    }

    /// The path parameters that are not the key.
    fn variant_for_all_callers(&self, head: &mut Head<'_>, variant: &mut Variant) {
        let route: &str = matched(head).unwrap_or_default();
        let key_name: &str = match self.place {
            Place::WholePath => return,
            Place::Path(_) if route.matches('{').count() == 1 => return,
            Place::Path(name) => name,
            Place::Query(_) => "",
        };
        let Some(parameters) = extract::<RawPathParams>(head) else {
            return head.vary_by_url(variant);
        };
        for (name, value) in &parameters {
            if name != key_name {
                variant.field(value.as_bytes());
            }
        }
    }

    #[inline]
    fn may_reject(&self, head: &Head<'_>) -> bool {
        self.route.as_ref().is_none_or(|route| route.is_certain(head))
    }

    fn has_warned(&self) -> bool {
        self.warned_of_path_name.has_happened()
    }
}
