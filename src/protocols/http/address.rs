//! The address that a request came from.

use std::net::{IpAddr, SocketAddr};

use http::{Extensions, HeaderMap, HeaderName, HeaderValue};

use crate::caller::{Caller, is_public};

static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
/// More proxies than any request passes.
const MAX_HOPS: usize = 16;

/// The peer, unless that is one of the user's own proxies. Each proxy adds its own peer to the end of
/// `X-Forwarded-For`, so the last public entry is the first that a client cannot have written.
#[inline]
pub(super) fn caller_by_address(headers: &HeaderMap, extensions: &Extensions) -> Option<Caller> {
    let peer = peer(extensions);
    if peer.is_some_and(is_public) {
        return peer.map(Caller::address);
    }
    // Entry by entry, since a parser of the whole list gives up on any junk that a client put first.
    let lines = headers.get_all(&X_FORWARDED_FOR).into_iter().rev();
    let entries = lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','));
    let mut hops = entries.take(MAX_HOPS).filter_map(parse).peekable();
    let last = hops.peek().copied();
    hops.find(|&hop| is_public(hop)).or(last).or(peer).map(Caller::address)
}

pub(crate) fn caller_by_value(value: &HeaderValue) -> Caller {
    parse(value.as_bytes()).map_or_else(|| Caller::secret(value), Caller::address)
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
fn parse(entry: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(entry.trim_ascii()).ok()?;
    text.parse().or_else(|_| text.parse().map(|peer: SocketAddr| peer.ip())).ok()
}
