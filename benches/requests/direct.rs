//! A plain service and `find`, called with no socket.

use std::hint::black_box;
use std::marker::PhantomData;
use std::time::Duration;

use cpu_time::ThreadTime;
use futures::future::join_all;
use tokio::runtime::Runtime;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_miss_guard::{Keyspace, plain};

use crate::keys::{BenchKey, exists, load};
use crate::rows::Case;
use crate::target::{Guard, Target};

/// The error of a call that the miss limit refused.
#[derive(Debug, PartialEq)]
struct Refused;

type Answer = Result<Option<u64>, Refused>;

async fn show<K: BenchKey>(key: K) -> Answer {
    Ok(load(key.id()).await)
}

/// Calls a service, with no clone of it, as a task that owns the service would.
struct Direct<K, S> {
    runtime: Runtime,
    service: S,
    /// Whether a wave's calls are all in flight at once. If not, each waits for the one before.
    is_concurrent: bool,
    key: PhantomData<K>,
}

impl<K: BenchKey, S: Service<K, Response = Option<u64>, Error = Refused>> Direct<K, S> {
    fn send(&mut self, ids: &[u64], is_concurrent: bool) -> (Duration, Vec<Answer>) {
        let keys: Vec<K> = ids.iter().copied().map(K::from_id).collect();
        let mut answers: Vec<Answer> = Vec::with_capacity(ids.len());
        let began: ThreadTime = ThreadTime::now();
        self.runtime.block_on(async {
            let mut in_flight: Vec<S::Future> = Vec::new();
            for key in keys {
                let service: &mut S = self.service.ready().await.expect("always ready");
                let call: S::Future = service.call(black_box(key));
                if is_concurrent {
                    in_flight.push(call);
                } else {
                    answers.push(call.await);
                }
            }
            answers.extend(join_all(in_flight).await);
            // A future that never waits would leave the keyspace's tasks no time.
            tokio::task::yield_now().await;
        });
        (began.elapsed(), answers)
    }
}

impl<K: BenchKey, S: Service<K, Response = Option<u64>, Error = Refused>> Target for Direct<K, S> {
    fn serve(&mut self, ids: &[u64]) -> Duration {
        let (took, answers) = self.send(ids, self.is_concurrent);
        for (&id, answer) in ids.iter().zip(answers) {
            assert_eq!(answer, Ok(exists(id).then_some(id)));
        }
        took
    }

    fn flood(&mut self, ids: &[u64]) {
        self.send(ids, true);
    }
}

fn target<K, S>(runtime: Runtime, case: Case, service: S) -> Box<dyn Target>
where
    K: BenchKey,
    S: Service<K, Response = Option<u64>, Error = Refused> + 'static,
{
    Box::new(Direct { runtime, service, is_concurrent: case == Case::Confirm, key: PhantomData })
}

pub fn plain<K: BenchKey>(runtime: Runtime, guard: Guard<K>, case: Case) -> Box<dyn Target> {
    let service = service_fn(show::<K>);
    let Guard::Table(users) = guard else {
        return target(runtime, case, service);
    };
    target(runtime, case, users.protect(plain::option().refuse_with(|| Refused)).layer(service))
}

pub fn find<K: BenchKey>(runtime: Runtime, guard: Guard<K>, case: Case) -> Box<dyn Target> {
    let Guard::Table(users) = guard else {
        return target(runtime, case, service_fn(show::<K>));
    };
    // A service's future cannot borrow from it, and a clone for each call would be timed.
    let users: &'static Keyspace<K> = Box::leak(Box::new(users));
    let lookup = async |id: u64| Ok(load(id).await);
    if case == Case::Replay {
        let find = move |key: K| async move { users.find_shared(&key, || lookup(key.id())).await };
        return target(runtime, case, service_fn(find));
    }
    let find = move |key: K| async move { users.find(&key, || lookup(key.id())).await };
    target(runtime, case, service_fn(find))
}
