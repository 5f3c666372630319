//! How soon existing rows are served again after the table is locked during a flood.

use std::thread;
use std::time::{Duration, Instant};

use tower_miss_guard::BoxError;

use crate::load::{Load, Read, Readers, p99};
use crate::servers::Postgres;
use crate::service::Service;

const CONNECTIONS: usize = 1000;
const BEFORE: Duration = Duration::from_secs(2);
const LOCK: &str = "LOCK TABLE users; SELECT pg_sleep(3)";
const WHOLE_RUN: Duration = Duration::from_secs(10);
/// From this long after the lock, reads must be served as usual.
const RECOVERY: Duration = Duration::from_secs(2);
const IN_TIME: Duration = Duration::from_secs(1);
const TARGET_SERVED: f64 = 0.98;

pub fn compare(postgres: &Postgres, service: &Service) -> Result<(), BoxError> {
    println!("{:40}p99 (ms)  readers caught up   from 2 s after the lock    refused", "");
    println!("{:40}  before     after the lock   served in 1 s  p99 (ms)    readers", "set-up");
    for (name, server, readers) in [
        ("unguarded", service.unguarded, Readers::AtOwnAddresses),
        ("guarded", service.guarded, Readers::AtOwnAddresses),
        ("guarded, readers at the flood's address", service.guarded, Readers::AtFloodAddress),
    ] {
        let load = Load::connect(server, CONNECTIONS, readers, service.ids.clone())?;
        let (served, locked, unlocked) = thread::scope(|scope| {
            let served = scope.spawn(|| load.run(WHOLE_RUN));
            thread::sleep(BEFORE);
            let locked = Instant::now();
            postgres.psql(LOCK);
            let unlocked = Instant::now();
            (served.join().expect("the load does not panic"), locked, unlocked)
        });
        let reads = served?.reads;
        let is_in_time = |read: &&Read| read.is_served && read.latency <= IN_TIME;
        let late = reads.iter().filter(|read| !is_in_time(read));
        let caught_up =
            late.map(|read| read.due + read.latency).max().ok_or("the lock held no read")?;
        let after: Vec<_> = reads.iter().filter(|read| read.due >= unlocked + RECOVERY).collect();
        let share = after.iter().copied().filter(is_in_time).count() as f64 / after.len() as f64;
        println!(
            "{name:<40}{:>8}{:>17.2} s{:>15.1}%{:>10}{:>11}",
            p99(reads.iter().filter(|read| read.due + read.latency < locked)).as_millis(),
            caught_up.duration_since(unlocked).as_secs_f64(),
            share * 100.0,
            p99(after).as_millis(),
            reads.iter().filter(|read| !read.is_served).count(),
        );
        if server == service.guarded {
            let verdict = if share >= TARGET_SERVED { "met" } else { "MISSED" };
            println!("  target, {:.0}% served in 1 s: {verdict}", TARGET_SERVED * 100.0);
        }
    }
    Ok(())
}
