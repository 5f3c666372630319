use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Instant;

use serde_json::Value;

use crate::programs::printed;
use crate::support::client::Client;
use crate::support::{Server, example, until};

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn the_guards_keep_missing_ids_off_sqlite_and_hide_nobody() {
    let (mut demo, began) = (example("demo"), Instant::now());
    let (out, _) = printed(demo.arg("--json").output().unwrap());
    let seconds = began.elapsed().as_secs() + 1;
    let figures: Value = serde_json::from_str(&out).unwrap();
    assert_eq!(figures["storage_queries_without"], 4500);
    let count = |name: &str| figures[name].as_u64().unwrap();
    // False positives for 0.3% of the 3,000 that never repeat, and ten checks a second.
    assert!(count("storage_queries_with") <= 9 + 10 * seconds, "{figures}");
    // No query can serve more than the 64 connections. Each second has at most 100 queries and ten
    // checks, and the filter has its false positives.
    let confirmed = 4500 / 64..=(13 + 110 * seconds).min(4499);
    assert!(confirmed.contains(&count("storage_queries_confirmed")), "{figures}");
    assert_eq!(figures["wrong_not_found"], 0);

    // The fragile origin runs on a simulated clock, so these hold on a machine of any speed.
    assert_eq!((count("honest_requests"), count("honest_served_no_scanner")), (1500, 1500));
    assert!(count("honest_served_without") <= 1500 * 2 / 100, "{figures}");
    assert!(count("honest_served_with") >= 1500 * 98 / 100, "{figures}");
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn the_table_shows_who_hides_unannounced_rows_and_gives_advice_that_comes_true() {
    let (table, progress) = printed(example("demo").output().unwrap());
    assert_eq!(progress.matches("read it back: 200").count(), 5, "{progress}");
    let (none, most) = (0..=0, 50..=100);
    for (setup, hidden) in [
        ("unprotected", &none),
        ("negative cache", &most),
        ("filter", &most),
        ("both", &most),
        ("confirmed", &none),
    ] {
        let row = table.lines().find(|row| row.starts_with(setup)).expect(setup);
        let mut columns = row.split_whitespace().rev().map(|column| column.parse().unwrap());
        assert_eq!(columns.next(), Some(0), "{table}");
        assert!(hidden.contains(&columns.next().unwrap()), "{table}");
    }

    let percent_after = |words: &str| -> f64 {
        table.split_once(words).unwrap().1.split_once('%').unwrap().0.parse().unwrap()
    };
    let (advised, achieved) = (percent_after("only about "), percent_after("cache absorbed "));
    assert!(table.contains("a filter is needed") && (advised - achieved).abs() <= 10.0, "{table}");
}

#[tokio::test]
#[ignore = "needs cargo to build the example; run scripts/test"]
async fn the_status_page_shows_one_flood_absorbed_and_one_limited_and_names_the_scanner() {
    let process = example("demo").args(["--serve", "127.0.0.1:0"]).stdout(Stdio::piped()).spawn();
    let mut server = Server { address: ([0; 4], 0).into(), process: process.unwrap() };
    let mut line = String::new();
    BufReader::new(server.process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    server.address = line.trim().strip_prefix("listening on ").unwrap().parse().unwrap();

    let client = Client::new(server.address);
    assert!(client.get("/").await.1.contains("<title>Miss guard</title>"));
    for (nth, outcome) in [(0, "rejected"), (1, "refused")] {
        until(&format!("the scanner is named and {outcome}"), async || {
            let reading: Value = serde_json::from_str(&client.get("/?json").await.1).unwrap();
            let report = &reading["keyspaces"][nth]["report"];
            report["total"][outcome].as_u64() > Some(0)
                && report["missing"]["callers"][0]["name"] == "203.0.113.66"
        })
        .await;
    }
}
