//! Which of a request's extensions a lookup knows. One that it does not know may say who is asking.

use std::any::{TypeId, type_name};
use std::hash::{Hash, Hasher};
use std::net::SocketAddr;

use http::Extensions;

use crate::lookup::Variant;
use crate::observe::names::Names;
use crate::protocols::routing::has_at_most_peer;
use crate::protocols::type_names::for_each_type_name;

/// What frameworks put on requests and says nothing of the caller, by crate and name. Most of these
/// types are private, or are in crates that this one does not depend on.
const PLUMBING: &[(&str, &str)] = &[
    ("axum::", "::UrlParams"),
    ("axum::", "::OriginalUri"),
    ("axum::", "::MatchedPath"),
    ("axum::", "::MatchedNestedPath"),
    ("axum::", "::NestedPath"),
    ("axum_core::", "::DefaultBodyLimitKind"),
    ("hyper::", "::HeaderCaseMap"),
    ("hyper::", "::OriginalHeaderOrder"),
    ("hyper::", "::OnInformational"),
    ("hyper::", "::OnUpgrade"),
    ("hyper_util::", "::CaptureConnectionExtension"),
    ("tonic::", "::GrpcMethod"),
    ("tonic::", "::GrpcMethod<'_>"),
    ("tonic::", "::CancellationHandle"),
    ("tower_http::", "::RequestId"),
    // tonic's connection info for a stream in memory.
    ("()", "()"),
];

/// What an extension says of who is asking.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// The user has said that it tells callers apart.
    Identity,
    /// A certificate or the like, which the server adds.
    PeerCredential,
    /// An answer may depend on it, but it is no credential.
    PeerAddress,
    Ignored,
}

/// An extension type that the lookup can read.
#[derive(Clone, Copy)]
pub(crate) struct ExtensionType {
    id: TypeId,
    name: &'static str,
    role: Role,
    /// Adds what tells callers apart, and says whether the request has the extension.
    add: fn(&Extensions, &mut dyn Hasher) -> bool,
}

impl ExtensionType {
    fn new<T: 'static>(role: Role, add: fn(&Extensions, &mut dyn Hasher) -> bool) -> Self {
        Self { id: TypeId::of::<T>(), name: type_name::<T>(), role, add }
    }

    pub(crate) fn identity<T: Hash + Send + Sync + 'static>() -> Self {
        Self::new::<T>(Role::Identity, |extensions, hasher| add(extensions.get::<T>(), hasher))
    }

    pub(crate) fn ignored<T: Send + Sync + 'static>() -> Self {
        Self::new::<T>(Role::Ignored, |extensions, _| extensions.get::<T>().is_some())
    }
}

#[inline]
fn add(identity: Option<impl Hash>, mut hasher: &mut dyn Hasher) -> bool {
    hasher.write_u8(identity.is_some().into());
    let Some(identity) = identity else { return false };
    identity.hash(&mut hasher);
    true
}

/// How servers describe the peer. Its port is left out, as each connection has a new one.
fn peers() -> Vec<ExtensionType> {
    #[cfg(all(feature = "tonic", unix))]
    use tonic::transport::server::UdsConnectInfo;
    #[cfg(feature = "tonic")]
    use tonic::transport::server::{Connected, TcpConnectInfo};
    // tonic exports this type by name only once a crypto provider is chosen.
    #[cfg(feature = "tonic")]
    type TlsConnectInfo =
        <tokio_rustls::server::TlsStream<tokio::net::TcpStream> as Connected>::ConnectInfo;

    macro_rules! peer {
        ($role:ident, $type:ty, $identity:expr) => {
            ExtensionType::new::<$type>(Role::$role, |extensions, hasher| {
                add(extensions.get::<$type>().map($identity), hasher)
            })
        };
    }
    vec![
        peer!(PeerAddress, SocketAddr, SocketAddr::ip),
        #[cfg(feature = "axum")]
        peer!(PeerAddress, axum::extract::ConnectInfo<SocketAddr>, |peer| peer.ip()),
        #[cfg(feature = "tonic")]
        peer!(PeerAddress, TcpConnectInfo, |tcp| (
            tcp.remote_addr.map(|peer| peer.ip()),
            tcp.local_addr
        )),
        #[cfg(feature = "tonic")]
        peer!(PeerCredential, TlsConnectInfo, TlsConnectInfo::peer_certs),
        #[cfg(all(feature = "tonic", unix))]
        peer!(PeerCredential, UdsConnectInfo, |socket| socket.peer_cred),
    ]
}

#[derive(Clone)]
pub(crate) struct ExtensionTypes {
    /// Each at most once, so that those present can be counted.
    readable: Vec<ExtensionType>,
    pub(crate) ignored_names: Vec<String>,
}

impl Default for ExtensionTypes {
    fn default() -> Self {
        Self { readable: peers(), ignored_names: Vec::new() }
    }
}

impl ExtensionTypes {
    pub(crate) fn declare(&mut self, declared: ExtensionType) {
        self.readable.retain(|other| other.id != declared.id);
        self.readable.push(declared);
    }

    pub(super) fn contains(&self, id: TypeId) -> bool {
        self.readable.iter().any(|readable| readable.id == id)
    }

    /// Returns how many of the types with these roles the request has.
    #[inline]
    fn add(&self, roles: &[Role], extensions: &Extensions, hasher: &mut dyn Hasher) -> usize {
        let mut present: usize = 0;
        for readable in &self.readable {
            if roles.contains(&readable.role) && (readable.add)(extensions, hasher) {
                present += 1;
            }
        }
        present
    }

    #[inline]
    pub(super) fn vary_by_declared(&self, extensions: &Extensions, variant: &mut Variant) {
        self.add(&[Role::Identity], extensions, variant);
    }

    /// Returns how many other extensions the request has.
    #[inline]
    pub(super) fn vary(&self, extensions: &Extensions, variant: &mut Variant) -> usize {
        let roles = [Role::Identity, Role::PeerCredential, Role::PeerAddress, Role::Ignored];
        extensions.len() - self.add(&roles, extensions, variant)
    }

    /// Returns whether the request has any.
    pub(super) fn add_credentials(&self, extensions: &Extensions, hasher: &mut dyn Hasher) -> bool {
        self.add(&[Role::Identity, Role::PeerCredential], extensions, hasher) > 0
    }

    /// Calls `unknown` with the type name of each extension that is neither declared nor plumbing.
    pub(crate) fn for_each_unknown(&self, extensions: &Extensions, mut unknown: impl FnMut(&str)) {
        if has_at_most_peer(extensions) {
            return;
        }
        let is_plumbing = |name: &str| {
            PLUMBING.iter().any(|(start, end)| name.starts_with(start) && name.ends_with(end))
                // Not a wrapper around some other crate's type.
                && !name.trim_end_matches("<'_>").contains('<')
        };
        let is_declared = |name: &str| {
            self.readable.iter().any(|readable| readable.name == name)
                || self
                    .ignored_names
                    .iter()
                    .any(|ignored| ignored == name || ignored == Names::cut(name))
        };
        for_each_type_name(extensions, |name| {
            if !is_plumbing(name) && !is_declared(name) {
                unknown(name);
            }
        });
    }
}
