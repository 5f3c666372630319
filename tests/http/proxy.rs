//! The `hyper_proxy` example, end to end.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};
use tower::{BoxError, service_fn};

use crate::support::client::{Fields, PROTOCOLS, Protocol, request};
use crate::support::time::{ms, secs};
use crate::support::{Server, example, serve, until};

/// Longer than any test, however busy the machine.
const LONG_TTL: [&str; 1] = ["--ttl=3600"];

#[derive(Default)]
struct Upstream {
    calls: AtomicUsize,
    is_down: AtomicBool,
    /// Serves the requests with the query `costly`, one at a time.
    worker: tokio::sync::Mutex<()>,
}

impl Upstream {
    /// A GET is 404 and a write 201. The body tells what arrived.
    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<String>, BoxError> {
        self.calls.fetch_add(1, SeqCst);
        if self.is_down.load(SeqCst) {
            return Err("the connection closes with no answer".into());
        }
        if request.uri().query() == Some("slow") {
            std::future::pending::<()>().await;
        }
        if request.uri().query() == Some("costly") {
            let _turn = self.worker.lock().await;
            sleep(ms(50)).await;
        }
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        Ok(Response::builder()
            .status(if head.method.is_safe() { 404 } else { 201 })
            .header("connection", "x-upstream-hop")
            .header("x-upstream-hop", "1")
            .header("keep-alive", "timeout=5")
            .body(format!("{} {} {:?} {body:?}", head.method, head.uri, head.headers))?)
    }
}

struct Proxy {
    server: Server,
    upstream: Arc<Upstream>,
}

fn start_before(upstream: SocketAddr, args: &[&str]) -> Server {
    Server::start("hyper_proxy", &[&["--upstream", &format!("http://{upstream}")], args].concat())
}

impl Proxy {
    async fn start(args: &[&str]) -> Self {
        let upstream = Arc::new(Upstream::default());
        let served = upstream.clone();
        let address = serve(service_fn(move |request| served.clone().answer(request))).await;
        Self { server: start_before(address, args), upstream }
    }

    async fn reaches_upstream(&self, line: &str, fields: Fields<'_>) -> bool {
        let before = self.upstream.calls.load(SeqCst);
        Protocol::Http1.send(self.server.address, request(line, fields)).await;
        self.upstream.calls.load(SeqCst) > before
    }

    async fn raw(&self, request: &str) -> String {
        self.raw_from(1, request).await
    }

    /// Sends it from the address `127.0.0.{host}`.
    async fn raw_from(&self, host: u8, request: &str) -> String {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, host], 0).into()).unwrap();
        let mut stream = socket.connect(self.server.address).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.unwrap();
        answer
    }
}

#[tokio::test]
#[ignore = "needs the example built by cargo; run scripts/test"]
async fn both_protocols_share_a_404_until_a_write_and_callers_and_hosts_do_not() {
    let proxy = Proxy::start(&LONG_TTL).await;
    for protocol in PROTOCOLS.repeat(3) {
        assert_eq!(protocol.ask(proxy.server.address, "GET /a").await.status, 404);
    }
    assert_eq!(proxy.upstream.calls.load(SeqCst), 1);
    assert!(proxy.reaches_upstream("GET /a", &[("authorization", "Bearer a")]).await);
    assert!(proxy.reaches_upstream("GET /a", &[("host", "other.test")]).await);
    assert!(proxy.reaches_upstream("POST /signup", &[]).await);
    assert!(proxy.reaches_upstream("GET /a", &[]).await);
}

#[tokio::test]
#[ignore = "needs the example built by cargo; run scripts/test"]
async fn rfc_9110_7_6_1_host_cookies_and_bodies_are_passed_on_and_hop_by_hop_fields_are_not() {
    let proxy = Proxy::start(&LONG_TTL).await;
    let address = proxy.server.address;
    for protocol in PROTOCOLS {
        let upload =
            request("PUT /a?b", &[("cookie", "a=1"), ("cookie", "b=2")]).map(|_| "data".into());
        let answer = protocol.send(address, upload).await;
        let seen = String::from_utf8_lossy(&answer.body);
        for part in ["PUT /a?b ", &format!("\"host\": \"{address}\""), "\"a=1; b=2\"", "b\"data\""]
        {
            assert!(seen.contains(part), "{protocol:?}: no {part} in {seen}");
        }
        assert!(
            !answer.headers.contains_key("x-upstream-hop")
                && !answer.headers.contains_key("keep-alive")
        );
    }
    let answer = proxy
        .raw(
            "GET /b HTTP/1.1\r\nhost: site.test\r\nconnection: close, host, x-hop\r\nx-hop: 1\r\nte: trailers\r\n\
             proxy-authorization: Basic a\r\ntransfer-encoding: chunked\r\n\r\n4\r\ndata\r\n0\r\n\r\n",
        )
        .await;
    let seen = r#"GET /b {"host": "site.test", "transfer-encoding": "chunked"} b"data""#;
    assert!(answer.ends_with(seen), "{answer}");
    let tunnel = proxy.raw("CONNECT site.test:80 HTTP/1.1\r\nconnection: close\r\n\r\n").await;
    assert!(tunnel.starts_with("HTTP/1.1 400"), "{tunnel}");
}

