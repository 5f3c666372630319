//! A flood of ids that never repeat, and beside it a trickle of reads of ids that exist.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep_until;
use uuid::Uuid;

/// Together they read 100 existing ids a second. Each has time to wait out a lock before its next
/// read, so that later reads measure the server and not the readers' own backlog.
const READERS: u32 = 500;
const READ_GAP: Duration = Duration::from_secs(5);
const READER_ADDRESSES: u32 = 20;
const FLOODER: Ipv4Addr = Ipv4Addr::new(127, 1, 0, 1);

static NEXT_MISSING: AtomicU64 = AtomicU64::new(1 << 32);

/// The ids that exist.
#[derive(Clone)]
pub enum Ids {
    UpTo(u64),
    Sample(Arc<[Uuid]>),
    /// An id is written after the number of its table, as in `7/42`.
    InTables {
        tables: u32,
        last: u64,
    },
}

impl Ids {
    /// It is random, so it is seldom in the application's cache.
    fn existing(&self) -> String {
        match self {
            Self::UpTo(last) => fastrand::u64(1..=*last).to_string(),
            Self::Sample(ids) => ids[fastrand::usize(..ids.len())].to_string(),
            Self::InTables { tables, last } => {
                format!("{}/{}", fastrand::u32(..*tables), Self::UpTo(*last).existing())
            }
        }
    }

    fn missing(&self) -> String {
        match self {
            Self::UpTo(_) => NEXT_MISSING.fetch_add(1, Relaxed).to_string(),
            Self::Sample(_) => Uuid::from_u128(fastrand::u128(..)).to_string(),
            Self::InTables { tables, last } => {
                format!("{}/{}", fastrand::u32(..*tables), Self::UpTo(*last).missing())
            }
        }
    }
}

/// Where the readers connect from. The flood has one address.
#[derive(Clone, Copy)]
pub enum Readers {
    AtOwnAddresses,
    AtFloodAddress,
}

pub struct Load {
    flooders: Vec<std::net::TcpStream>,
    readers: Vec<std::net::TcpStream>,
    ids: Ids,
}

/// A read of an existing id.
pub struct Read {
    pub due: Instant,
    /// From when it was due, so that one which waited for its connection is not flattered.
    pub latency: Duration,
    pub is_served: bool,
}

pub struct Served {
    /// Requests of the flood that were answered 404.
    pub missing: u64,
    /// Those that the guard refused with 429, or that the handler failed with 503.
    pub refused: u64,
    pub seconds: f64,
    pub reads: Vec<Read>,
}

pub fn p99<'a>(reads: impl IntoIterator<Item = &'a Read>) -> Duration {
    let mut latencies: Vec<_> = reads.into_iter().map(|read| read.latency).collect();
    latencies.sort_unstable();
    latencies[latencies.len() * 99 / 100]
}

impl Load {
    pub fn connect(
        server: SocketAddr,
        connections: usize,
        readers: Readers,
        ids: Ids,
    ) -> io::Result<Self> {
        let readers = (0..READERS).map(|nth| match readers {
            Readers::AtOwnAddresses => Ipv4Addr::new(127, 2, 0, (nth % READER_ADDRESSES + 1) as u8),
            Readers::AtFloodAddress => FLOODER,
        });
        let flooders = connect(server, vec![FLOODER; connections])?;
        Ok(Self { flooders, readers: connect(server, readers.collect())?, ids })
    }

    /// The readers have a thread of their own, so that they do not queue behind the flood's client.
    pub fn run(&self, time: Duration) -> io::Result<Served> {
        let began = Instant::now();
        thread::scope(|scope| {
            let reads = scope.spawn(|| read_existing(&self.readers, &self.ids, began + time));
            let (missing, refused) = flood(&self.flooders, &self.ids, began + time)?;
            let seconds = began.elapsed().as_secs_f64();
            let reads = reads.join().expect("the readers do not panic")?;
            Ok(Served { missing, refused, seconds, reads })
        })
    }
}

#[tokio::main(flavor = "current_thread")]
async fn connect(
    server: SocketAddr,
    sources: Vec<Ipv4Addr>,
) -> io::Result<Vec<std::net::TcpStream>> {
    let mut connections = Vec::new();
    for source in sources {
        let socket = TcpSocket::new_v4()?;
        socket.bind((source, 0).into())?;
        connections.push(socket.connect(server).await?.into_std()?);
    }
    Ok(connections)
}

/// Gives false for a 429 or a 503. Any other answer but `status` is an error.
async fn get(connection: &mut TcpStream, id: &str, status: &[u8]) -> io::Result<bool> {
    let request = format!("GET /users/{id} HTTP/1.1\r\nHost: bench\r\n\r\n");
    connection.write_all(request.as_bytes()).await?;
    let mut answer = [0; 512];
    let len = connection.read(&mut answer).await?;
    let is = |status, end: &[u8]| answer[9..].starts_with(status) && answer[..len].ends_with(end);
    if is(status, b"}") {
        return Ok(true);
    }
    if is(b"429", b"\r\n\r\n") || is(b"503", b"\r\n\r\n") {
        return Ok(false);
    }
    Err(io::Error::other(format!("user {id}: {:?}", String::from_utf8_lossy(&answer[..len]))))
}

/// Counts the 404s, and the refusals.
#[tokio::main(flavor = "current_thread")]
async fn flood(
    connections: &[std::net::TcpStream],
    ids: &Ids,
    end: Instant,
) -> io::Result<(u64, u64)> {
    let mut clients = JoinSet::new();
    for connection in connections {
        let mut connection = TcpStream::from_std(connection.try_clone()?)?;
        let ids = ids.clone();
        clients.spawn(async move {
            let mut missing = 0;
            let mut refused = 0;
            while Instant::now() < end {
                if get(&mut connection, &ids.missing(), b"404").await? {
                    missing += 1;
                } else {
                    refused += 1;
                }
            }
            io::Result::Ok((missing, refused))
        });
    }
    let mut counts = clients.join_all().await.into_iter();
    counts.try_fold((0, 0), |sum, count| count.map(|count| (sum.0 + count.0, sum.1 + count.1)))
}

#[tokio::main(flavor = "current_thread")]
async fn read_existing(
    connections: &[std::net::TcpStream],
    ids: &Ids,
    end: Instant,
) -> io::Result<Vec<Read>> {
    let mut clients = JoinSet::new();
    for (nth, connection) in (0..).zip(connections) {
        let mut connection = TcpStream::from_std(connection.try_clone()?)?;
        let ids = ids.clone();
        let mut due = Instant::now() + READ_GAP * nth / READERS;
        clients.spawn(async move {
            let mut reads = Vec::new();
            while due < end {
                sleep_until(due.into()).await;
                let is_served = get(&mut connection, &ids.existing(), b"200").await?;
                reads.push(Read { due, latency: due.elapsed(), is_served });
                due += READ_GAP;
            }
            io::Result::Ok(reads)
        });
    }
    let reads = clients.join_all().await.into_iter().collect::<io::Result<Vec<_>>>()?;
    Ok(reads.into_iter().flatten().collect())
}
