//! The `classic` example, on real PostgreSQL and Redis.

use futures::{StreamExt, stream};
use http::Method;
use serde_json::json;

use crate::servers::{Postgres, Proxy, Redis};
use crate::support::{example, until};
use crate::web::Site;

const FAR: u64 = 1 << 40;

struct Deployment {
    site: Site,
    postgres: Postgres,
    redis: Redis,
    _links: [Proxy; 2],
}

impl Deployment {
    fn start(schema: &str, users: &str) -> Self {
        let (postgres, redis) = (Postgres::start(), Redis::start());
        postgres.psql(&format!("CREATE EXTENSION pg_stat_statements; {schema}"));
        let links = [Proxy::to(&postgres.port), Proxy::to(&redis.port)];
        let (database, cache) = (Postgres::url_at(links[0].port), links[1].redis_url());
        let site =
            Site::start("classic", &["--postgres", &database, "--redis", &cache, "--users", users]);
        Self { site, postgres, redis, _links: links }
    }

    /// Lookups by id as PostgreSQL counts them: those that found a row, and those that did not.
    fn lookups(&self) -> (u64, u64) {
        let counts = self.postgres.psql(
            "SELECT coalesce(sum(rows), 0), coalesce(sum(calls - rows), 0) FROM pg_stat_statements \
             WHERE query LIKE 'SELECT name FROM users WHERE%'",
        );
        let (found, empty) = counts.split_once('|').unwrap();
        (found.parse().unwrap(), empty.parse().unwrap())
    }
}

#[tokio::test]
#[ignore = "needs redis-server and PostgreSQL; run scripts/test"]
async fn a_row_inserted_with_psql_is_served_at_once_and_with_the_cache_down() {
    let mut deployment = Deployment::start("", "1000");
    let Deployment { site, postgres, redis, .. } = &mut deployment;
    site.until_ready().await;

    for id in 1001..=1005 {
        assert_eq!((site.status(id).await, site.status(id).await), (404, 404));
        postgres.psql("INSERT INTO users (name) VALUES ('ada')");
        assert_eq!(site.user(id).await, (200, json!({"id": id, "name": "ada"})));
    }
    assert_eq!(site.status(FAR).await, 404);
    postgres.psql(&format!("INSERT INTO users OVERRIDING SYSTEM VALUE VALUES ({FAR}, 'grace')"));
    assert_eq!(site.status(FAR).await, 200);
    let (status, user) =
        site.send(Method::POST, "/users", r#"{"name": "'); DROP TABLE users"}"#).await;
    assert_eq!((status, &user["id"]), (201, &json!(1006)));

    redis.kill();
    assert_eq!(site.user(1006).await, (200, user));
    redis.restart();
    until("the cache is used again", async || {
        site.status(1).await == 200 && redis.info::<u64>("keyspace_hits") > Some(0)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server and PostgreSQL; run scripts/test"]
async fn a_scan_cut_by_a_database_restart_hides_nothing() {
    // The scan's pages wait when they come to the id 50,000.
    let schema = "
        CREATE TABLE stall AS SELECT 1;
        CREATE TABLE people AS SELECT id::bigint, 'user' AS name FROM generate_series(1, 60000) id;
        ALTER TABLE people ADD PRIMARY KEY (id);
        CREATE FUNCTION gate() RETURNS bool LANGUAGE plpgsql AS $$ BEGIN
            WHILE current_query() LIKE '%string_agg%' AND EXISTS (SELECT FROM stall) LOOP
                PERFORM pg_sleep(0.05);
            END LOOP;
            RETURN true;
        END $$;
        CREATE VIEW users AS SELECT * FROM people WHERE id <> 50000 OR gate();";
    let mut deployment = Deployment::start(schema, "0");
    let Deployment { site, postgres, .. } = &mut deployment;
    let filter = async |field: &str| site.stats().await["report"]["filter"][field].as_u64();
    let serves_all = async || {
        for id in [1, 2, 20_000, 49_999, 50_000, 50_001, 60_000] {
            assert_eq!(site.status(id).await, 200, "{id}");
        }
    };

    until("the scan is under way", async || filter("scan_progress").await > Some(10_000)).await;
    serves_all().await;
    postgres.restart();
    until("the scan fails", async || filter("failed_rebuilds").await > Some(0)).await;
    serves_all().await;
    assert_eq!(site.stats().await["filter_ready"], false);

    postgres.psql("DELETE FROM stall");
    site.until_ready().await;
    assert_eq!(filter("keys").await, Some(60_000));
    serves_all().await;
}

#[tokio::test]
#[ignore = "needs redis-server and PostgreSQL; run scripts/test"]
async fn the_counts_of_hits_match_those_of_redis_and_postgres() {
    let deployment = Deployment::start("", "20000");
    let Deployment { site, postgres, redis, .. } = &deployment;
    site.until_ready().await;
    postgres.psql("DELETE FROM users WHERE id BETWEEN 501 AND 510");

    let existing = (1..=50).cycle().take(150);
    let deleted = (501..=510).cycle().take(40);
    let next = 20_001..=20_007;
    for id in existing {
        assert_eq!(site.status(id).await, 200);
    }
    for id in deleted.chain(next) {
        assert_eq!(site.status(id).await, 404);
    }
    // The handler answers a few misses each second, and the confirm query the rest.
    let mut junk: u64 = 0;
    until("the confirm query has answered a hundred misses", async || {
        let ask = async |id: u64| assert_eq!(site.status(id).await, 404);
        stream::iter(FAR + junk..FAR + junk + 300).for_each_concurrent(8, ask).await;
        junk += 300;
        site.stats().await["report"]["total"]["rejected"].as_u64() > Some(100)
    })
    .await;

    let total = &site.stats().await["report"]["total"];
    let count = |name: &str| total[name].as_u64().unwrap();
    assert_eq!(Some(count("cache_hits")), redis.info("keyspace_hits"));
    assert_eq!((count("storage_hits"), count("empty_hits")), deployment.lookups());
    assert_eq!((count("calls"), count("cache_hits") + count("storage_hits")), (197 + junk, 150));
    assert!(count("cache_hits") >= 90, "{total}");
    assert!(count("empty_hits") > 0, "{total}");
    assert_eq!(count("empty_hits") + count("negative_hits") + count("rejected"), 47 + junk);
    let callers = &site.stats().await["report"]["missing"]["callers"];
    assert!(callers.to_string().contains("127.0.0.1"), "{callers}");
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn a_bad_url_stops_the_example_with_a_message_that_has_no_password() {
    let (postgres, redis) =
        ("postgres://u:hunter2@127.0.0.1:port/db", "redis://:hunter2@127.0.0.1:port");
    let running = Redis::start();
    for (redis, culprit) in [(redis, "--redis"), (&running.url(), "--postgres")] {
        let output =
            example("classic").args(["--postgres", postgres, "--redis", redis]).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success());
        assert!(message.contains(culprit) && !message.contains("hunter2"), "{message}");
    }
}
