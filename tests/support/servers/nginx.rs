//! nginx, with a configuration of the test's own.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Child, Command};

use tempfile::TempDir;

use super::process::{installed, launch};

/// One process on a free loopback port. Dropping it kills it.
pub struct Nginx {
    pub address: SocketAddr,
    process: Child,
    dir: TempDir,
}

impl Nginx {
    /// `http` goes into the `http` block, and `location` into the one server's `location /`.
    pub fn start(http: &str, location: &str) -> Self {
        let dir: TempDir = TempDir::new().unwrap();
        // It logs its limit on files once it has bound its port.
        let (process, port) = launch(&dir.path().join("log"), "RLIMIT_NOFILE", |port| {
            fs::write(dir.path().join("nginx.conf"), config(port, http, location)).unwrap();
            let mut command: Command = Command::new(installed("nginx"));
            command.arg("-p").arg(dir.path()).args(["-e", "stderr", "-c", "nginx.conf"]);
            command
        });
        Self { address: (Ipv4Addr::LOCALHOST, port).into(), process, dir }
    }

    /// Its error log so far.
    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn config(port: u16, http: &str, location: &str) -> String {
    format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr notice;
        events {{ worker_connections 8192; }}
        http {{
            access_log off; keepalive_requests 1000000;
            client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
            scgi_temp_path temp; uwsgi_temp_path temp;
            {http}
            server {{
                listen 127.0.0.1:{port} backlog=4096;
                location / {{ {location} }}
            }}
        }}"
    )
}
