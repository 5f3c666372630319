//! The status page, over both services, while a flood comes and goes.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::time::sleep;
use tower_miss_guard::status::StatusPage;
use tower_miss_guard::{BoxError, Keyspace};

use crate::callers::{get_user, honest, scanner};
use crate::origin::shielded;
use crate::service::Users;
use crate::setup::{Guarded, Setup};
use crate::traffic::USERS;

const FIRST_CALM: Duration = Duration::from_secs(5);
const FLOOD_SECONDS: u32 = 20;
const CYCLE: Duration = Duration::from_secs(45);
const MINUTES: u32 = 30;

pub async fn serve(address: SocketAddr) -> Result<(), BoxError> {
    let listener = TcpListener::bind(address).await;
    let listener = listener.map_err(|error| format!("cannot listen on {address}: {error}"))?;
    let users = Users::start(USERS, Setup::Confirmed).await?;
    let urls = Keyspace::urls().start()?;
    let page = StatusPage::new().with(&users.keyspace).with(&urls).into_router();

    let address = listener.local_addr()?;
    println!("listening on {address}");
    eprintln!(
        "Open http://{address}/. `users` is SQLite with a confirm query, and `urls` is the fragile \
         origin.\nA scanner floods both for {FLOOD_SECONDS}s in every {CYCLE:?}. This ends after {MINUTES} minutes."
    );
    tokio::select! {
        served = axum::serve(listener, page) => served?,
        () = traffic(users.service.clone()) => {}
        () = traffic(shielded(&urls)) => {}
    }
    Ok(())
}

async fn traffic(service: Guarded) {
    tokio::select! {
        _ = honest(service.clone(), MINUTES * 60) => {}
        _ = broken_links(service.clone()) => {}
        _ = floods(service) => {}
    }
}

/// A few crawlers that follow the same few links.
async fn broken_links(service: Guarded) -> ! {
    let mostly_low = |below| fastrand::u8(..below).min(fastrand::u8(..below));
    loop {
        let address: [u8; 4] = [192, 0, 2, 10 + mostly_low(4)];
        let id: u64 = 2 * USERS + u64::from(mostly_low(6));
        get_user(service.clone(), address, id).await;
        sleep(Duration::from_millis(200)).await;
    }
}

async fn floods(service: Guarded) -> ! {
    sleep(FIRST_CALM).await;
    loop {
        tokio::join!(scanner(service.clone(), FLOOD_SECONDS), sleep(CYCLE));
    }
}
