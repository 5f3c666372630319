//! The rules in `docs/alerts.yml`, in a real Prometheus.

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::programs::{ANNOUNCED, Files, Users, printed};
use crate::support::client::Client;
use crate::support::time::{ms, secs};
use crate::support::{Server, until};

const RULES: &str = include_str!("../../docs/alerts.yml");
const MISSING: u64 = 1 << 40;
/// Every query of `users` then counts to half a million first.
const SLOW_VIEW: &str = "
    ALTER TABLE users RENAME TO people;
    CREATE VIEW users AS SELECT * FROM people WHERE (
        WITH RECURSIVE counted(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counted LIMIT 500000)
        SELECT max(n) FROM counted) LIMIT -1 OFFSET 0";

struct Prometheus {
    client: Client,
    _server: Server,
    _files: Files,
}

impl Prometheus {
    /// Scrapes each service as a job of its name. Rules fire without waiting out their `for`.
    async fn scraping(services: &[(&str, &Users)]) -> Self {
        let files = Files::new();
        let rules: Vec<_> = RULES.lines().filter(|line| !line.trim().starts_with("for:")).collect();
        fs::write(files.path("rules.yml"), rules.join("\n")).unwrap();
        let job = |(name, users): &(&str, &Users)| json!({ "job_name": name, "static_configs": [{ "targets": [users.server.address] }] });
        let config = json!({
            "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
            "rule_files": ["rules.yml"],
            "scrape_configs": services.iter().map(job).collect::<Vec<_>>(),
        });
        fs::write(files.path("config.yml"), config.to_string()).unwrap();

        let process = Command::new("prometheus")
            .args(["--config.file=config.yml", "--storage.tsdb.path=data"])
            .arg("--web.listen-address=127.0.0.1:0")
            .current_dir(files.path(""))
            .stderr(fs::File::create(files.path("log")).unwrap())
            .spawn()
            .expect("prometheus is not installed; run scripts/test");
        let mut server = Server { address: ([127, 0, 0, 1], 0).into(), process };
        let log = || fs::read_to_string(files.path("log")).unwrap();
        until("Prometheus is ready", async || {
            assert!(server.process.try_wait().unwrap().is_none(), "{}", log());
            ["Server is ready", "Listening on"].iter().all(|words| log().contains(words))
        })
        .await;
        let log = log();
        let (_, address) =
            log.split_once("Listening on").unwrap().1.split_once("address=").unwrap();
        server.address = address.split_whitespace().next().unwrap().parse().unwrap();
        Self { client: Client::new(server.address), _server: server, _files: files }
    }

    /// The values of these labels, for each series that a query gives.
    async fn labels(&self, query: &str, names: &[&str]) -> BTreeSet<String> {
        let query: String = form_urlencoded::byte_serialize(query.as_bytes()).collect();
        let (_, answer) = self.client.get(&format!("/api/v1/query?query={query}")).await;
        let answer: Value = serde_json::from_str(&answer).unwrap();
        let values = |series: &Value| {
            let values = names.iter().map(|name| series["metric"][name].as_str().unwrap());
            values.collect::<Vec<_>>().join(" ")
        };
        answer["data"]["result"].as_array().unwrap().iter().map(values).collect()
    }

