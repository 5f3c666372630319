//! Sends traffic through the real layers to a modelled [`Origin`], on paused time.
//!
//! ```ignore
//! let [guarded, control] = beside_control(Guard::DropIn, Plan::FRAGILE, |app| {
//!     app.regulars(50.0, secs(0)..secs(20));
//!     app.arrivals(500.0, secs(5)..secs(20), |n, _| Call::missing(n).from(FLOODER));
//! })
//! .await;
//! assert!(guarded.group(REGULARS).served_within(secs(1)) > 90.0);
//! ```
//!
//! The same calls of `arrivals` and `burst` send the same requests at the same times to any app.
//! An address is only a value in a request's extensions: no socket is opened.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use fastrand::Rng;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::{Method, Request, Response, StatusCode};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_miss_guard::http::{HttpLookup, by_request, by_url};
use tower_miss_guard::report::Report;
use tower_miss_guard::{
    BoxError, Filter, Key, Keyspace, KeyspaceBuilder, NewKeys, Outcome, Source,
};

use super::origin::{Origin, Plan, rng};
use super::time::{ms, secs};

/// The keys that a table's scan finds.
pub const SCANNED: Range<u64> = 0..5000;
/// The scanned keys that regulars read again and again.
pub const POPULAR: Range<u64> = 0..20;
/// Keys from here on exist too, and are newer than the scan.
pub const FRESH: u64 = 1 << 32;
/// Keys from here on do not exist.
pub const MISSING: u64 = 1 << 33;
/// A caller who is none of the regulars.
pub const FLOODER: u64 = 100_000;
/// The group of the calls that [`App::regulars`] sends.
pub const REGULARS: &str = "regulars";
/// How many calls one stream may send. Each has a number that no other call of its app has.
const STREAM_SIZE: u64 = 1_000_000;

/// A public address for each number.
pub fn address(caller: u64) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 0).to_bits() + u32::try_from(caller).unwrap())
}

/// The extension that an app's authentication would add.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Account(pub u64);

/// A request, and what the handler does with it.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    pub key: u64,
    pub peer: Option<Ipv4Addr>,
    pub account: Option<Account>,
    /// The client hangs up after this long.
    pub deadline: Duration,
    /// What the handler answers, unless the origin fails.
    pub answer: StatusCode,
    /// Its work, as a multiple of the origin's usual. With 0 the handler needs no storage.
    pub size: f64,
    /// By which a test picks it from the [`Log`].
    pub group: &'static str,
}

impl Call {
    pub fn get(key: u64) -> Self {
        Self {
            method: Method::GET,
            key,
            peer: None,
            account: None,
            deadline: secs(10),
            answer: if key < MISSING { StatusCode::OK } else { StatusCode::NOT_FOUND },
            size: 1.0,
            group: "",
        }
    }

    pub fn popular(rng: &mut Rng) -> Self {
        Self::get(rng.u64(POPULAR))
    }

    pub fn fresh(number: u64) -> Self {
        Self::get(FRESH + number)
    }

    pub fn missing(number: u64) -> Self {
        Self::get(MISSING + number)
    }

    /// A key that is missing with this chance, and else fresh.
    pub fn missing_with(chance: f64, number: u64, rng: &mut Rng) -> Self {
        if rng.f64() < chance { Self::missing(number) } else { Self::fresh(number) }
    }

    pub fn method(self, method: Method) -> Self {
        Self { method, ..self }
    }

    pub fn from(self, caller: u64) -> Self {
        self.from_address(address(caller))
    }

    #[allow(clippy::wrong_self_convention, reason = "it names the sender, and converts nothing")]
    pub fn from_address(self, peer: Ipv4Addr) -> Self {
        Self { peer: Some(peer), ..self }
    }

    pub fn signed_in(self, account: u64) -> Self {
        Self { account: Some(Account(account)), ..self }
    }

    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    pub fn answered(self, answer: StatusCode) -> Self {
        Self { answer, ..self }
    }

    pub fn size(self, size: f64) -> Self {
        Self { size, ..self }
    }

    pub fn group(self, group: &'static str) -> Self {
        Self { group, ..self }
    }

