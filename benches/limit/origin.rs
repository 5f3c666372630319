//! The servers behind the proxy. Paths under `/pages/` exist, and no others do.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use axum::serve::ListenerExt;
use http::{StatusCode, Uri};
use tokio::net::TcpSocket;
use tokio::runtime::{self, Runtime};
use tokio::sync::{RwLock, Semaphore};
use tokio::time::sleep;

/// It is missing, which the origin knows without asking storage.
pub const FAVICON: &str = "/favicon.ico";
/// Room for a proxy that passes a whole flood on at once.
const BACKLOG: u32 = 4096;

struct Storage {
    workers: Semaphore,
    service_time: Duration,
    /// Held for writing during a pause.
    running: RwLock<()>,
}

/// Dropping it stops it, and forgets its queue.
pub struct Origin {
    pub address: SocketAddr,
    storage: Arc<Storage>,
    _runtime: Runtime,
}

impl Origin {
    /// Serves about 100 requests a second, in the order that they came.
    pub fn fragile() -> io::Result<Self> {
        Self::start(4, Duration::from_millis(40))
    }

    /// Takes as long whatever its load.
    pub fn healthy(service_time: Duration) -> io::Result<Self> {
        Self::start(Semaphore::MAX_PERMITS, service_time)
    }

    fn start(workers: usize, service_time: Duration) -> io::Result<Self> {
        let storage: Arc<Storage> = Arc::new(Storage {
            workers: Semaphore::new(workers),
            service_time,
            running: RwLock::new(()),
        });
        let served: Arc<Storage> = storage.clone();
        let router: Router = Router::new()
            .route(FAVICON, get(StatusCode::NOT_FOUND))
            .fallback(move |url| answer(url, served.clone()));
        let runtime: Runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let _context = runtime.enter();
        let socket: TcpSocket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let address: SocketAddr = socket.local_addr()?;
        let listener = socket.listen(BACKLOG)?.tap_io(|stream| _ = stream.set_nodelay(true));
        runtime.spawn(axum::serve(listener, router).into_future());
        Ok(Self { address, storage, _runtime: runtime })
    }

    /// No work ends for this long.
    pub async fn pause(&self, time: Duration) {
        let _paused = self.storage.running.write().await;
        sleep(time).await;
    }
}

async fn answer(url: Uri, storage: Arc<Storage>) -> StatusCode {
    // On a task of its own, the work goes on after its client has gone.
    let work = tokio::spawn(async move {
        let _worker = storage.workers.acquire().await;
        sleep(storage.service_time).await;
        drop(storage.running.read().await);
    });
    match work.await {
        Ok(()) if url.path().starts_with("/pages/") => StatusCode::OK,
        Ok(()) => StatusCode::NOT_FOUND,
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
