//! Who sent a request.

use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZero;
use std::sync::LazyLock;

use crate::label::Label;

/// Who sent a request. The [miss limit](crate::MissLimitLayer) keeps a score for each caller, and the
/// [report](crate::report::MissingKeys::callers) names those with the most misses.
///
/// A caller only decides a request's place in a queue. It never changes which records are served.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Caller(Identity);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Identity {
    Address(IpAddr),
    Name(Label),
    Fingerprint(u64),
}

impl Caller {
    /// The caller at an IP address. All of an IPv6 /64 is one caller, as one host can use all of it.
    #[inline]
    pub fn address(address: IpAddr) -> Self {
        Self(Identity::Address(match address.to_canonical() {
            IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into(),
            v4 => v4,
        }))
    }

    /// A caller that the report may name, such as a tenant. It shows the first 64 bytes.
    pub fn named(name: impl AsRef<[u8]>) -> Self {
        Self(Identity::Name(Label::new(name.as_ref())))
    }

    /// A caller known by something that must not be shown, such as an API key. The report shows a
    /// fingerprint, which is the same only within this process.
    pub fn secret(secret: impl Hash) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(Identity::Fingerprint(HASHER.hash_one(secret)))
    }

    #[inline]
    pub(crate) fn id(&self) -> CallerId {
        static HASHER: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
        let kind: CallerKind = match self.0 {
            Identity::Address(address) if is_public(address) => CallerKind::PublicAddress,
            Identity::Address(_) => CallerKind::PrivateAddress,
            Identity::Name(_) | Identity::Fingerprint(_) => CallerKind::Account,
        };
        CallerId::new(HASHER.hash_one(self), kind)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallerKind {
    PublicAddress = 1,
    PrivateAddress = 2,
    /// Named by the application, as a tenant or an authenticated user is.
    Account = 3,
}

/// A [`Caller`] in eight bytes: its seeded hash, with its kind in the two lowest bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CallerId(NonZero<u64>);

impl CallerId {
    #[inline]
    pub(crate) fn new(hash: u64, kind: CallerKind) -> Self {
        Self(NonZero::new(hash << 2 | kind as u64).expect("no kind is zero"))
    }

    /// Only the low 62 bits are used.
    #[inline]
    pub(crate) fn hash(self) -> u64 {
        self.0.get() >> 2
    }

    #[inline]
    pub(crate) fn kind(self) -> CallerKind {
        match self.0.get() & 3 {
            1 => CallerKind::PublicAddress,
            2 => CallerKind::PrivateAddress,
            _ => CallerKind::Account,
        }
    }
}

#[inline]
pub(crate) fn is_public(address: IpAddr) -> bool {
    let is_private: bool = match address.to_canonical() {
        // Some clusters number their pods from 100.64.0.0/10, the shared address space.
        IpAddr::V4(v4) => {
            let is_shared: bool = matches!(v4.octets(), [100, 64..128, ..]);
            v4.is_loopback() || v4.is_private() || v4.is_link_local() || is_shared
        }
        IpAddr::V6(v6) => v6.is_loopback() || v6.is_unique_local() || v6.is_unicast_link_local(),
    };
    !is_private
}

impl Hash for Caller {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.0 {
            Identity::Address(IpAddr::V4(v4)) => state.write_u32(v4.to_bits()),
            Identity::Address(IpAddr::V6(v6)) => state.write_u128(v6.to_bits()),
            Identity::Name(name) => name.hash(state),
            Identity::Fingerprint(hash) => state.write_u64(*hash),
        }
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Identity::Address(IpAddr::V4(v4)) => v4.fmt(f),
            Identity::Address(IpAddr::V6(v6)) => write!(f, "{v6}/64"),
            Identity::Name(name) => name.fmt(f),
            Identity::Fingerprint(hash) => write!(f, "#{:08x}", hash >> 32),
        }
    }
}

impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Caller({self})")
    }
}
