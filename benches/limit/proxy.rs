//! The proxies that are compared, each as a process.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::{fs, io};

use tempfile::TempDir;

use crate::examples::Server;
use crate::process::{installed, launch};

#[derive(Clone, Copy, PartialEq)]
pub enum Setup {
    Unguarded,
    ConcurrencyLimit,
    Nginx,
    MissLimit,
}

/// Dropping it kills it.
pub struct Proxy {
    pub server: Server,
    _files: TempDir,
}

impl Setup {
    pub const ALL: [Self; 4] =
        [Self::Unguarded, Self::ConcurrencyLimit, Self::Nginx, Self::MissLimit];

    pub fn name(self) -> &'static str {
        match self {
            Self::Unguarded => "unguarded",
            Self::ConcurrencyLimit => "64 at a time",
            Self::Nginx => "nginx limit_req",
            Self::MissLimit => "miss limit",
        }
    }

    pub fn start(self, origin: SocketAddr) -> io::Result<Proxy> {
        let (files, upstream) = (TempDir::new()?, format!("--upstream=http://{origin}"));
        let example =
            |flags: &[&str]| Server::start("hyper_proxy", &[&[&*upstream], flags].concat());
        let server = match self {
            Self::Unguarded => example(&["--mode=off"]),
            Self::ConcurrencyLimit => example(&["--mode=off", "--concurrency-limit=64"]),
            Self::Nginx => nginx(origin, &files),
            Self::MissLimit => example(&[]),
        };
        Ok(Proxy { server, _files: files })
    }
}

fn nginx(origin: SocketAddr, files: &TempDir) -> Server {
    // It logs its limit on files once it has bound its port.
    let (process, port) = launch(&files.path().join("log"), "RLIMIT_NOFILE", |port| {
        fs::write(files.path().join("nginx.conf"), nginx_config(port, origin)).unwrap();
        let mut command = Command::new(installed("nginx"));
        command.arg("-p").arg(files.path()).args(["-e", "stderr", "-c", "nginx.conf"]);
        command
    });
    Server { address: (Ipv4Addr::LOCALHOST, port).into(), process }
}

/// Each address may send 10 requests a second, in bursts of 20.
fn nginx_config(port: u16, origin: SocketAddr) -> String {
    format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr notice;
        events {{ worker_connections 8192; }}
        http {{
            access_log off; keepalive_requests 1000000;
            client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
            scgi_temp_path temp; uwsgi_temp_path temp;
            limit_req_zone $binary_remote_addr zone=callers:10m rate=10r/s;
            limit_req_log_level info;
            upstream origin {{ server {origin}; keepalive 256; }}
            server {{
                listen 127.0.0.1:{port};
                location / {{
                    limit_req zone=callers burst=20 nodelay;
                    proxy_pass http://origin;
                    proxy_http_version 1.1;
                    proxy_set_header Connection '';
                }}
            }}
        }}"
    )
}
