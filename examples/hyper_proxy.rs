//! A reverse proxy that shields a weak HTTP API from requests for what it does not have. It
//! remembers 404s, and while misses keep the API busy, it makes callers who mostly miss wait.
//!
//! ```sh
//! cargo run --example hyper_proxy -- --upstream http://127.0.0.1:3000
//! curl -i http://127.0.0.1:8080/nope    # twice: the second answer has an Age header
//! ```

use std::convert::Infallible;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use http::header::{CONNECTION, COOKIE, HOST, TRANSFER_ENCODING};
use http::uri::{Authority, Scheme};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, Uri, Version};
use http_body_util::{Either, Full};
use hyper::body::{Body, Bytes, Incoming};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::net::TcpListener;
use tower::limit::ConcurrencyLimitLayer;
use tower::timeout::error::Elapsed;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};
use tower_miss_guard::http::by_url;
use tower_miss_guard::{Keyspace, Mode};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const X_REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

/// RFC 9110 sections 7.6.1 and 11.7.
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authenticate",
    "proxy-authentication-info",
    "proxy-authorization",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// A reverse proxy for HTTP/1.1 and h2c that keeps requests for missing URLs from crowding out others.
#[derive(Parser)]
struct Args {
    /// The address to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// The server to shield, as http://HOST[:PORT]
    #[arg(long, value_name = "URL", value_parser = parse_upstream)]
    upstream: Authority,
    /// How long a "not found" is remembered, in place of the crate's default lifetime
    #[arg(long, value_name = "SECS", value_parser = clap::value_parser!(u64).range(1..))]
    ttl: Option<u64>,
    /// A request header that "not found" does not depend on; may be repeated
    #[arg(long, value_name = "NAME")]
    ignore_header: Vec<HeaderName>,
    /// Make a write forget only its own URL, Location and Content-Location, not every URL
    #[arg(long)]
    narrow_writes: bool,
    /// The most misses a second to pass on, for an upstream with a quota or a bill
    #[arg(long, value_name = "N")]
    misses_per_second: Option<f64>,
    /// enforce; shadow, which only counts what it would replay or hold back; or off
    #[arg(long, default_value_t)]
    mode: Mode,
    /// The most requests of any kind that wait for the upstream at once
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    concurrency_limit: Option<u16>,
}