    /// Its path is `/KEY`.
    pub fn request(&self) -> Request<String> {
        let mut request = Request::builder().method(&self.method).uri(format!("/{}", self.key));
        if let Some(peer) = self.peer {
            request = request.extension(SocketAddr::from((peer, 4000)));
        }
        if let Some(account) = self.account {
            request = request.extension(account);
        }
        request.body(String::new()).unwrap()
    }
}

/// What a call tells the handler. It travels beside the request, where no guard can see it.
#[derive(Clone)]
struct Orders {
    answer: StatusCode,
    size: f64,
    reached_handler: Arc<OnceLock<Instant>>,
}

tokio::task_local! {
    static ORDERS: Orders;
}

/// The handler's work for the call that an [`App`] is sending.
pub async fn handle(origin: Origin) -> StatusCode {
    let orders: Orders = ORDERS.get();
    orders.reached_handler.set(Instant::now()).expect("a call reaches the handler once");
    if orders.size == 0.0 {
        return orders.answer;
    }
    match origin.work(orders.size).await {
        Ok(()) => orders.answer,
        Err(status) => status,
    }
}

pub fn respond(status: StatusCode) -> Result<Response<String>, Infallible> {
    Ok(Response::builder().status(status).body(String::new()).unwrap())
}

pub fn key_of<B>(request: &Request<B>) -> Option<u64> {
    request.uri().path()[1..].parse().ok()
}

/// Reads the key of a [`Call`].
pub fn by_id() -> HttpLookup<u64> {
    by_request(key_of)
}

/// A filter and a confirm query, as `for_table` makes. The query has a connection of its own.
pub fn table(origin: &Origin) -> KeyspaceBuilder<u64> {
    let connection: Origin = origin.other_pool(1, ms(2));
    let existing = move |mut keys: Vec<u64>| {
        keys.retain(|&key| key < MISSING);
        connection.work(1.0).map(|result| match result {
            Ok(()) => Ok(keys),
            Err(_) => Err(BoxError::from("storage failed")),
        })
    };
    let filter: Filter<u64> = Filter::bloom(Source::keys(SCANNED), NewKeys::Confirmed);
    Keyspace::builder("rows").filter(filter).confirm(existing)
}

/// What stands before the origin, with its default settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guard {
    None,
    DropIn,
    Table,
    /// A table whose callers may not be told that a key is missing.
    PrivateTable,
    /// With no filter and no query.
    #[cfg(feature = "tonic")]
    Grpc,
    #[cfg(feature = "tonic")]
    GrpcTable,
}

impl Guard {
    /// Whether a request can wait for a confirm query, and be rejected by it.
    pub fn confirms(self) -> bool {
        match self {
            Self::Table => true,
            #[cfg(feature = "tonic")]
            Self::GrpcTable => true,
            _ => false,
        }
    }
}

/// The same traffic behind `guard`, and then behind none.
pub async fn beside_control(guard: Guard, plan: Plan, traffic: impl Fn(&App)) -> [Log; 2] {
    let guarded: Log = App::start(guard, plan.clone()).run(&traffic).await;
    let control: Log = App::start(Guard::None, plan).run(&traffic).await;
    [guarded, control]
}

/// A response's status, and the guard's label on it.
type Reply = (StatusCode, Option<Outcome>);
type SendCall = dyn Fn(&Call) -> BoxFuture<'static, Reply> + Send + Sync;
type ReadReport = dyn Fn() -> Report + Send + Sync;

/// A service and its clients. Its times are counted from when it is made. Clones share everything.
#[derive(Clone)]
pub struct App {
    send_call: Arc<SendCall>,
    read_report: Option<Arc<ReadReport>>,
    began: Instant,
    streams_begun: Arc<AtomicU64>,
    streams: Arc<Mutex<Vec<JoinHandle<()>>>>,
    log: Arc<Mutex<Log>>,
}

impl App {
    pub fn start(guard: Guard, plan: Plan) -> Self {
        Self::before(guard, Origin::new(plan))
    }

