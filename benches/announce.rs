//! What the Redis feed costs: a write as the fleet grows and its members fail, and a rejection.
//!
//! `cargo bench --features redis --bench announce` starts its own `redis-server`. Each peer is a
//! process, made by running this program again.

#[allow(dead_code, reason = "shared with the tests, which use the rest")]
#[path = "../tests/support/servers"]
mod servers {
    pub mod process;
    pub mod redis;
}

use std::convert::Infallible;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::future::join_all;
use redis::{Client, Cmd};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{sleep, sleep_until};
use tower::{Layer, ServiceExt, service_fn};
use tower_miss_guard::feed::RedisFeed;
use tower_miss_guard::{BloomGuardLayer, BoxError, Filter, KeySink, Keyspace, NewKeys, plain};

use self::servers::process::signal;
use self::servers::redis::Redis;

const PEER_OF: &str = "ANNOUNCE_BENCH_PEER_OF";
const SPAN: Duration = Duration::from_secs(2);
/// Each way. So long that a call's time is its round trips, and little else.
const DELAY: Duration = Duration::from_millis(20);

async fn instance(url: Option<&str>) -> Result<Keyspace<u64>, BoxError> {
    let empty_table = |_: KeySink<u64>| async { Ok::<_, BoxError>(()) };
    let filter = Filter::bloom(empty_table, NewKeys::Announced).check_one_in(0);
    let mut users = Keyspace::builder("users").filter(filter);
    if let Some(url) = url {
        users = users.feed(RedisFeed::new(url)?);
    }
    let users = users.start()?;
    users.ready().await;
    Ok(users)
}

struct Peer(Child);

impl Peer {
    fn spawn(url: &str) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        Self(
            command.env(PEER_OF, url).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap(),
        )
    }

    fn ready(mut self) -> Self {
        BufReader::new(self.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        self
    }

    /// Follows the feed until the benchmark has gone.
    async fn run(url: &str) -> Result<(), BoxError> {
        let _users = instance(Some(url)).await?;
        println!("ready");
        tokio::task::spawn_blocking(|| std::io::stdin().read(&mut [0])).await??;
        Ok(())
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Sorted, in seconds.
struct Times(Vec<f64>);

impl Times {
    /// Has each of `callers` repeat `call` for [`SPAN`], with `pause` in between.
    async fn of(callers: usize, pause: impl Fn() -> Duration, call: impl AsyncFn()) -> Self {
        let started = Instant::now();
        let caller = async || {
            let mut times = Vec::new();
            while started.elapsed() < SPAN {
                let began = Instant::now();
                call().await;
                times.push(began.elapsed().as_secs_f64());
                match pause() {
                    Duration::ZERO => {}
                    pause => sleep(pause).await,
                }
            }
            times
        };
        let mut times = join_all((0..callers).map(|_| caller())).await.concat();
        times.sort_by(f64::total_cmp);
        Self(times)
    }

    fn at(&self, percent: usize) -> f64 {
        self.0[(self.0.len() - 1) * percent / 100]
    }
}

fn next_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Relaxed)
}

async fn writes(users: &Keyspace<u64>, callers: usize, pause: impl Fn() -> Duration) -> Times {
    Times::of(callers, pause, async || users.created(&next_id()).await.unwrap()).await
}

async fn pings(url: &str) -> Result<Times, BoxError> {
    let connection = Client::open(url)?.get_multiplexed_async_connection().await?;
    let ping = async || Cmd::ping().exec_async(&mut connection.clone()).await.unwrap();
    Ok(Times::of(1, || Duration::from_millis(1), ping).await)
}

async fn forward_late(mut from: OwnedReadHalf, mut to: OwnedWriteHalf) {
    let (send, mut on_the_way) = mpsc::unbounded_channel();
    let receive = async move {
        let mut bytes = vec![0; 1 << 16];
        while let Ok(len @ 1..) = from.read(&mut bytes).await {
            let _ = send.send((Instant::now() + DELAY, bytes[..len].to_vec()));
        }
    };
    let deliver = async {
        while let Some((due, bytes)) = on_the_way.recv().await {
            sleep_until(due.into()).await;
            let _ = to.write_all(&bytes).await;
        }
    };
    tokio::join!(receive, deliver);
}

