//! What PostgreSQL sees of a flood.

use std::time::Instant;

use futures::{StreamExt, stream};

use super::deployment::{CLIENTS, Instance, NAMES, Table, USERS};
use crate::servers::Postgres;
use crate::support::client::Client;
use crate::support::{serve, until};

/// Counts the statements that PostgreSQL runs, by its own statistics.
struct Statements<'a>(&'a Postgres, Instant);

impl<'a> Statements<'a> {
    fn count(postgres: &'a Postgres) -> Self {
        postgres.psql("SELECT pg_stat_statements_reset()");
        Self(postgres, Instant::now())
    }

    /// An instance may run 100 confirm queries and 10 checks a second, and `more` besides.
    fn assert_calm(self, more: u64) {
        let took = self.1.elapsed();
        let allowed = (110.0 * took.as_secs_f64()) as u64 + more;
        let calls = "SELECT sum(calls) FROM pg_stat_statements WHERE query LIKE '%FROM users%'";
        let run: u64 = self.0.psql(calls).parse().unwrap();
        println!("{run} statements in {took:?}, where {allowed} are allowed");
        assert!(run <= allowed);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_flood_costs_postgres_110_statements_a_second_and_two_for_each_thousand_requests() {
    const REQUESTS: u64 = 10_000;
    let postgres = USERS.start();
    for (new_id, connections) in [(10_001, 64), (10_002, 1000)] {
        let instance = USERS.filtered::<i64>(&postgres.url()).await.guarded();
        let client = Client::new(serve(instance.routes.clone()).await);
        let ask = async |id| assert_eq!(client.get(&format!("/rows/{id}")).await.0, 404);
        let statements = Statements::count(&postgres);
        stream::iter(new_id..new_id + REQUESTS).for_each_concurrent(connections, ask).await;
        statements.assert_calm(REQUESTS / 500);

        postgres.psql("INSERT INTO users (name) VALUES ('ada')");
        instance.expect(200, [new_id]).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_deleted_id_that_a_thousand_addresses_ask_for_is_looked_up_once() {
    let postgres = USERS.start();
    let fleet = USERS.fleet::<i64>(&postgres).await;
    postgres.psql("DELETE FROM users WHERE id = 7");
    for instance in &fleet.0 {
        let ask = async |nth: u32| {
            let address = std::net::Ipv4Addr::from(0x0a00_0000 + nth).to_string();
            assert_eq!(instance.send("GET", 7, &[("x-forwarded-for", &address)]).await.status, 404);
        };
        let statements = Statements::count(&postgres);
        ask(0).await;
        stream::iter(1..1000).for_each_concurrent(CLIENTS, ask).await;
        // The first lookup and the first call.
        statements.assert_calm(2 + instance.let_through());
        assert_eq!(instance.take_lookups().len() as u64, 1 + instance.let_through());
    }
    postgres.psql("INSERT INTO users VALUES (7, 'ada')");
    fleet.expect(200, [7]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn names_with_a_nul_fail_the_query_hide_no_row_and_arm_the_limit() {
    let postgres = NAMES.start();
    let instance = NAMES.filtered::<String>(&postgres.url()).await.guarded();
    postgres.psql("INSERT INTO users VALUES ('grace')");
    let flood = instance.expect(500, (0..200).map(|nth| format!("name{nth}\0")));
    tokio::join!(flood, instance.expect(200, ["grace"]));
    assert!(instance.health().last_error.unwrap().contains("0x00"));
    assert!(instance.keyspace.report().limit.armed);

    until("the query is seen to work", async || instance.health().available).await;
    instance.prime("nobody").await;
}

async fn flood_until_screened(instance: &Instance<i64>) {
    let mut ids = 1_000_000..;
    until("the flood stays off the handler", async || {
        let checked = instance.health().checked;
        instance.expect(404, ids.by_ref().take(1000)).await;
        instance.take_lookups().len() as u64 == instance.health().checked - checked
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_flood_is_screened_before_the_first_scan_ends_and_with_no_filter() {
    let postgres = USERS.start();
    let url = &postgres.url();
    let endless = Table { scan: "SELECT id FROM users, pg_sleep(3600)", ..USERS }.filter(url);
    let keyspaces = [USERS.confirmed(url).filter(endless), USERS.confirmed(url)];
    for (new_id, keyspace) in (10_001..).zip(keyspaces) {
        let instance = USERS.serve(url, keyspace).guarded();
        instance.expect(200, [USERS.lasting]).await;
        flood_until_screened(&instance).await;
        assert!(instance.keyspace.report().filter.is_none_or(|filter| !filter.rejecting));

        instance.prime(new_id).await;
        postgres.psql("INSERT INTO users (name) VALUES ('ada')");
        let existing = (1..=100).chain([new_id]);
        tokio::join!(instance.expect(200, existing), instance.expect(404, 20_000..20_500));
    }
}
