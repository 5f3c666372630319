//! Honest callers and a scanner. They call a service in this process, so their addresses are labels.

use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Body;
use axum::http::{Request, StatusCode};
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep, timeout};
use tower::ServiceExt;

use crate::setup::Guarded;
use crate::traffic::{USERS, existing_id};

pub const HONEST_CALLERS: u8 = 20;
pub const HONEST_PER_SECOND: u32 = 50;
/// An honest caller hangs up after this long.
pub const PATIENCE: Duration = Duration::from_secs(1);
pub const SCANNER_CONNECTIONS: u64 = 400;
const SCANNER: [u8; 4] = [203, 0, 113, 66];
/// Between an answer and the scanner's next request on that connection.
const SCANNER_PAUSE: Duration = Duration::from_millis(800);

pub async fn get_user(service: Guarded, address: [u8; 4], id: u64) -> StatusCode {
    // A server puts the peer's address here. Behind a proxy, `X-Forwarded-For` is read.
    let request = Request::get(format!("/users/{id}")).extension(SocketAddr::from((address, 0)));
    let Ok(response) = service.oneshot(request.body(Body::empty()).expect("a valid URL")).await;
    response.status()
}

/// Asks for users that exist, at a steady pace however slow the answers are. Returns how many of the
/// requests were served in time.
pub async fn honest(service: Guarded, seconds: u32) -> usize {
    let mut random = fastrand::Rng::with_seed(seconds.into());
    let mut pace = interval(Duration::from_secs(1) / HONEST_PER_SECOND);
    let mut requests = JoinSet::new();
    for _ in 0..seconds * HONEST_PER_SECOND {
        pace.tick().await;
        let address = [198, 51, 100, random.u8(1..=HONEST_CALLERS)];
        let request = get_user(service.clone(), address, existing_id(&mut random));
        requests.spawn(timeout(PATIENCE, request));
    }
    requests.join_all().await.into_iter().filter(|status| *status == Ok(StatusCode::OK)).count()
}

/// Guesses ids from one address.
pub async fn scanner(service: Guarded, seconds: u32) {
    let end = Instant::now() + Duration::from_secs(seconds.into());
    let connection = move |nth| {
        let service = service.clone();
        async move {
            sleep(SCANNER_PAUSE.mul_f64(nth as f64 / SCANNER_CONNECTIONS as f64)).await;
            while Instant::now() < end {
                get_user(service.clone(), SCANNER, fastrand::u64(100 * USERS..1 << 32)).await;
                sleep(SCANNER_PAUSE).await;
            }
        }
    };
    (0..SCANNER_CONNECTIONS).map(connection).collect::<JoinSet<()>>().join_all().await;
}
