//! The page, its files and its figures. The query chooses among them, because a link that is only a
//! query resolves the same under any prefix, with or without a trailing slash.

use std::sync::Arc;
use std::time::Instant;

use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderName, Uri};

use super::reading::{Reading, Reporter};

const PAGE: &str = include_str!("page/index.html");
const STYLE: &str = include_str!("page/style.css");
/// One module, since `import` cannot name a file by a query alone.
const SCRIPT: &str = concat!(
    include_str!("page/dom.js"),
    include_str!("page/format.js"),
    include_str!("page/history.js"),
    include_str!("page/chart.js"),
    include_str!("page/alarm.js"),
    include_str!("page/top.js"),
    include_str!("page/health.js"),
    include_str!("page/main.js"),
);

/// Trusted types make the browser refuse to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(HeaderName, &str); 3] = [
    (CONTENT_SECURITY_POLICY, POLICY),
    (CACHE_CONTROL, "no-store"),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
];

pub(super) fn router<S>(keyspaces: Arc<[Arc<dyn Reporter>]>) -> Router<S>
where
    S: Clone + Send + Sync + 'static,
{
    let began: Instant = Instant::now();
    let file =
        |kind: &'static str, text: &'static str| ([(CONTENT_TYPE, kind)], text).into_response();
    let answer = move |uri: Uri| async move {
        let response: Response = match uri.query() {
            Some("json") => {
                let reading: Reading = Reading {
                    source: env!("CARGO_PKG_NAME"),
                    seconds: began.elapsed().as_secs_f64(),
                    keyspaces: keyspaces.iter().map(|keyspace| keyspace.report().into()).collect(),
                };
                Json(reading).into_response()
            }
            Some("style") => file("text/css; charset=utf-8", STYLE),
            Some("script") => file("text/javascript; charset=utf-8", SCRIPT),
            _ => Html(PAGE).into_response(),
        };
        (HEADERS, response)
    };
    Router::new().route("/", get(answer))
}
