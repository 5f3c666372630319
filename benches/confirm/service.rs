//! A service on loopback, once with its guard and once without.

use std::net::SocketAddr;

use axum::Router;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tower_miss_guard::BoxError;

use crate::load::Ids;

pub struct Service {
    /// Only its pool of 16 connections limits it.
    pub unguarded: SocketAddr,
    pub guarded: SocketAddr,
    pub ids: Ids,
}

impl Service {
    pub async fn start(unguarded: Router, guarded: Router, ids: Ids) -> Result<Self, BoxError> {
        Ok(Self { unguarded: serve(unguarded).await?, guarded: serve(guarded).await?, ids })
    }
}

pub async fn serve(router: Router) -> Result<SocketAddr, BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
    let service = router.into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, service).into_future());
    Ok(address)
}
