//! The work that a database has done, by its own statistics and by the kernel's.

use std::fs;
use std::time::Duration;

use sqlx::{MySqlPool, query_as, query_scalar};
use tokio::runtime::Runtime;
use tower_miss_guard::BoxError;

use crate::servers::Postgres;

/// Linux counts a process's time in these.
const TICK: Duration = Duration::from_millis(10);

pub enum Database<'a> {
    Postgres(&'a Postgres),
    MariaDb(&'a MySqlPool, &'a Runtime),
}

pub struct Cost {
    /// Every statement of the service, but for lookups by id that found their row.
    pub statements: u64,
    /// Those of them that only change settings, and travel with a query.
    pub settings: u64,
    /// Of the whole server, so the reads of existing ids are in it too.
    pub cpu: Duration,
}

impl Cost {
    pub fn since(self, before: &Self) -> Self {
        Self {
            statements: self.statements - before.statements,
            settings: self.settings - before.settings,
            cpu: self.cpu - before.cpu,
        }
    }
}

impl Database<'_> {
    pub fn cost_so_far(&self, existing_served: u64) -> Result<Cost, BoxError> {
        match self {
            Self::Postgres(postgres) => postgres_cost(postgres),
            Self::MariaDb(pool, runtime) => runtime.block_on(mariadb_cost(pool, existing_served)),
        }
    }
}

fn postgres_cost(postgres: &Postgres) -> Result<Cost, BoxError> {
    let statements = "
        SELECT coalesce(sum(calls - CASE WHEN query LIKE 'SELECT name%' THEN rows ELSE 0 END), 0)
        FROM pg_stat_statements WHERE query NOT LIKE '%pg_stat_%'";
    let settings = "SELECT coalesce(sum(calls), 0) FROM pg_stat_statements
        WHERE query LIKE 'SELECT set_config%'";
    let processes = "SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()";
    let mut cpu = Duration::ZERO;
    for process in postgres.psql(processes).lines() {
        // One of PostgreSQL's short-lived workers may have ended since it was listed.
        if let Ok(times) = fs::read_to_string(format!("/proc/{process}/schedstat")) {
            cpu += Duration::from_nanos(times.split(' ').next().unwrap_or_default().parse()?);
        }
    }
    let [statements, settings] = [statements, settings].map(|count| postgres.psql(count).parse());
    Ok(Cost { statements: statements?, settings: settings?, cpu })
}

/// Its service has no cache, so each existing id that was served took one statement.
async fn mariadb_cost(pool: &MySqlPool, existing_served: u64) -> Result<Cost, BoxError> {
    let questions = query_as("SHOW GLOBAL STATUS LIKE 'Questions'").fetch_one(pool);
    let (_, questions): (String, String) = questions.await?;

    let pid_file: String = query_scalar("SELECT @@pid_file").fetch_one(pool).await?;
    let stat = fs::read_to_string(format!("/proc/{}/stat", fs::read_to_string(pid_file)?.trim()))?;
    // The time in the program and in the kernel, of threads that have ended too.
    let ticks = stat.split(' ').skip(13).take(2).map(str::parse::<u32>);
    Ok(Cost {
        statements: questions.parse::<u64>()? - existing_served,
        settings: 0,
        cpu: TICK * ticks.sum::<Result<_, _>>()?,
    })
}