    async fn has_fired(&self) -> BTreeSet<String> {
        self.labels(r#"max_over_time(ALERTS{alertstate="firing"}[1h])"#, &["job", "alertname"])
            .await
    }

    async fn until_fired(&self, alert: &str) {
        until(alert, async || self.has_fired().await.contains(alert)).await;
    }
}

#[tokio::test]
#[ignore = "needs prometheus; run scripts/test"]
async fn every_rule_fires_for_the_service_in_that_trouble_and_for_no_healthy_one() {
    let files = [(); 7].map(|()| Files::new());
    // It accepts connections and never answers.
    let frozen_redis = TcpListener::bind("127.0.0.1:0").unwrap();
    let redis = format!("redis://{}", frozen_redis.local_addr().unwrap());
    let healthy = Users::start(&files[0], &[]).ready().await;
    let flooded = Users::start(&files[1], &[]).ready().await;
    let bypassed = Users::start(&files[2], &[ANNOUNCED]).ready().await;
    let unscannable = Users::start(&files[3], &["--rebuild-secs", "1"]).ready().await;
    let cut_off = Users::start(&files[4], &["--redis", &redis]);
    let slow = Users::start(&files[5], &[]).ready().await;
    let overrun = Users::start(&files[6], &["--redis", &redis]);
    let services = [
        ("healthy", &healthy),
        ("flooded", &flooded),
        ("bypassed", &bypassed),
        ("unscannable", &unscannable),
        ("cut_off", &cut_off),
        ("slow", &slow),
        ("overrun", &overrun),
    ];
    let prometheus = Prometheus::scraping(&services).await;
    let scraped = async || prometheus.labels("miss_guard_filter_ready", &["job"]).await.len();
    until("every service has been scraped", async || scraped().await == services.len()).await;

    healthy.expect(200, 1..=500).await;
    healthy.expect(404, MISSING..MISSING + 20).await;
    // The alarm ends a few seconds after a flood, so each goes on until it has been seen.
    let floods = [
        (&flooded, "flooded MissingKeyFloodAbsorbed"),
        (&cut_off, "cut_off MissingKeysHitStorage"),
    ];
    for (users, alert) in floods {
        let mut ids = 3 * MISSING..;
        until(alert, async || {
            users.expect(404, ids.by_ref().take(500)).await;
            prometheus.has_fired().await.contains(alert)
        })
        .await;
    }
    files[3].execute("ALTER TABLE users RENAME TO people").await;
    // The handler answers a few misses each second, and only the rest go to the confirm query.
    until("the confirm query is unavailable", async || {
        unscannable.expect(500, MISSING..MISSING + 20).await;
        prometheus.has_fired().await.contains("unscannable ConfirmQueryUnavailable")
    })
    .await;
    until("the alarm says that requests fail", async || {
        unscannable.expect(500, 1..=20).await;
        prometheus.has_fired().await.contains("unscannable GuardedRequestsFailing")
    })
    .await;
    flood_slow_storage(&slow, &files[5], 32, prometheus.until_fired("slow ConfirmWaitsLong")).await;
    // Its filter is not in use, so it has only the miss limit.
    let limiting = async {
        prometheus.until_fired("overrun MissLimitRefusing").await;
        prometheus.until_fired("overrun MissLimitWaitsLong").await;
    };
    flood_slow_storage(&overrun, &files[6], 400, limiting).await;
    files[2].execute("INSERT INTO users VALUES (777777, 'never announced')").await;
    let mut requests = 0;
    while bypassed.client.get("/users/777777").await.0 == 404 {
        requests += 1;
        assert!(requests < 20_000, "no rejection was checked");
    }

    let expected = [
        "flooded MissingKeyFloodAbsorbed",
        "bypassed FilterHidRecords",
        "unscannable FilterRebuildsFailing",
        "unscannable ConfirmQueryUnavailable",
        "unscannable GuardedRequestsFailing",
        "slow ConfirmWaitsLong",
        "cut_off MissingKeysHitStorage",
        "cut_off FilterNotReady",
        "cut_off ChangeFeedBehind",
        "cut_off FilterRebuildsFailing",
        "overrun MissLimitRefusing",
        "overrun MissLimitWaitsLong",
    ];
    for rule in RULES.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(expected.iter().any(|alert| alert.ends_with(rule)), "nothing provokes {rule}");
    }
    for alert in expected {
        prometheus.until_fired(alert).await;
    }
    let fired = prometheus.has_fired().await;
    let unexpected = |alert: &&String| !expected.contains(&alert.as_str());
    // The hidden user's lookups look like a flood, and the filter then stands down for a moment.
    // The overrun service is cut off too. A slow query may time out, and leave its requests to the
    // miss limit, and they are given up when their flood ends.
    let is_excused = |alert: &String| {
        let (job, rule) = alert.split_once(' ').unwrap();
        let (_, users) = services.iter().find(|(name, _)| *name == job).unwrap();
        if is_true_after_a_wait(rule, users.slowest_answer()) {
            return true;
        }
        match job {
            "slow" => {
                ["ConfirmQuery", "MissLimit", "Guarded"].iter().any(|it| rule.starts_with(it))
            }
            "cut_off" => rule == "MissLimitWaitsLong",
            _ => matches!(job, "bypassed" | "overrun"),
        }
    };
    assert!(fired.iter().filter(unexpected).all(is_excused), "{fired:?}");
}

