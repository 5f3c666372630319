//! The key of the drop-in: a URL's path.

use std::borrow::Cow;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use http::header::{CONTENT_LOCATION, LOCATION};
use http::{HeaderMap, Uri};
use iri_string::types::{IriAbsoluteStr, IriReferenceStr};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use super::locate::{Locate, Located};
use super::options::HttpLookup;
use crate::key::{DecodeKey, EncodedKey, Key, KeyBytes};
use crate::keyspace::announce::Announcement;
use crate::keyspace::builder::KeyspaceBuilder;
use crate::keyspace::handle::Keyspace;
use crate::lookup::Variant;
use crate::protocols::head::Head;

/// A lookup whose key is the URL's path. With [`Keyspace::urls`], it is the *drop-in*: it
/// remembers the 404s of a whole site, puts it behind the miss limit, and needs no other set-up.
///
/// The layer cannot know which pages `POST /signup` creates. So it forgets every 404 when a write
/// passes through it. A page that is created in any other way shows once its 404
/// [expires](KeyspaceBuilder::negative_ttl).
///
/// ```
/// use tower_miss_guard::{Keyspace, http::by_url};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let urls = Keyspace::urls().start()?;
/// let layer = urls.protect(by_url().read_only_post("/search"));
///
/// // For a record made elsewhere:
/// urls.invalidate_url("/users/7").await?;
/// # Ok(()) }
/// ```
///
/// In an axum app this needs the crate's `axum` feature, to see through nested routers.
pub fn by_url() -> HttpLookup<UrlPath> {
    HttpLookup { writes_anywhere: true, ..HttpLookup::new(ByUrl) }
}

impl HttpLookup<UrlPath> {
    /// Makes a write forget only the 404s for its own path, and for the paths in its response's
    /// `Location` and `Content-Location`. Any other URL that it creates stays 404 until that expires.
    pub fn narrow_writes(self) -> Self {
        Self { writes_anywhere: false, ..self }
    }
}

/// A URL's path, reduced so that all its spellings are one key.
///
/// Scheme, host and query are left out, percent-escapes are decoded, and `.`, `..` and empty
/// segments are resolved. So `/a/b` and `/a//b/` are one key, and announcing either announces both.
/// A remembered answer is still replayed only for the exact URL that got it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct UrlPath(Vec<u8>);

impl UrlPath {
    /// Takes a path or a whole URL.
    pub fn new(url: &str) -> Self {
        let url: &str = url.split(['?', '#']).next().unwrap_or_default();
        let path: &str = match url.split_once("://") {
            Some((scheme, rest)) if !scheme.contains('/') => {
                rest.find('/').map_or("", |start| &rest[start..])
            }
            _ => url,
        };
        Self(encode(path).as_bytes().to_vec())
    }

    /// The reduced path, which a confirm query looks for.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for UrlPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "UrlPath(\"{}\")", self.0.escape_ascii())
    }
}

impl Key for UrlPath {
    fn kind() -> String {
        "path".into()
    }

    fn encode(&self, out: &mut KeyBytes) {
        out.push(&self.0);
    }

    fn is_encoding(bytes: &[u8]) -> bool {
        resolve(bytes).as_bytes() == bytes
    }
}

impl DecodeKey for UrlPath {
    fn decode(bytes: &[u8]) -> Option<Self> {
        Some(Self(bytes.to_vec()))
    }
}

#[inline]
fn encode(path: &str) -> EncodedKey<UrlPath> {
    let may_change = |pair: &[u8]| matches!(pair, [b'/', b'/' | b'.'] | [_, b'%']);
    if path.starts_with('/') && !path.ends_with('/') && !path.as_bytes().windows(2).any(may_change)
    {
        return EncodedKey::written(|out| out.push(path.as_bytes()));
    }
    resolve(&Cow::from(percent_decode_str(path)))
}

#[inline]
fn resolve(path: &[u8]) -> EncodedKey<UrlPath> {
    EncodedKey::written(|out| {
        for segment in path.split(|&byte| byte == b'/') {
            match segment {
                b"" | b"." => {}
                b".." => out.0.truncate(out.0.iter().rposition(|&byte| byte == b'/').unwrap_or(0)),
                _ => {
                    out.0.push(b'/');
                    out.push(segment);
                }
            }
        }
        if out.0.is_empty() {
            out.0.push(b'/');
        }
    })
}

impl Keyspace<UrlPath> {
    /// A keyspace named `urls`, for [`by_url`].
    pub fn urls() -> KeyspaceBuilder<UrlPath> {
        Self::builder("urls")
    }

    /// Forgets the 404s for a path or URL, in all its spellings and with any host or query. It
    /// also adds the path to the filter, if there is one.
    ///
    /// # Errors
    ///
    /// Only with a feed that cannot be reached. See [`Announcement`].
    pub fn invalidate_url(&self, url: &str) -> Announcement {
        self.created(&UrlPath::new(url))
    }
}

struct ByUrl;

impl Locate<UrlPath> for ByUrl {
    fn key(&self, head: &mut Head<'_>) -> Located<UrlPath> {
        Located::Key(UrlPath::new(head.target().path()))
    }

    #[inline]
    fn encoded(&self, head: &mut Head<'_>) -> Located<EncodedKey<UrlPath>> {
        let uri: &Uri = head.target();
        let mut key: EncodedKey<UrlPath> = encode(uri.path());
        if let Some(query) = uri.query() {
            key.qualifier = BuildHasherDefault::<DefaultHasher>::new().hash_one(query);
        }
        Located::Key(key)
    }

    fn is_surely_lookup(&self, _: &Head<'_>) -> bool {
        true
    }

    fn qualifies_key(&self) -> bool {
        true
    }

    fn variant_for_all_callers(&self, head: &mut Head<'_>, variant: &mut Variant) {
        head.vary_by_url(variant);
        variant
            .field(head.headers().get(http::header::HOST).map_or(&[][..], |host| host.as_bytes()));
    }

    /// The filter may list either name of a rewritten path.
    fn may_reject(&self, head: &Head<'_>) -> bool {
        !head.is_rewritten()
    }

    fn named_by_response(&self, target: &Uri, headers: &HeaderMap) -> Vec<EncodedKey<UrlPath>> {
        let base: String = format!("http://host{}", escaped(target.path().as_bytes()));
        let resolve =
            |reference: &str| match (IriReferenceStr::new(reference), IriAbsoluteStr::new(&base)) {
                (Ok(reference), Ok(base)) => {
                    UrlPath::new(&reference.resolve_against(base).to_string())
                }
                // A stray `%`, or an IPv6 host with its brackets escaped.
                _ => UrlPath::new(reference),
            };
        let references = [LOCATION, CONTENT_LOCATION].map(|name| headers.get_all(name));
        let references = references.into_iter().flatten();
        references.map(|value| EncodedKey::new(&resolve(&escaped(value.as_bytes())))).collect()
    }
}

/// Servers send spaces and brackets that no URI may hold, and clients follow them.
fn escaped(reference: &[u8]) -> Cow<'_, str> {
    const BRACKETS: &AsciiSet =
        &CONTROLS.add(b'<').add(b'>').add(b'[').add(b']').add(b'{').add(b'}');
    const ILLEGAL: &AsciiSet =
        &BRACKETS.add(b' ').add(b'"').add(b'\\').add(b'^').add(b'`').add(b'|');
    percent_encode(reference, ILLEGAL).into()
}
