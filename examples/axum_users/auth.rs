//! Bearer tokens for `--tokens`: an ordinary auth layer, and the guard in front of it.

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde_json::json;
use sha2::{Digest, Sha256};
use tower_miss_guard::Keyspace;
use tower_miss_guard::axum::RouteGuard;

use crate::repository::{Error, Repository, TokenDigest};

/// The id of the user whose token the request has.
#[derive(Clone, Copy)]
pub struct SignedIn(pub u64);

/// Makes every route of `routes` need a token.
pub fn require_token(
    routes: Router,
    tokens: &Keyspace<TokenDigest>,
    repository: Repository,
) -> Router {
    let token: RouteGuard<TokenDigest> =
        tokens.header_with(AUTHORIZATION, digest).missing_is(unauthorized());
    // The layer that is added last runs first.
    routes.route_layer(from_fn_with_state(repository, authenticate)).route_layer(token.layer())
}

/// The guard and the auth layer must read the header in the same way.
fn digest(header: &str) -> Option<TokenDigest> {
    let (scheme, token) = header.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("Bearer") {
        return None;
    }
    Some(Sha256::digest(token.trim_start()).into())
}

/// The auth layer and the guard both answer with this.
fn unauthorized() -> Response {
    let body = Json(json!({ "error": "a valid token is needed" }));
    (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], body).into_response()
}

/// The guard lets nobody in, so this checks each token that reaches it.
async fn authenticate(
    State(repository): State<Repository>,
    mut request: Request,
    next: Next,
) -> Result<Response, Error> {
    let header: Option<&str> =
        request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let Some(token) = header.and_then(digest) else {
        return Ok(unauthorized());
    };
    let Some(id) = repository.owner_of(&token).await? else {
        return Ok(unauthorized());
    };
    request.extensions_mut().insert(SignedIn(id));
    Ok(next.run(request).await)
}
