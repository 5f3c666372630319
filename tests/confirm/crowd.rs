//! Callers of a [`Site`], told apart by their addresses.

use std::net::Ipv4Addr;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::support::client::{Answer, request};
use crate::support::site::Site;

/// No table has an id from here on.
pub const MISSING: u64 = 1_000_000;

pub fn ask(site: &Site, caller: u64, line: &str) -> impl Future<Output = Answer> + Send + use<> {
    let address: String = Ipv4Addr::from_bits(0x2000_0000 + caller as u32).to_string();
    site.send(request(line, &[("x-forwarded-for", &address)]))
}

/// Asks for a new missing id under `prefix` after each `gap`, from ever new addresses.
pub fn flood(site: &Site, prefix: &'static str, gap: Duration) -> JoinHandle<()> {
    let site: Site = site.clone();
    tokio::spawn(async move {
        for id in MISSING.. {
            tokio::spawn(ask(&site, id, &format!("GET {prefix}/{id}")));
            sleep(gap).await;
        }
    })
}