fn parse_upstream(url: &str) -> Result<Authority, BoxError> {
    let url: Uri = url.parse()?;
    let is_origin =
        url.scheme() == Some(&Scheme::HTTP) && url.path() == "/" && url.query().is_none();
    match url.authority() {
        Some(authority) if is_origin && !authority.as_str().contains('@') => Ok(authority.clone()),
        _ => Err("expected http://HOST[:PORT], with no user, path or query".into()),
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(false).init();
    let Err(error) = run(args).await;
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

async fn run(args: Args) -> Result<Infallible, BoxError> {
    let mut urls = Keyspace::urls().mode(args.mode);
    if let Some(ttl) = args.ttl {
        urls = urls.negative_ttl(Duration::from_secs(ttl));
    }
    if let Some(rate) = args.misses_per_second {
        urls = urls.misses_per_second(rate);
    }
    // The upstream learns a peer's address only from a header, so it is headers that split 404s.
    let mut lookup = by_url().ignore_extension::<SocketAddr>();
    if args.narrow_writes {
        lookup = lookup.narrow_writes();
    }
    for name in args.ignore_header {
        lookup = lookup.ignore_header(name);
    }

    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let shielded = ServiceBuilder::new()
        .layer(urls.start()?.protect(lookup))
        // Beneath the guard, which would take the last entry for the caller behind a private peer.
        .map_request(with_peer_as_last_hop)
        .option_layer(args.concurrency_limit.map(|limit| ConcurrencyLimitLayer::new(limit.into())))
        .timeout(ANSWER_TIMEOUT)
        .service(Client::builder(TokioExecutor::new()).build(connector));

    let listener = TcpListener::bind(args.listen)
        .await
        .map_err(|error| format!("cannot listen on {}: {error}", args.listen))?;
    println!("listening on {}", listener.local_addr()?);
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http1().timer(TokioTimer::new());
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            // Out of file descriptors, most likely, until some connections close.
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let server = server.clone();
        let upstream: Authority = args.upstream.clone();
        let shielded = shielded.clone();
        let service = hyper::service::service_fn(move |request| {
            proxy(request, peer, upstream.clone(), shielded.clone())
        });
        tokio::spawn(async move {
            stream.set_nodelay(true)?;
            server.serve_connection(TokioIo::new(stream), service).await
        });
    }
}

async fn proxy<B>(
    request: Request<Incoming>,
    peer: SocketAddr,
    upstream: Authority,
    shielded: impl Service<Request<Incoming>, Response = Response<B>, Error = BoxError>,
) -> Result<Response<Either<B, Full<Bytes>>>, Infallible> {
    // Rewriting comes first, so that an entry is stored under the very request that was answered.
    let Ok(request) = for_upstream(request, peer, upstream) else {
        return Ok(own_answer(StatusCode::BAD_REQUEST));
    };
    Ok(match shielded.oneshot(request).await {
        Ok(mut response) => {
            strip_hop_by_hop(response.headers_mut());
            *response.version_mut() = Version::HTTP_11;
            response.map(Either::Left)
        }
        Err(error) if error.is::<Elapsed>() => own_answer(StatusCode::GATEWAY_TIMEOUT),
        Err(error) => {
            tracing::warn!(?error, "the upstream did not answer");
            own_answer(StatusCode::BAD_GATEWAY)
        }
    })
}

fn own_answer<B>(status: StatusCode) -> Response<Either<B, Full<Bytes>>> {
    let mut response = Response::new(Either::Right(format!("{status}\n").into()));
    *response.status_mut() = status;
    response
}

/// The same request as HTTP/1.1, addressed to the upstream, with the client's own `Host`.
fn for_upstream(
    request: Request<Incoming>,
    peer: SocketAddr,
    upstream: Authority,
) -> Result<Request<Incoming>, BoxError> {
    let (mut head, body) = request.into_parts();
    let target = head.uri.path_and_query().filter(|target| target.path().starts_with('/'));
    let target = target.ok_or("the target is not a path")?.clone();
    // HTTP/2 names the host in the URI, and that overrides `Host`.
    let host = match head.uri.authority() {
        Some(authority) => Some(HeaderValue::from_str(authority.as_str())?),
        None => head.headers.get(HOST).cloned(),
    };
    strip_hop_by_hop(&mut head.headers);
    if let Some(host) = host {
        head.headers.insert(HOST, host);
    }
    // HTTP/2 may split the cookies, and HTTP/1.1 must get them as one (RFC 9113 section 8.2.3).
    let cookies: Vec<_> = head.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1 {
        let joined = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))?;
        head.headers.insert(COOKIE, joined);
    }
    // Unless told, the client drops a GET's body of unknown length.
    if !body.is_end_stream() && body.size_hint().exact().is_none() {
        head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    // Anyone can write these two, so the upstream gets them only with the peer's address as well.
    if head.headers.contains_key(X_FORWARDED_FOR) || head.headers.contains_key(X_REAL_IP) {
        head.headers.insert(X_REAL_IP, peer.ip().to_canonical().to_string().try_into()?);
    }
    // The miss limit tells callers apart by this.
    head.extensions.insert(peer);
    head.uri =
        Uri::builder().scheme(Scheme::HTTP).authority(upstream).path_and_query(target).build()?;
    head.version = Version::HTTP_11;
    Ok(Request::from_parts(head, body))
}

/// The upstream may trust the last entry of `X-Forwarded-For`, so a client must not write that one.
fn with_peer_as_last_hop(mut request: Request<Incoming>) -> Request<Incoming> {
    let headers = request.headers_mut();
    if let Some(peer) = headers.get(X_REAL_IP) {
        let hops = headers.get_all(X_FORWARDED_FOR).into_iter().chain([peer]);
        let hops = hops.map(HeaderValue::as_bytes).collect::<Vec<_>>().join(&b", "[..]);
        headers.insert(X_FORWARDED_FOR, hops.try_into().expect("each part is a header's value"));
    }
    request
}

fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let named: Vec<_> = headers
        .get_all(CONNECTION)
        .iter()
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b','))
        .filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok())
        .collect();
    for name in named.into_iter().chain(HOP_BY_HOP.map(HeaderName::from_static)) {
        headers.remove(name);
    }
}