fn get(path: &str, field_lines: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nhost: site.test\r\nconnection: close\r\n{field_lines}\r\n")
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs the example built by cargo; run scripts/test"]
async fn a_forwarded_address_is_followed_by_the_peers_and_only_then_are_404s_kept_by_peer() {
    let proxy = Proxy::start(&LONG_TTL).await;
    for host in [2, 3] {
        let answer = proxy.raw_from(host, &get("/a", "")).await;
        assert!(answer.ends_with(r#"GET /a {"host": "site.test"} b"""#), "{answer}");
    }
    assert_eq!(proxy.upstream.calls.load(SeqCst), 1);

    let forged =
        "x-forwarded-for: 192.0.2.1\r\nx-real-ip: 192.0.2.1\r\nx-forwarded-for: 192.0.2.2\r\n";
    for host in [2, 3, 2, 3] {
        let answer = proxy.raw_from(host, &get("/a", forged)).await;
        let hops = format!(r#""x-forwarded-for": "192.0.2.1, 192.0.2.2, 127.0.0.{host}""#);
        let peer = format!(r#""x-real-ip": "127.0.0.{host}""#);
        assert!(answer.contains(&hops) && answer.contains(&peer), "{answer}");
    }
    assert_eq!(proxy.upstream.calls.load(SeqCst), 3);
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs the example built by cargo; run scripts/test"]
async fn over_its_quota_a_scanner_is_refused_and_another_caller_is_not() {
    // Callers differ by their own addresses, or by those that a proxy of the user's forwards.
    for [scanner, other] in [
        [(2, ""), (3, "")],
        [(1, "x-forwarded-for: 10.0.0.2\r\n"), (1, "x-forwarded-for: 10.0.0.3\r\n")],
    ] {
        let proxy = Proxy::start(&["--misses-per-second=10"]).await;
        let status = async |(host, fields), page: usize| {
            proxy.raw_from(host, &get(&format!("/{page}"), fields)).await[9..12].to_owned()
        };
        for page in 0..15 {
            assert_eq!(status(scanner, page).await, "404");
        }
        let scan = join_all((100..400).map(|page| status(scanner, page)));
        let visit = async {
            until("the scan is under way", async || proxy.upstream.calls.load(SeqCst) > 25).await;
            status(other, 1000).await
        };
        let (scan, visit) = tokio::join!(scan, visit);
        let refused = scan.iter().filter(|status| *status == "429").count();
        assert!(refused > 100 && visit == "404", "{refused} refused, and the visit got {visit}");
        assert_eq!(proxy.upstream.calls.load(SeqCst), 15 + scan.len() - refused + 1);
    }
}

#[tokio::test]
#[ignore = "needs the example built by cargo; run scripts/test"]
async fn with_no_flags_a_flood_that_keeps_the_upstream_busy_is_refused_and_with_the_mode_off_it_is_not()
 {
    const FLOOD: usize = 300;
    let slow = |address, page| async move {
        Protocol::Http1.ask(address, &format!("GET /{page}?slow")).await
    };
    let proxy = Proxy::start(&[]).await;
    let address: SocketAddr = proxy.server.address;
    let flood = (0..FLOOD as u64).map(async |page| {
        sleep(ms(10 * page)).await;
        Protocol::Http1.ask(address, &format!("GET /{page}?costly")).await
    });
    let mut answers: FuturesUnordered<_> = flood.collect();
    let first = loop {
        let answer = answers.next().await.expect("a request is refused");
        if answer.status != 404 {
            break answer;
        }
    };
    assert!(first.status == 429 && first.headers.contains_key("retry-after"), "{first:?}");

    let proxy = Proxy::start(&["--mode=off"]).await;
    for page in [0; 20] {
        assert!(proxy.reaches_upstream(&format!("GET /{page}"), &[]).await);
    }
    (0..FLOOD).for_each(|page| drop(tokio::spawn(slow(proxy.server.address, page))));
    until("all reach it", async || proxy.upstream.calls.load(SeqCst) == 20 + FLOOD).await;
}

#[tokio::test]
#[ignore = "needs the example built by cargo; run scripts/test"]
async fn an_upstream_that_is_down_gives_502_and_nothing_is_stored() {
    // Bound and not listening: the port refuses connections, and no other test can take it.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let refused = start_before(closed.local_addr().unwrap(), &[]);
    let proxy = Proxy::start(&LONG_TTL).await;
    proxy.upstream.is_down.store(true, SeqCst);
    for protocol in PROTOCOLS {
        for address in [refused.address, proxy.server.address] {
            assert_eq!(protocol.ask(address, "GET /a").await.status, 502);
        }
    }
    proxy.upstream.is_down.store(false, SeqCst);
    assert!(proxy.reaches_upstream("GET /a", &[]).await);
}

#[tokio::test]
#[ignore = "needs the example built by cargo; run scripts/test"]
async fn a_remembered_404_is_answered_while_the_upstream_is_at_its_limit() {
    let proxy = Proxy::start(&["--ttl=3600", "--concurrency-limit=8"]).await;
    let (address, calls) = (proxy.server.address, || proxy.upstream.calls.load(SeqCst));
    proxy.reaches_upstream("GET /a", &[]).await;
    for page in 0..80 {
        tokio::spawn(
            async move { Protocol::Http1.ask(address, &format!("GET /{page}?slow")).await },
        );
    }
    until("the upstream is at its limit", async || calls() > 8).await;
    assert_eq!(Protocol::Http1.ask(address, "GET /a").await.status, 404);
    assert_eq!(calls(), 1 + 8);
}

#[tokio::test]
#[ignore = "needs the example built by cargo; run scripts/test"]
async fn stalled_uploads_block_no_read() {
    for start in [
        "POST /upload HTTP/1.1\r\nhost: site.test\r\ncontent-length: 100\r\n\r\nhalf",
        "GET /search HTTP/1.1\r\nhost: site.test\r\ntransfer-encoding: chunked\r\n\r\n4\r\nhalf\r\n",
    ] {
        let proxy = Proxy::start(&[]).await;
        let (address, calls) = (proxy.server.address, || proxy.upstream.calls.load(SeqCst));
        let mut uploads = Vec::new();
        for _ in 0..80 {
            let mut upload = TcpStream::connect(address).await.unwrap();
            upload.write_all(start.as_bytes()).await.unwrap();
            uploads.push(upload);
        }
        until("the uploads have reached the upstream", async || calls() == 80).await;
        for protocol in PROTOCOLS {
            let line = format!("GET /{protocol:?}");
            // Less than the minute after which the proxy gives an upload up.
            let answer = timeout(secs(30), protocol.ask(address, &line)).await;
            assert_eq!(answer.expect("the read waits behind the uploads").status, 404);
        }
        assert_eq!(calls(), 80 + PROTOCOLS.len());
    }
}

#[tokio::test]
#[ignore = "needs the example built by cargo; run scripts/test"]
async fn a_404_is_remembered_with_no_lifetime_given() {
    let proxy = Proxy::start(&[]).await;
    until("a 404 is replayed", async || !proxy.reaches_upstream("GET /a", &[]).await).await;
}

#[tokio::test]
#[ignore = "needs the example built by cargo; run scripts/test"]
async fn options_ignore_headers_and_narrow_writes() {
    let proxy = Proxy::start(&[
        "--ttl=3600",
        "--ignore-header=X-A",
        "--ignore-header=x-b",
        "--narrow-writes",
    ])
    .await;
    proxy.reaches_upstream("GET /a", &[]).await;
    proxy.reaches_upstream("POST /signup", &[]).await;
    assert!(!proxy.reaches_upstream("GET /a", &[("x-a", "1"), ("x-b", "2")]).await);
    proxy.reaches_upstream("PUT /a", &[]).await;
    assert!(proxy.reaches_upstream("GET /a", &[]).await);
}

#[tokio::test]
#[ignore = "needs the example built by cargo; run scripts/test"]
async fn an_entry_ends_with_the_given_lifetime() {
    let proxy = Proxy::start(&["--ttl", "1"]).await;
    proxy.reaches_upstream("GET /a", &[]).await;
    tokio::time::sleep(secs(1)).await;
    assert!(proxy.reaches_upstream("GET /a", &[]).await);
}

#[test]
#[ignore = "needs the example built by cargo; run scripts/test"]
fn bad_arguments_are_refused_by_name() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap();
    let cases = [
        (String::new(), "--upstream"),
        (format!("--upstream {taken}"), "http://HOST"),
        (format!("--upstream https://{taken}"), "http://HOST"),
        (format!("--upstream http://{taken}/api"), "http://HOST"),
        (format!("--upstream http://{taken} --ttl 0"), "--ttl"),
        (format!("--upstream http://{taken} --ignore-header a:b"), "--ignore-header"),
        (format!("--upstream http://{taken} --misses-per-second 0"), "misses_per_second"),
        (format!("--upstream http://{taken} --concurrency-limit 0"), "--concurrency-limit"),
        (format!("--upstream http://{taken} --mode on"), "--mode"),
        (format!("--upstream http://{taken}"), "cannot listen"),
    ];
    let program = example("hyper_proxy");
    for (args, complaint) in cases {
        let mut command = std::process::Command::new(program.get_program());
        let output = command
            .arg(format!("--listen={taken}"))
            .args(args.split_whitespace())
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(complaint), "{args}: {said}");
    }
}
