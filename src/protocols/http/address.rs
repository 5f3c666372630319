//! The address that a request came from.

use std::net::{IpAddr, SocketAddr};

use http::{Extensions, HeaderMap, HeaderName, HeaderValue};

use crate::caller::{Caller, DEFAULT_IPV6_PREFIX_LEN, is_public};

static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
/// Its IPv6 addresses have a port and no brackets.
const CLOUDFRONT_VIEWER_ADDRESS: &str = "cloudfront-viewer-address";
/// More proxies than any request passes.
const MAX_HOPS: usize = 16;

/// What the user has said of the proxies in front of the service.
#[derive(Clone)]
pub(crate) struct Addresses {
    /// A header that a proxy sets to the client's address.
    pub(crate) header: Option<HeaderName>,
    /// How many entries at the end of `X-Forwarded-For` the user's proxies wrote.
    pub(crate) proxies: Option<usize>,
    pub(crate) ipv6_prefix_len: u8,
}

impl Default for Addresses {
    fn default() -> Self {
        Self { header: None, proxies: None, ipv6_prefix_len: DEFAULT_IPV6_PREFIX_LEN }
    }
}

impl Addresses {
    #[inline]
    pub(super) fn caller(&self, headers: &HeaderMap, extensions: &Extensions) -> Option<Caller> {
        if let Some(name) = &self.header
            && let Some(caller) = self.caller_in_header(headers, name)
        {
            return Some(caller);
        }
        let address: IpAddr = match self.proxies {
            Some(proxies) => behind_proxies(headers, proxies).or_else(|| peer(extensions))?,
            None => last_public(headers, peer(extensions))?,
        };
        Some(Caller::network(address, self.ipv6_prefix_len))
    }

    fn caller_in_header(&self, headers: &HeaderMap, name: &HeaderName) -> Option<Caller> {
        let value: &HeaderValue = headers.get_all(name).iter().next_back()?;
        let address: Option<IpAddr> = if name.as_str() == CLOUDFRONT_VIEWER_ADDRESS {
            client_ip::cloudfront_viewer_address(headers).ok()
        } else {
            entries_from_end(value).next().and_then(parse)
        };
        Some(match address {
            Some(address) => Caller::network(address, self.ipv6_prefix_len),
            None => Caller::unverified(value),
        })
    }
}

/// Each proxy adds its own peer to the end of `X-Forwarded-For`. So the outermost proxy wrote this
/// entry, and the client may have written any before it.
fn behind_proxies(headers: &HeaderMap, proxies: usize) -> Option<IpAddr> {
    parse(forwarded_from_end(headers).nth(proxies.checked_sub(1)?)?)
}

/// A guess for when the number of proxies is unknown: that the private addresses are the user's.
#[inline]
fn last_public(headers: &HeaderMap, peer: Option<IpAddr>) -> Option<IpAddr> {
    if peer.is_some_and(is_public) {
        return peer;
    }
    let mut last: Option<IpAddr> = None;
    for hop in forwarded_from_end(headers).take(MAX_HOPS).filter_map(parse) {
        if is_public(hop) {
            return Some(hop);
        }
        last.get_or_insert(hop);
    }
    last.or(peer)
}

/// Entry by entry, since a parser of the whole list gives up on any junk that a client put first.
#[inline]
fn forwarded_from_end(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    headers.get_all(&X_FORWARDED_FOR).into_iter().rev().flat_map(entries_from_end)
}

#[inline]
pub(super) fn entries_from_end(list: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    list.as_bytes().rsplit(|&byte| byte == b',')
}

/// An entry of the address header `name`, less any port.
pub(super) fn without_port<'a>(name: &HeaderName, entry: &'a [u8]) -> &'a [u8] {
    let Some(colon) = entry.iter().rposition(|&byte| byte == b':') else { return entry };
    let has_port: bool = name.as_str() == CLOUDFRONT_VIEWER_ADDRESS
        || text(entry).is_some_and(|text| text.parse::<SocketAddr>().is_ok());
    if has_port { &entry[..colon] } else { entry }
}

#[inline]
fn peer(extensions: &Extensions) -> Option<IpAddr> {
    #[cfg(feature = "axum")]
    if let Some(peer) = extensions.get::<axum::extract::ConnectInfo<SocketAddr>>() {
        return Some(peer.ip());
    }
    #[cfg(feature = "tonic")]
    if let Some(tcp) = extensions.get::<tonic::transport::server::TcpConnectInfo>() {
        return tcp.remote_addr.map(|peer| peer.ip());
    }
    extensions.get().map(SocketAddr::ip)
}

/// Azure's proxies add the port.
#[inline]
fn parse(entry: &[u8]) -> Option<IpAddr> {
    let text: &str = text(entry)?;
    text.parse().or_else(|_| text.parse().map(|peer: SocketAddr| peer.ip())).ok()
}

#[inline]
fn text(entry: &[u8]) -> Option<&str> {
    str::from_utf8(entry.trim_ascii()).ok()
}