    /// For an origin that the test keeps, or that several apps share.
    pub fn before(guard: Guard, origin: Origin) -> Self {
        match guard {
            Guard::None => Self::of(service_fn(move |_| handle(origin.clone()).map(respond))),
            Guard::DropIn => Self::protect(Keyspace::urls(), by_url(), origin),
            Guard::Table => Self::protect(table(&origin), by_id().existence_is_public(), origin),
            Guard::PrivateTable => {
                Self::protect(table(&origin), by_id().existence_is_private(), origin)
            }
            #[cfg(feature = "tonic")]
            Guard::Grpc => grpc::app(Keyspace::builder("rows"), origin),
            #[cfg(feature = "tonic")]
            Guard::GrpcTable => grpc::app(table(&origin), origin),
        }
    }

    /// An HTTP app with settings of the test's own.
    pub fn protect<K: Key>(
        keyspace: KeyspaceBuilder<K>,
        lookup: HttpLookup<K>,
        origin: Origin,
    ) -> Self {
        let keyspace: Keyspace<K> = keyspace.start().unwrap();
        let handler = service_fn(move |_: Request<String>| handle(origin.clone()).map(respond));
        Self::of(keyspace.protect(lookup).layer(handler)).reporting(keyspace)
    }

    /// Any HTTP service. If its handler does not call [`handle`], no call is seen to reach it.
    pub fn of<S, B>(service: S) -> Self
    where
        S: Service<Request<String>, Response = Response<B>, Error = Infallible, Future: Send>,
        S: Clone + Send + Sync + 'static,
        B: 'static,
    {
        Self::sending(move |call| {
            let answer = service.clone().oneshot(call.request());
            answer.map(|Ok(response)| (response.status(), outcome_of(&response))).boxed()
        })
    }

    fn sending(send: impl Fn(&Call) -> BoxFuture<'static, Reply> + Send + Sync + 'static) -> Self {
        Self {
            send_call: Arc::new(send),
            read_report: None,
            began: Instant::now(),
            streams_begun: Arc::default(),
            streams: Arc::default(),
            log: Arc::default(),
        }
    }

    /// Names the keyspace that [`report`](Self::report) reads.
    pub fn reporting<K: Key>(self, keyspace: Keyspace<K>) -> Self {
        Self { read_report: Some(Arc::new(move || keyspace.report())), ..self }
    }

    pub fn report(&self) -> Report {
        self.read_report.as_ref().expect("the app has a keyspace")()
    }

    pub async fn report_at(&self, time: Duration) -> Report {
        self.sleep_until(time).await;
        self.report()
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub async fn sleep_until(&self, time: Duration) {
        sleep_until(self.began + time).await;
    }

    /// Sends one call when it is first polled, and logs it when it ends.
    pub fn send(&self, call: Call) -> impl Future<Output = Entry> + Send + use<> {
        let app: Self = self.clone();
        async move {
            let sent: Duration = app.now();
            let reached_handler: Arc<OnceLock<Instant>> = Arc::default();
            let orders: Orders = Orders {
                answer: call.answer,
                size: call.size,
                reached_handler: reached_handler.clone(),
            };
            let answer = timeout(call.deadline, (app.send_call)(&call));
            let reply: Option<Reply> = ORDERS.scope(orders, answer).await.ok();
            let entry: Entry = Entry {
                call,
                sent,
                reached_handler: reached_handler.get().map(|&time| time - app.began),
                ended: app.now(),
                status: reply.map(|(status, _)| status),
                outcome: reply.and_then(|(_, outcome)| outcome),
            };
            app.log.lock().unwrap().0.push(entry.clone());
            entry
        }
    }

    /// Calls that come at random times, whatever becomes of earlier ones. `next` is given a number
    /// that no other call has, and that is above [`FLOODER`], for a new key or a new address.
    pub fn arrivals(
        &self,
        per_second: f64,
        during: Range<Duration>,
        mut next: impl FnMut(u64, &mut Rng) -> Call + Send + 'static,
    ) {
        self.spawn_stream(|app, numbers, mut rng| async move {
            let mut running: JoinSet<Entry> = JoinSet::new();
            let mut due: Duration = during.start;
            for number in numbers {
                due += Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / per_second);
                if due >= during.end {
                    break;
                }
                app.sleep_until(due).await;
                running.spawn(app.send(next(number, &mut rng)));
                while let Some(ended) = running.try_join_next() {
                    ended.unwrap();
                }
            }
            running.join_all().await;
        });
    }

