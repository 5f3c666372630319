//! A connection from a chosen loopback address, so that the proxy sees many callers.

use std::net::{Ipv4Addr, SocketAddr};

use http::header::HOST;
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use tokio::net::TcpSocket;
use tower_miss_guard::BoxError;

/// Each has the addresses `127.N.0.0/16` to itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Group {
    Regulars = 1,
    Newcomers,
    Flooders,
    Job,
}

pub struct Client(SendRequest<String>);

impl Client {
    pub async fn connect(proxy: SocketAddr, group: Group, caller: u16) -> Result<Self, BoxError> {
        let [high, low] = caller.to_be_bytes();
        let socket: TcpSocket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::new(127, group as u8, high, low), 0).into())?;
        let (requests, connection) = handshake(TokioIo::new(socket.connect(proxy).await?)).await?;
        tokio::spawn(connection);
        Ok(Self(requests))
    }

    pub async fn get(&mut self, path: &str) -> Result<StatusCode, BoxError> {
        self.0.ready().await?;
        let request = Request::get(path).header(HOST, "bench").body(String::new())?;
        let (head, body) = self.0.send_request(request).await?.into_parts();
        body.collect().await?;
        Ok(head.status)
    }
}

/// A page that exists, and that nobody has asked for.
pub fn new_page() -> String {
    format!("/pages/{:x}", fastrand::u64(..))
}

/// A page that does not exist, and that nobody has asked for.
pub fn missing_page() -> String {
    format!("/missing/{:x}", fastrand::u64(..))
}
