//! What a row sends its requests to.
//!
//! The servers and their clients take turns on one thread, and only the server's CPU time counts.
//! So the two servers of a row share one core and its caches, and neither pays for being woken. A
//! keyspace's background tasks run on its server's runtime, so they count too.

use std::time::Duration;

use cpu_time::ThreadTime;
use tokio::runtime::Runtime;
use tokio::task::yield_now;
use tower_miss_guard::Keyspace;
use tower_miss_guard::http::UrlPath;

/// The flooder's address, as a proxy on loopback passes it on.
pub const FLOODER: &str = "203.0.113.9";

/// What stands before the handler.
#[derive(Clone)]
pub enum Guard<K> {
    Table(Keyspace<K>),
    DropIn(Keyspace<UrlPath>),
    EmptyLayer,
    None,
}

/// A *wave* is a number of requests that are sent together.
pub trait Target {
    /// Sends a wave, checks each answer, and returns the CPU time that serving it took.
    fn serve(&mut self, ids: &[u64]) -> Duration;

    /// Sends a wave from the flooder, who may be refused.
    fn flood(&mut self, ids: &[u64]);
}

pub fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime")
}

/// Polls the runtime's sockets and timers, runs its ready tasks, and returns the CPU time taken.
pub fn take_turn(runtime: &Runtime) -> Duration {
    let began: ThreadTime = ThreadTime::now();
    runtime.block_on(async {
        yield_now().await;
        yield_now().await;
    });
    began.elapsed()
}

/// Gives a server turns until one answer arrives.
#[derive(Default)]
pub struct Turns(u32);

impl Turns {
    /// After this many turns the answer must be waiting for a timer.
    const BEFORE_SLEEPING: u32 = 4;

    pub fn take(&mut self, server: &Runtime) -> Duration {
        self.0 += 1;
        if self.0 > Self::BEFORE_SLEEPING {
            // Spinning would count as the server's CPU time.
            std::thread::sleep(Duration::from_millis(1));
        }
        take_turn(server)
    }
}