    /// Calls that all come in the same instant.
    pub fn burst(
        &self,
        count: usize,
        at: Duration,
        mut next: impl FnMut(u64, &mut Rng) -> Call + Send + 'static,
    ) {
        self.spawn_stream(|app, numbers, mut rng| async move {
            app.sleep_until(at).await;
            let calls = numbers.take(count).map(|number| app.send(next(number, &mut rng)));
            calls.collect::<JoinSet<Entry>>().join_all().await;
        });
    }

    /// Connections that each wait for an answer, and for 1 ms more, before their next call.
    pub fn connections(
        &self,
        count: u64,
        during: Range<Duration>,
        next: impl Fn(u64, &mut Rng) -> Call + Clone + Send + 'static,
    ) {
        self.spawn_stream(|app, numbers, mut rng| async move {
            app.sleep_until(during.start).await;
            let mut running: JoinSet<()> = JoinSet::new();
            for first in numbers.start..numbers.start + count {
                let app: Self = app.clone();
                let next = next.clone();
                let mut rng: Rng = rng.fork();
                running.spawn(async move {
                    let mut number: u64 = first;
                    while app.now() < during.end {
                        app.send(next(number, &mut rng)).await;
                        sleep(ms(1)).await;
                        number += count;
                    }
                });
            }
            running.join_all().await;
        });
    }

    /// Callers 0 to 39, who ask 80% for popular keys, 15% for fresh ones and 5% for missing ones.
    pub fn regulars(&self, per_second: f64, during: Range<Duration>) {
        self.arrivals(per_second, during, |number, rng| {
            let call: Call = match rng.u8(..100) {
                0..80 => Call::popular(rng),
                80..95 => Call::fresh(number),
                _ => Call::missing(number),
            };
            call.from(rng.u64(..40)).group(REGULARS)
        });
    }

    fn spawn_stream<F>(&self, stream: impl FnOnce(Self, Range<u64>, Rng) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let nth: u64 = self.streams_begun.fetch_add(1, Relaxed) + 1;
        let numbers: Range<u64> = nth * STREAM_SIZE..(nth + 1) * STREAM_SIZE;
        let task: JoinHandle<()> = tokio::spawn(stream(self.clone(), numbers, rng(nth)));
        self.streams.lock().unwrap().push(task);
    }

    /// Waits until every stream's calls have ended, and takes the log.
    pub async fn finish(&self) -> Log {
        let streams: Vec<JoinHandle<()>> = std::mem::take(&mut self.streams.lock().unwrap());
        for stream in streams {
            stream.await.unwrap();
        }
        std::mem::take(&mut self.log.lock().unwrap())
    }

    /// Begins the streams of `traffic`, and [finishes](Self::finish).
    pub async fn run(&self, traffic: impl FnOnce(&Self)) -> Log {
        traffic(self);
        self.finish().await
    }
}

fn outcome_of<B>(response: &Response<B>) -> Option<Outcome> {
    response.extensions().get().copied()
}

/// What became of one call.
#[derive(Clone, Debug)]
pub struct Entry {
    pub call: Call,
    pub sent: Duration,
    pub reached_handler: Option<Duration>,
    pub ended: Duration,
    /// `None` if the client hung up. A gRPC code is given as the HTTP status that means the same.
    pub status: Option<StatusCode>,
    pub outcome: Option<Outcome>,
}

impl Entry {
    pub fn took(&self) -> Duration {
        self.ended - self.sent
    }

    /// How long it spent in the guard, before the handler had it or it ended there.
    pub fn held(&self) -> Duration {
        self.reached_handler.unwrap_or(self.ended) - self.sent
    }

    /// Whether it got the right answer, from the handler or from the guard.
    pub fn is_served(&self) -> bool {
        self.status == Some(self.call.answer)
    }

    pub fn is_refused(&self) -> bool {
        self.outcome == Some(Outcome::Refused)
    }
}

/// Calls, in the order that they ended.
#[derive(Clone, Default)]
pub struct Log(pub Vec<Entry>);

impl Log {
    pub fn only(&self, keep: impl Fn(&Entry) -> bool) -> Self {
        Self(self.0.iter().filter(|entry| keep(entry)).cloned().collect())
    }

