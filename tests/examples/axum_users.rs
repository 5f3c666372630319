use std::cell::Cell;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use http::Method;
use serde_json::json;
use sqlx::{Connection, SqliteConnection};

use crate::programs::{ANNOUNCED, CONFIRMED, Files, Users, printed, refusal};
use crate::support::client::Client;
use crate::support::{Server, example, until};

const MISSING: u64 = 1 << 40;

#[tokio::test]
#[ignore = "needs cargo to build the example; run scripts/test"]
async fn missing_ids_that_never_repeat_stay_off_sqlite_and_every_user_is_found() {
    let files = Files::new();
    let users = Users::start(&files, &["--users", "50000", ANNOUNCED]).ready().await;
    users.expect(404, MISSING..MISSING + 20_000).await;
    let reached = users.count("storage_queries").await;
    assert!(reached <= 60, "{reached} of 20,000 reached SQLite");

    users.expect(200, (1..=50_000).rev().step_by(50)).await;
    assert_eq!(users.count("storage_queries").await, reached + 1000);
}

#[tokio::test]
#[ignore = "needs cargo to build the example; run scripts/test"]
async fn two_processes_with_no_redis_hide_no_row_that_another_program_inserts_during_a_flood() {
    const ROWS: u64 = 10_000;
    const AT_ONCE: u64 = 100;
    let files = Files::new();
    let both = [Users::start(&files, &[]).ready().await, Users::start(&files, &[]).ready().await];
    let (began, flooded, is_inserting) = (Instant::now(), Cell::new(0), Cell::new(true));
    let flood = async |users: &Users| {
        let ids = (MISSING..).take_while(|_| is_inserting.get());
        users.expect(404, ids.inspect(|_| flooded.set(flooded.get() + 1))).await;
    };
    let expect = async |status, ids: std::ops::Range<u64>| {
        tokio::join!(both[0].expect(status, ids.clone()), both[1].expect(status, ids));
    };
    let insert = async {
        let mut database = SqliteConnection::connect(&files.path("users.db")).await.unwrap();
        for first in (20_000..20_000 + ROWS).step_by(AT_ONCE as usize) {
            let ids = first..first + AT_ONCE;
            expect(404, ids.clone()).await;
            let insert = sqlx::query("INSERT INTO users SELECT value, 'new' FROM json_each(?)");
            let listed = json!(Vec::from_iter(ids.clone())).to_string();
            insert.bind(listed).execute(&mut database).await.unwrap();
            expect(200, ids).await;
        }
        is_inserting.set(false);
    };
    tokio::join!(flood(&both[0]), flood(&both[1]), insert);

    let missing = flooded.get() + 2 * ROWS;
    assert!(flooded.get() > ROWS, "a flood of only {flooded:?}");
    let queries = both[0].count("storage_queries").await + both[1].count("storage_queries").await;
    let allowed = 2 * 110 * (began.elapsed().as_secs() + 1) + missing / 500;
    assert!(queries - 2 * ROWS <= allowed.min(missing / 4), "{queries} for {missing} missing ids");
}

#[tokio::test]
#[ignore = "needs cargo to build the example; run scripts/test"]
async fn new_users_are_found_at_once_and_later_while_the_filter_is_rebuilt_each_second() {
    create_users_during_rebuilds(CONFIRMED).await;
    create_users_during_rebuilds(ANNOUNCED).await;
}

async fn create_users_during_rebuilds(new_keys: &str) {
    let files = Files::new();
    let args = ["--users", "20000", "--rebuild-secs", "1", new_keys];
    let users = Users::start(&files, &args).ready().await;
    let (mut created, mut probes) = (Vec::new(), MISSING..);
    let (began, mut next_id) = (Instant::now(), 20_001);
    while users.count("filter_rebuilds").await < 5 {
        users
            .expect(404, [next_id, next_id + 10].into_iter().chain(probes.by_ref().take(100)))
            .await;
        let posted = users.write(Method::POST, "/users", "Ada").await;
        assert_eq!(posted, (201, json!({ "id": next_id, "name": "Ada" })));
        users.expect(200, [next_id]).await;
        users.write(Method::PUT, &format!("/users/{}", next_id + 10), "Grace").await;
        users.expect(200, [next_id + 10, 1 + next_id % 20_000]).await;
        created.extend([next_id, next_id + 10]);
        next_id += 11;
        assert!(created.len() < 200_000, "the filter is not being rebuilt");
    }
    users.expect(200, created).await;

    let lookups = &users.stats().await["lookups"];
    let [rejected, reached] =
        ["rejected", "empty_hits"].map(|name| lookups[name].as_u64().unwrap());
    // With a confirm query, the handler answers up to 10 misses a second.
    let checks = if new_keys == CONFIRMED { 10 * (began.elapsed().as_secs() + 2) } else { 0 };
    assert!(reached <= 5 + checks + rejected * 3 / 1000, "{lookups}");
}

