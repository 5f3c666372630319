//! Who sent a request.

use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZero;
use std::sync::LazyLock;

use crate::label::Label;

/// One subscriber gets at least a /64.
pub(crate) const DEFAULT_IPV6_PREFIX_LEN: u8 = 64;

/// Who sent a request. The [miss limit](crate::MissLimitLayer) keeps a score for each caller, and the
/// [report](crate::report::MissingKeys::callers) names those with the most misses.
///
/// A caller only decides a request's place in a queue. It never changes which records are served.
///
/// A [named](Self::named) or [secret](Self::secret) caller is an *account*. The limit judges a new account
/// by how other accounts have fared, so make one only of something that you have authenticated.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Caller(Identity);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Identity {
    Ipv4(Ipv4Addr),
    Ipv6 {
        prefix: Ipv6Addr,
        len: u8,
    },
    Name(Label),
    Fingerprint(u64),
    /// The fingerprint of text that a client may have made up.
    Unverified(u64),
}

impl Caller {
    /// The caller at an IP address. All of an IPv6 /64 is one caller, as one host can use all of it.
    #[inline]
    pub fn address(address: IpAddr) -> Self {
        Self::network(address, DEFAULT_IPV6_PREFIX_LEN)
    }

    /// `ipv6_prefix_len` is at most 128.
    #[inline]
    pub(crate) fn network(address: IpAddr, ipv6_prefix_len: u8) -> Self {
        match address.to_canonical() {
            IpAddr::V4(v4) => Self(Identity::Ipv4(v4)),
            IpAddr::V6(v6) => {
                let host_bits: u128 = u128::MAX.unbounded_shr(ipv6_prefix_len.into());
                let prefix: Ipv6Addr = Ipv6Addr::from_bits(v6.to_bits() & !host_bits);
                Self(Identity::Ipv6 { prefix, len: ipv6_prefix_len })
            }
        }
    }

    /// A caller that the report may name, such as a tenant. It shows the first 64 bytes.
    pub fn named(name: impl AsRef<[u8]>) -> Self {
        Self(Identity::Name(Label::new(name.as_ref())))
    }

    /// A caller known by something that must not be shown, such as an API key. The report shows a
    /// fingerprint, which is the same only within this process.
    pub fn secret(secret: impl Hash) -> Self {
        Self(Identity::Fingerprint(fingerprint(secret)))
    }

    /// A caller known by a header's value. It is no account, since nothing has checked it.
    pub(crate) fn unverified(value: impl Hash) -> Self {
        Self(Identity::Unverified(fingerprint(value)))
    }

    #[inline]
    pub(crate) fn id(&self) -> CallerId {
        static HASHER: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
        let kind: CallerKind = match self.0 {
            Identity::Ipv4(address) => CallerKind::of_address(address.into()),
            Identity::Ipv6 { prefix, .. } => CallerKind::of_address(prefix.into()),
            Identity::Unverified(_) => CallerKind::PublicAddress,
            Identity::Name(_) | Identity::Fingerprint(_) => CallerKind::Account,
        };
        CallerId::new(HASHER.hash_one(self), kind)
    }
}

fn fingerprint(value: impl Hash) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one(value)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallerKind {
    PublicAddress = 1,
    PrivateAddress = 2,
    /// Named by the application, as a tenant or an authenticated user is.
    Account = 3,
}

impl CallerKind {
    #[inline]
    fn of_address(address: IpAddr) -> Self {
        if is_public(address) { Self::PublicAddress } else { Self::PrivateAddress }
    }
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
        // The prefix of `::1` is `::`.
        IpAddr::V6(v6) => {
            v6.is_loopback()
                || v6.is_unspecified()
                || v6.is_unique_local()
                || v6.is_unicast_link_local()
        }
    };
    !is_private
}

impl Hash for Caller {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.0 {
            Identity::Ipv4(v4) => state.write_u32(v4.to_bits()),
            Identity::Ipv6 { prefix, .. } => state.write_u128(prefix.to_bits()),
            Identity::Name(name) => name.hash(state),
            Identity::Fingerprint(hash) | Identity::Unverified(hash) => state.write_u64(*hash),
        }
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Identity::Ipv4(v4) => v4.fmt(f),
            Identity::Ipv6 { prefix, len } => write!(f, "{prefix}/{len}"),
            Identity::Name(name) => name.fmt(f),
            Identity::Fingerprint(hash) | Identity::Unverified(hash) => {
                write!(f, "#{:08x}", hash >> 32)
            }
        }
    }
}

impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Caller({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_application_names_is_an_account() {
        assert_eq!(Caller::named("shop").id().kind(), CallerKind::Account);
        assert_eq!(Caller::secret("key").id().kind(), CallerKind::Account);
        assert_eq!(Caller::unverified("junk").id().kind(), CallerKind::PublicAddress);
    }

    #[test]
    fn a_private_address_stays_private_when_it_is_cut_to_its_prefix() {
        for address in ["::1", "fd00::1", "fe80::1", "::ffff:10.0.0.1"] {
            let caller: Caller = Caller::address(address.parse().unwrap());
            assert_eq!(caller.id().kind(), CallerKind::PrivateAddress, "{address}");
        }
    }
}