    pub fn group(&self, group: &str) -> Self {
        self.only(|entry| entry.call.group == group)
    }

    pub fn sent_since(&self, time: Duration) -> Self {
        self.only(|entry| entry.sent >= time)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&self, holds: impl Fn(&Entry) -> bool) -> usize {
        self.0.iter().filter(|entry| holds(entry)).count()
    }

    /// The percentage that were served in this time or less.
    pub fn served_within(&self, time: Duration) -> f64 {
        assert!(self.len() >= 20, "{} calls are too few to judge", self.len());
        let served: usize = self.count(|entry| entry.is_served() && entry.took() <= time);
        100.0 * served as f64 / self.len() as f64
    }

    /// The percentage that were served before their deadline.
    pub fn served(&self) -> f64 {
        self.served_within(Duration::MAX)
    }

    /// Of the times that all calls took, served or not.
    pub fn percentile(&self, percent: usize) -> Duration {
        let mut times: Vec<Duration> = self.0.iter().map(Entry::took).collect();
        times.sort_unstable();
        times[(times.len() - 1) * percent / 100]
    }

    pub fn longest_held(&self) -> Duration {
        self.0.iter().map(Entry::held).max().expect("the log has a call")
    }
}

#[cfg(feature = "tonic")]
mod grpc {
    use std::convert::Infallible;

    use bytes::{BufMut, Bytes};
    use futures::FutureExt;
    use http::header::CONTENT_TYPE;
    use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
    use http_body_util::Full;
    use prost::Message;
    use tonic::body::Body;
    use tonic::{Code, Status};
    use tower::{Layer, ServiceExt, service_fn};
    use tower_miss_guard::{Keyspace, KeyspaceBuilder, grpc};

    use super::{App, Call, Origin, handle, outcome_of};

    const METHOD: &str = "/rows.Rows/Get";
    const GRPC: HeaderValue = HeaderValue::from_static("application/grpc");
    const FAILURES: [(StatusCode, Code); 6] = [
        (StatusCode::UNAUTHORIZED, Code::Unauthenticated),
        (StatusCode::FORBIDDEN, Code::PermissionDenied),
        (StatusCode::NOT_FOUND, Code::NotFound),
        (StatusCode::TOO_MANY_REQUESTS, Code::ResourceExhausted),
        (StatusCode::INTERNAL_SERVER_ERROR, Code::Internal),
        (StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable),
    ];

    pub(super) fn app(keyspace: KeyspaceBuilder<u64>, origin: Origin) -> App {
        let keyspace: Keyspace<u64> = keyspace.start().unwrap();
        let lookup = grpc::unary(METHOD, |key: u64| Some(key)).existence_is_public();
        let handler = service_fn(move |_: Request<Body>| handle(origin.clone()).map(respond));
        let service = keyspace.protect(lookup).layer(handler);
        let app: App = App::sending(move |call| {
            let answer = service.clone().oneshot(request(call));
            answer.map(|Ok(response)| (status_of(&response), outcome_of(&response))).boxed()
        });
        app.reporting(keyspace)
    }

    fn framed(message: impl Message) -> Body {
        let mut frame: Vec<u8> = vec![0];
        frame.put_u32(message.encoded_len() as u32);
        message.encode(&mut frame).unwrap();
        Body::new(Full::new(Bytes::from(frame)))
    }

    fn request(call: &Call) -> Request<Body> {
        let mut request: Request<Body> = call.request().map(|_| framed(call.key));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = Uri::from_static(METHOD);
        request.headers_mut().insert(CONTENT_TYPE, GRPC);
        request
    }

    fn respond(status: StatusCode) -> Result<Response<Body>, Infallible> {
        if status == StatusCode::OK {
            return Ok(Response::builder().header(CONTENT_TYPE, GRPC).body(framed(())).unwrap());
        }
        let (_, code) = FAILURES.iter().find(|(http, _)| *http == status).unwrap();
        Ok(Status::new(*code, "").into_http())
    }

    fn status_of<B>(response: &Response<B>) -> StatusCode {
        let Some(status) = Status::from_header_map(response.headers()) else {
            return StatusCode::OK;
        };
        let (http, _) = FAILURES.iter().find(|(_, code)| *code == status.code()).unwrap();
        *http
    }
}