#[tokio::test]
#[ignore = "needs cargo to build the example; run scripts/test"]
async fn it_answers_odd_ids_and_names_as_a_plain_service_would() {
    let files = Files::new();
    let users = Users::start(&files, &["--users", "10"]).ready().await;
    for (id, status) in [
        ("007", 200),
        ("+7", 200),
        ("%37", 200),
        ("0", 404),
        ("-1", 400),
        ("abc", 400),
        ("18446744073709551616", 400),
    ] {
        assert_eq!(users.client.get(&format!("/users/{id}")).await.0, status, "{id}");
    }

    let name = "'); DROP TABLE users; --";
    for (id, written, read) in
        [(7, 200, 200), (i64::MAX as u64, 200, 200), (1 << 63, 400, 404), (u64::MAX, 400, 404)]
    {
        let path = format!("/users/{id}");
        assert_eq!(users.write(Method::PUT, &path, name).await.0, written, "{id}");
        let (status, body) = users.client.get(&path).await;
        assert_eq!((status, body.contains(name)), (read, read == 200), "{id}");
    }

    // SQLite reads an id above its highest as a float, which must not match that row.
    users.expect(404, (1..=200).flat_map(|n| [(1 << 63) + n, u64::MAX - n])).await;
    let lookups = &users.stats().await["lookups"];
    assert!(lookups["rejected"].as_u64() > Some(200), "{lookups}");

    // With the highest id taken, SQLite picks one at random.
    let (_, user) = users.write(Method::POST, "/users", "Ada").await;
    users.expect(200, user["id"].as_u64()).await;
    assert_eq!(users.client.send(Method::POST, "/users", "{}").await.0, 422);
}

#[tokio::test]
#[ignore = "needs cargo to build the example; run scripts/test"]
async fn with_announced_ids_a_deleted_user_costs_one_lookup_whatever_is_added_to_the_url() {
    let files = Files::new();
    let users = Users::start(&files, &["--users", "10", ANNOUNCED]).ready().await;
    files.execute("DELETE FROM users WHERE id = 5").await;
    let (_, rejected) = users.client.get("/users/55").await;
    for junk in 0..20 {
        let answer = users.client.get(&format!("/users/5?junk={junk}")).await;
        assert_eq!(answer, (404, rejected.replace("55", "5")));
    }
    assert_eq!(users.single_lookups().await, 1);
}

#[tokio::test]
#[ignore = "needs cargo to build the example; run scripts/test"]
async fn storage_queries_are_the_lookups_that_reached_the_handler_and_the_confirm_calls() {
    let files = Files::new();
    let users = Users::start(&files, &["--users", "100"]).ready().await;
    users.expect(200, 1..=100).await;
    users.expect(404, MISSING..MISSING + 2000).await;

    let stats = users.stats().await;
    let [all, confirms, found, empty] =
        ["/storage_queries", "/confirm_queries", "/lookups/storage_hits", "/lookups/empty_hits"]
            .map(|field| stats.pointer(field).unwrap().as_u64().unwrap());
    assert!(confirms > 0 && empty < 1000, "{stats}");
    assert_eq!((found, all), (100, found + empty + confirms));
}

#[tokio::test]
#[ignore = "needs cargo to build the example; run scripts/test"]
async fn the_status_page_has_a_listener_of_its_own_and_names_the_peer_that_misses() {
    let files = Files::new();
    let mut command = example("axum_users");
    command.args(["--listen=127.0.0.1:0", "--status=127.0.0.1:0", "--db", &files.path("users.db")]);
    let process = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut server = Server { address: ([127, 0, 0, 1], 0).into(), process };
    let mut lines = BufReader::new(server.process.stdout.as_mut().unwrap()).lines();
    let [site, status] = ["listening on ", "status page on http://"].map(|start| {
        let line = lines.next().unwrap().unwrap();
        Client::new(line.strip_prefix(start).unwrap().trim_end_matches('/').parse().unwrap())
    });

    assert_eq!((status.get("/").await.0, site.get("/").await.0), (200, 404));
    until("the report names the caller", async || {
        assert_eq!(site.get(&format!("/users/{MISSING}")).await.0, 404);
        status.get("/?json").await.1.contains("127.0.0.1")
    })
    .await;
}

