//! The confirm query loses PostgreSQL. No row is hidden, and protection returns by itself.

use std::time::Duration;

use tower_miss_guard::report::ConfirmHealth;

use super::deployment::{Fleet, Instance, USERS};
use crate::servers::{Postgres, Proxy, Traffic};
use crate::support::until;

/// More requests at once than the checks can take.
const READS: usize = 16;

/// Only the confirm queries go through `link`, so that the handlers can still answer.
async fn fleet_confirming_through(link: &Proxy, postgres: &Postgres) -> Fleet<i64> {
    let confirmed =
        || USERS.confirmed(&Postgres::url_at(link.port)).max_wait(Duration::from_secs(2));
    USERS.fleet_confirming(&postgres.url(), confirmed).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn rows_are_served_while_the_querys_connection_is_closed_held_up_or_silently_dead() {
    let postgres = USERS.start();
    let link = Proxy::to(&postgres.port);
    let fleet = fleet_confirming_through(&link, &postgres).await;
    for (id, fault) in (10_001..).zip([Traffic::Cut, Traffic::Held, Traffic::Swallowed]) {
        fleet.prime([id]).await;
        link.set(fault);
        postgres.psql("INSERT INTO users (name) VALUES ('ada')");
        fleet.expect(200, [id; READS]).await;
        let has_failed = |health: ConfirmHealth| !health.available && health.last_error.is_some();
        until("the query fails", async || fleet.0.iter().map(Instance::health).all(has_failed))
            .await;

        link.set(Traffic::Passes);
        until("the query works", async || fleet.0.iter().all(|one| one.health().available)).await;
    }
    fleet.prime([10_004]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_row_is_served_if_the_query_that_its_request_waits_for_is_killed() {
    let postgres = USERS.start();
    let fleet = USERS.fleet::<i64>(&postgres).await;
    fleet.prime([10_001]).await;
    let mut writer = fleet.0[0].pool.begin().await.unwrap();
    let insert = "LOCK users; INSERT INTO users (name) VALUES ('ada')";
    sqlx::raw_sql(insert).execute(&mut *writer).await.unwrap();

    let kill = async {
        let blocked = "FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%ANY%'";
        let count = format!("SELECT count(*) {blocked}");
        until("each query is running", async || postgres.psql(&count) == "3").await;
        postgres.psql(&format!("SELECT pg_terminate_backend(pid, 60000) {blocked}"));
        writer.commit().await.unwrap();
    };
    tokio::join!(fleet.expect(200, [10_001; READS]), kill);
    assert!(fleet.0.iter().all(|instance| instance.health().failures == 1));
    fleet.prime([10_002]).await;
}