/// A URL that leads to the same server over a long link.
async fn far_away(redis: &Redis) -> Result<String, BoxError> {
    let listener: TcpListener = TcpListener::bind("127.0.0.1:0").await?;
    let port: u16 = redis.port.load(Relaxed);
    let url = format!("redis://{}", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            client.set_nodelay(true).and(server.set_nodelay(true)).unwrap();
            let (from_client, to_client) = client.into_split();
            let (from_server, to_server) = server.into_split();
            tokio::spawn(forward_late(from_client, to_server));
            tokio::spawn(forward_late(from_server, to_client));
        }
    });
    Ok(url)
}

/// All commands that a write adds, whoever runs them: the total, less that of an idle span.
async fn commands_for_a_write(redis: &Redis, users: &Keyspace<u64>) -> f64 {
    let total = || redis.info::<f64>("total_commands_processed").unwrap();
    let before = total();
    sleep(SPAN).await;
    let idle = total() - before;
    let count = writes(users, 1, || Duration::from_millis(1)).await.0.len();
    (total() - before - 2.0 * idle) / count as f64
}

async fn measure_writes(instances: usize) -> Result<(), BoxError> {
    let redis = Redis::start();
    let url: String = redis.url();
    let far_url: String = far_away(&redis).await?;
    let mut peers: Vec<_> = (1..instances).map(|_| Peer::spawn(&url).ready()).collect();

    let far_writer = instance(Some(&far_url)).await?;
    let round_trip = pings(&far_url).await?.at(50);
    let alone = writes(&far_writer, 1, || DELAY).await.at(50) / round_trip;
    let together = writes(&far_writer, 16, || DELAY.mul_f64(4.0 * fastrand::f64())).await;
    let [median, longest] = [50, 100].map(|percent| together.at(percent) / round_trip);
    drop(far_writer);

    let users = instance(Some(&url)).await?;
    let commands = commands_for_a_write(&redis, &users).await;
    let ping: Times = pings(&url).await?;
    let steady = || Duration::from_millis(1);
    let healthy = writes(&users, 1, steady).await;
    signal(&peers[0].0, "STOP");
    let stopped = writes(&users, 1, steady).await;
    signal(&peers[0].0, "KILL");
    let killed = writes(&users, 1, steady).await;
    let restart_each = async {
        let gap = SPAN / instances as u32;
        for peer in &mut peers {
            *peer = Peer::spawn(&url);
            sleep(gap).await;
        }
    };
    let (restarted, ()) = tokio::join!(writes(&users, 1, steady), restart_each);

    println!("{instances} instances");
    println!("  commands for a write: {commands:.1}");
    println!(
        "  round trips: {alone:.2} alone; of 16 writers, median {median:.2}, most {longest:.2}"
    );
    for (name, times) in [
        ("PING", ping),
        ("write", healthy),
        ("write, a peer stopped", stopped),
        ("write, a peer killed", killed),
        ("write, all peers restarted", restarted),
    ] {
        let [median, p99, longest] = [50, 99, 100].map(|percent| times.at(percent) * 1e3);
        println!(
            "  {name:27} median {median:5.2} ms   p99 {p99:5.2} ms   longest {longest:6.2} ms"
        );
    }
    Ok(())
}

async fn measure_rejections(callers: usize) -> Result<(), BoxError> {
    let redis = Redis::start();
    println!("rejections, {callers} at a time");
    for (name, url) in [("no feed", None), ("feed", Some(redis.url()))] {
        let users = instance(url.as_deref()).await?;
        let passed = std::sync::Arc::new(AtomicU64::new(0));
        let counter = passed.clone();
        let storage = service_fn(move |_: u64| {
            counter.fetch_add(1, Relaxed);
            async { Ok::<Option<u64>, Infallible>(None) }
        });
        let find = BloomGuardLayer::new(&users, plain::option()).layer(storage);
        let reads = redis.calls("exec");
        let reject = async || _ = find.clone().oneshot(next_id()).await;
        let times = Times::of(callers, || Duration::ZERO, reject).await;

        let per_second = |count: u64| count as f64 / SPAN.as_secs_f64();
        let rate: f64 = per_second(times.0.len() as u64);
        let reads: f64 = per_second(redis.calls("exec") - reads);
        let [median, p99] = [50, 99].map(|percent| times.at(percent) * 1e6);
        println!(
            "  {name:8} {rate:9.0} a second   median {median:7.1} us   p99 {p99:7.1} us   \
             {reads:5.0} reads a second   {} reached storage",
            passed.load(Relaxed)
        );
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    if let Ok(url) = std::env::var(PEER_OF) {
        return Peer::run(&url).await;
    }
    for instances in [2, 10, 30] {
        measure_writes(instances).await?;
    }
    for callers in [1, 64, 1000] {
        measure_rejections(callers).await?;
    }
    Ok(())
}