#[tokio::test]
#[ignore = "needs cargo to build the example; run scripts/test"]
async fn metrics_are_exact_and_neither_they_nor_stats_show_keys() {
    let files = Files::new();
    let users = Users::start(&files, &["--users", "10"]).ready().await;
    for round in 1..=5 {
        users.expect(200, 1..=10).await;
        users.expect(404, [MISSING]).await;
        let (_, metrics) = users.client.get("/metrics").await;
        let found = format!("{{keyspace=\"users\",outcome=\"storage_hit\"}} {}\n", round * 10);
        assert!(metrics.contains(&found), "{metrics}");
        assert!(!format!("{metrics}{}", users.stats().await).contains(&MISSING.to_string()));
    }
}

#[tokio::test]
#[ignore = "needs cargo to build the example; run scripts/test"]
async fn processes_that_start_together_on_a_new_file_seed_it_once() {
    let program = example("axum_users").get_program().to_owned();
    let files = Files::new();
    let path = files.path("users.db");
    let start = |()| {
        let mut command = Command::new(&program);
        command.args(["--listen", "127.0.0.1:0", "--db", &path]).stdout(Stdio::piped());
        Server { address: ([127, 0, 0, 1], 0).into(), process: command.spawn().unwrap() }
    };

    // They all meet a locked file, as they would if one of them had got there first.
    let mut first = SqliteConnection::connect(&format!("{path}?mode=rwc")).await.unwrap();
    let lock = first.begin_with("BEGIN IMMEDIATE").await.unwrap();
    let servers = [(); 4].map(start);
    tokio::time::sleep(Duration::from_secs(1)).await;
    lock.rollback().await.unwrap();

    for mut server in servers {
        let line = BufReader::new(server.process.stdout.as_mut().unwrap()).lines().next();
        let line = line.expect("it exited at start").unwrap();
        let client = Client::new(line["listening on ".len()..].parse().unwrap());
        assert_eq!(client.get("/users/10000").await.0, 200);
        assert_eq!(client.get("/users/10001").await.0, 404);
    }
}

#[cfg(unix)]
#[tokio::test]
#[ignore = "needs cargo to build the example; run scripts/test"]
async fn it_finishes_a_request_in_progress_when_told_to_stop() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpStream;

    let files = Files::new();
    let mut server = Users::start(&files, &["--users", "10"]).server;
    let mut upload = TcpStream::connect(server.address).await.unwrap();
    let head = "PUT /users/77 HTTP/1.1\r\nhost: test\r\ncontent-type: application/json\r\n\
                content-length: 14\r\nexpect: 100-continue\r\n\r\n";
    upload.write_all(head.as_bytes()).await.unwrap();
    upload.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).await.unwrap();

    let terminate = format!("kill -TERM {}", server.process.id());
    printed(Command::new("sh").args(["-c", &terminate]).output().unwrap());
    until("it stops listening", async || TcpStream::connect(server.address).await.is_err()).await;
    upload.write_all(br#"{"name":"Ada"}"#).await.unwrap();
    let mut answer = String::new();
    upload.read_to_string(&mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
    assert!(server.process.wait().unwrap().success());
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn bad_arguments_are_refused_with_their_cause() {
    let files = Files::new();
    let [good, text, nowhere] =
        ["users.db", "notes.txt", "no/users.db"].map(|name| files.path(name));
    std::fs::write(&text, "not a database ".repeat(100)).unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (taken, free) = (taken.local_addr().unwrap().to_string(), "127.0.0.1:0");
    let program = example("axum_users").get_program().to_owned();
    for (listen, db, more, cause) in [
        (&*taken, &good, &[][..], "cannot listen on"),
        (free, &good, &["--status", &taken], "cannot listen on"),
        (free, &text, &[], "not a database"),
        (free, &nowhere, &[], "no/users.db"),
        (free, &good, &["--rebuild-secs", "0"], "--rebuild-secs"),
        (free, &good, &["--redis", "nonsense"], "redis[s]://"),
        (free, &good, &["--new-keys", "increasing"], "confirmed, announced"),
        (free, &good, &[CONFIRMED, "--redis", "redis://127.0.0.1:1"], "remove --redis"),
    ] {
        let mut command = Command::new(&program);
        let message =
            refusal(command.args(["--listen", listen, "--db", db]).args(more).output().unwrap());
        assert!(message.contains(cause), "{message}");
    }
}