/// On a busy machine a healthy service can be slow, and then an alert about its waits is right.
fn is_true_after_a_wait(rule: &str, wait: Duration) -> bool {
    match rule {
        "ConfirmWaitsLong" => wait > ms(250),
        "MissLimitWaitsLong" => wait > ms(500),
        // Requests that have waited out `max_wait` go to the miss limit, and then to storage.
        "ConfirmQueryUnavailable" | "MissingKeysHitStorage" => wait >= secs(2),
        _ => false,
    }
}

async fn flood_slow_storage(users: &Users, files: &Files, connections: usize, end: impl Future) {
    files.execute(SLOW_VIEW).await;
    let ask = async |id| drop(users.client.get(&format!("/users/{id}")).await);
    tokio::select! {
        () = stream::iter(2 * MISSING..).for_each_concurrent(connections, ask) => {}
        _ = end => {}
    }
    files.execute("DROP VIEW users; ALTER TABLE people RENAME TO users").await;
}

fn test_rules(cases: &str) {
    let tested = Command::new("promtool").args(["test", "rules", cases]).output();
    printed(tested.expect("promtool is not installed; run scripts/test"));
}

#[test]
#[ignore = "needs prometheus; run scripts/test"]
fn brief_trouble_raises_no_alert_and_lasting_trouble_does() {
    test_rules("tests/examples/alert_timing.yml");
}

#[test]
#[ignore = "needs prometheus; run scripts/test"]
fn a_wrong_rejection_raises_an_alert_even_if_it_came_before_the_first_scrape() {
    test_rules("tests/examples/alert_hidden_records.yml");
}

#[tokio::test]
#[ignore = "needs prometheus; run scripts/test"]
async fn every_metric_passes_the_naming_lint_and_is_in_the_manual() {
    let files = Files::new();
    let frozen_redis = TcpListener::bind("127.0.0.1:0").unwrap();
    let redis = format!("redis://{}", frozen_redis.local_addr().unwrap());
    let mut exported = BTreeSet::new();
    for args in [&["--redis", &redis][..], &[]] {
        let (_, metrics) = Users::start(&files, args).client.get("/metrics").await;
        fs::write(files.path("metrics"), &metrics).unwrap();
        let scrape = Stdio::from(fs::File::open(files.path("metrics")).unwrap());
        let lint = Command::new("promtool").args(["check", "metrics"]).stdin(scrape).output();
        printed(lint.expect("promtool is not installed; run scripts/test"));
        let names =
            metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
        exported.extend(names.map(String::from));
    }

    let manual = include_str!("../../docs/operations.md");
    let section = manual.split("\n## ").find(|section| section.starts_with("Metrics")).unwrap();
    let rows = section.lines().filter(|line| line.starts_with('|'));
    let names = rows.flat_map(|row| row.split('`').skip(1).step_by(2));
    let names = names.filter(|name| !["outcome", "state", "reason"].contains(name));
    let documented = names.chain(["wait_seconds"]).map(|name| format!("miss_guard_{name}"));
    assert_eq!(exported, documented.collect());
}
