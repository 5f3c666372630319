//! The proxies that are compared, each as a process.

use std::net::SocketAddr;

use crate::examples::Server;
use crate::nginx::Nginx;

#[derive(Clone, Copy, PartialEq)]
pub enum Setup {
    Unguarded,
    ConcurrencyLimit,
    Nginx,
    MissLimit,
}

/// Dropping it kills it.
pub enum Proxy {
    Example(Server),
    Nginx(Nginx),
}

impl Proxy {
    pub fn address(&self) -> SocketAddr {
        match self {
            Self::Example(server) => server.address,
            Self::Nginx(nginx) => nginx.address,
        }
    }
}

impl Setup {
    /// The control comes first in each.
    pub const ALL: &[Self] =
        &[Self::Unguarded, Self::ConcurrencyLimit, Self::Nginx, Self::MissLimit];
    pub const WITHOUT_PEERS: &[Self] = &[Self::Unguarded, Self::MissLimit];

    pub fn name(self) -> &'static str {
        match self {
            Self::Unguarded => "unguarded",
            Self::ConcurrencyLimit => "64 at a time",
            Self::Nginx => "nginx limit_req",
            Self::MissLimit => "miss limit",
        }
    }

    pub fn start(self, origin: SocketAddr) -> Proxy {
        match self {
            Self::Unguarded => example(origin, &["--mode=off"]),
            Self::ConcurrencyLimit => example(origin, &["--mode=off", "--concurrency-limit=64"]),
            Self::Nginx => nginx(origin),
            Self::MissLimit => example(origin, &[]),
        }
    }
}

fn example(origin: SocketAddr, flags: &[&str]) -> Proxy {
    let upstream: String = format!("--upstream=http://{origin}");
    Proxy::Example(Server::start("hyper_proxy", &[&[upstream.as_str()], flags].concat()))
}

/// Each address may send 10 requests a second, in bursts of 20.
fn nginx(origin: SocketAddr) -> Proxy {
    let http: String = format!(
        "limit_req_zone $binary_remote_addr zone=callers:10m rate=10r/s;
        limit_req_log_level info;
        limit_req_status 429;
        upstream origin {{ server {origin}; keepalive 256; }}"
    );
    let location: &str = "limit_req zone=callers burst=20 nodelay;
        proxy_pass http://origin;
        proxy_http_version 1.1;
        proxy_set_header Connection '';";
    Proxy::Nginx(Nginx::start(&http, location))
}
