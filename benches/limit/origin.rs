//! The servers behind the proxy. Paths under `/pages/` exist, and no others do.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::ListenerExt;
use http::{StatusCode, Uri};
use tokio::net::TcpSocket;
use tokio::runtime::{self, Runtime};
use tokio::sync::Semaphore;

/// Room for a proxy that passes a whole flood on at once.
const BACKLOG: u32 = 4096;

/// Dropping it stops it, and forgets its queue.
pub struct Origin {
    pub address: SocketAddr,
    _runtime: Runtime,
}

impl Origin {
    /// Serves about 100 requests a second, in the order that they came.
    pub fn fragile() -> io::Result<Self> {
        Self::start(4, Duration::from_millis(40))
    }

    /// Takes as long whatever its load.
    pub fn healthy() -> io::Result<Self> {
        Self::start(Semaphore::MAX_PERMITS, Duration::from_millis(60))
    }

    fn start(workers: usize, time: Duration) -> io::Result<Self> {
        let workers = Arc::new(Semaphore::new(workers));
        let router = Router::new().fallback(move |url| answer(url, workers.clone(), time));
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let _context = runtime.enter();
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let address = socket.local_addr()?;
        let listener = socket.listen(BACKLOG)?.tap_io(|stream| _ = stream.set_nodelay(true));
        runtime.spawn(axum::serve(listener, router).into_future());
        Ok(Self { address, _runtime: runtime })
    }
}

async fn answer(url: Uri, workers: Arc<Semaphore>, time: Duration) -> StatusCode {
    // On a task of its own, the work goes on after its client has gone.
    let work = tokio::spawn(async move {
        let _worker = workers.acquire().await;
        tokio::time::sleep(time).await;
    });
    match work.await {
        Ok(()) if url.path().starts_with("/pages/") => StatusCode::OK,
        Ok(()) => StatusCode::NOT_FOUND,
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
