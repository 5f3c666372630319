use std::cell::Cell;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener};
use std::ops::Range;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use http::Method;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use sqlx::{Connection, SqliteConnection};

use crate::programs::{ANNOUNCED, CONFIRMED, Files, Users, printed, refusal};
use crate::support::client::{Answer, Client, request};
use crate::support::{Server, example, until};

const MISSING: u64 = 1 << 40;
const GOOD_TOKEN: &str = "secret-good";

/// Starts the service with its log in the file `log`. Also returns a client of its status page.
fn start_with_status(files: &Files, args: &[&str]) -> (Users, Client) {
    let mut command: Command = example("axum_users");
    command.args(["--listen=127.0.0.1:0", "--status=127.0.0.1:0", "--db", &files.path("users.db")]);
    command.args(args).stdout(Stdio::piped()).stderr(File::create(files.path("log")).unwrap());
    let process = command.spawn().unwrap();
    let mut server: Server = Server { address: ([127, 0, 0, 1], 0).into(), process };
    let mut lines = BufReader::new(server.process.stdout.as_mut().unwrap()).lines();
    let [site, status]: [SocketAddr; 2] =
        ["listening on ", "status page on http://"].map(|start| {
            let line: String = lines.next().expect("it exited at start").unwrap();
            line.strip_prefix(start).unwrap().trim_end_matches('/').parse().unwrap()
        });
    server.address = site;
    (Users::served_by(server), Client::new(status))
}

async fn ask_me(users: &Users, method: &str, token: &str) -> Answer {
    let header: String = format!("Bearer {token}");
    users.client.answer(request(&format!("{method} /me"), &[("authorization", &header)])).await
}

async fn insert_token(files: &Files, token: &str, user_id: i64) {
    let mut database = SqliteConnection::connect(&files.path("users.db")).await.unwrap();
    let insert = sqlx::query("INSERT INTO tokens VALUES (?, ?)");
    insert.bind(Sha256::digest(token).to_vec()).bind(user_id).execute(&mut database).await.unwrap();
}

fn token(nth: usize) -> String {
    format!("secret-{nth}")
}

/// Sends tokens that nobody has, by every method, and expects the auth layer's own answer to each.
async fn flood_with_tokens(users: &Users, numbers: Range<usize>) {
    const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
    let (_, refusal) = users.client.get("/me").await;
    let check = async |nth: usize| {
        let method: &str = METHODS[nth % METHODS.len()];
        let answer: Answer = ask_me(users, method, &token(nth)).await;
        assert_eq!(answer.status, 401, "{method}");
        assert_eq!(answer.headers["www-authenticate"], "Bearer");
        assert_eq!(answer.body, if method == "HEAD" { "" } else { &refusal });
    };
    stream::iter(numbers).for_each_concurrent(64, check).await;
}

/// Runs a flood of misses. It may cost 100 confirm calls and 10 checks a second, and what the filter
/// lets through.
async fn assert_usual_cost(users: &Users, misses: u64, flood: impl Future<Output = ()>) {
    let before: u64 = users.count("storage_queries").await;
    let began: Instant = Instant::now();
    flood.await;
    let queries: u64 = users.count("storage_queries").await - before;
    let allowed: u64 = 110 * (began.elapsed().as_secs() + 1) + misses / 500;
    assert!((1..=allowed.min(misses / 4)).contains(&queries), "{queries} for {misses} misses");
}

/// Looks for the tokens, and for their digests as escaped bytes, hex digits or a list of numbers.
async fn assert_no_token_shows(users: &Users, status: &Client, files: &Files, sent: Range<usize>) {
    let log: String = std::fs::read_to_string(files.path("log")).unwrap();
    let (_, metrics) = users.client.get("/metrics").await;
    let (_, page) = status.get("/?json").await;
    assert!(metrics.contains("keyspace=\"tokens\"") && page.contains("\"tokens\""));
    let shown: String = format!("{log}{metrics}{page}{}", users.stats().await);
    let shown: String = shown.to_lowercase().replace(' ', "");
    assert!(!shown.contains("secret-") && !shown.contains("\\x"), "{shown}");
    for token in sent.map(token).chain([GOOD_TOKEN.into()]) {
        let start: &[u8] = &Sha256::digest(token)[..8];
        let hex: String = start.iter().map(|byte| format!("{byte:02x}")).collect();
        let list: String = format!("{start:?}").replace([' ', '[', ']'], "");
        assert!(!shown.contains(&hex) && !shown.contains(&list), "{hex} is in {shown}");
    }
}

#[tokio::test]
#[ignore = "needs cargo to build the example; run scripts/test"]
async fn unknown_tokens_get_401_by_any_method_at_a_tables_usual_cost_and_no_token_shows() {
    let files: Files = Files::new();
    let (users, status) = start_with_status(&files, &["--tokens"]);
    until("tokens are guarded", async || users.stats().await["tokens"]["problem"].is_null()).await;
    assert_usual_cost(&users, 4000, flood_with_tokens(&users, 0..4000)).await;

    // The flood goes on, so that the log and the page have one to describe.
    until("the alarm notices", async || {
        flood_with_tokens(&users, 0..200).await;
        users.stats().await["tokens"]["alarm"] == "absorbing"
    })
    .await;
    let sign_in = async {
        assert_eq!(ask_me(&users, "GET", GOOD_TOKEN).await.status, 401);
        insert_token(&files, GOOD_TOKEN, 7).await;
        for method in ["GET", "POST"] {
            let answer: Answer = ask_me(&users, method, GOOD_TOKEN).await;
            assert_eq!((answer.status, answer.body), (200, r#"{"id":7}"#.into()));
        }
        files.execute("DELETE FROM tokens").await;
        assert_eq!(ask_me(&users, "GET", GOOD_TOKEN).await.status, 401);
    };
    tokio::join!(sign_in, flood_with_tokens(&users, 0..1000));
    assert_no_token_shows(&users, &status, &files, 0..4000).await;
}

#[tokio::test]
#[ignore = "needs cargo to build the example; run scripts/test"]
async fn only_me_needs_a_token_and_each_check_of_one_is_a_storage_query() {
    let files: Files = Files::new();
    assert_eq!(Users::start(&files, &["--users", "10"]).client.get("/me").await.0, 404);

    let users: Users = Users::start(&files, &["--tokens", ANNOUNCED]).ready().await;
    insert_token(&files, GOOD_TOKEN, 7).await;
    for (header, status) in
        [("bearer secret-good", 200), ("Basic secret-good", 401), ("Bearer", 401), ("é", 401)]
    {
        let answer = users.client.answer(request("GET /me", &[("authorization", header)])).await;
        assert_eq!(answer.status, status, "{header}");
    }
    users.expect(200, [7]).await;
    assert_eq!(users.client.get("/elsewhere").await.0, 404);
    assert_eq!(users.single_lookups().await, 2);
}

#[tokio::test]
#[ignore = "needs cargo to build the example; run scripts/test"]
async fn it_serves_before_its_tables_exist_and_guards_them_once_they_do() {
    let files: Files = Files::new();
    let (users, status) = start_with_status(&files, &["--no-migrate", "--tokens"]);
    until("the stats name the missing tables", async || {
        let stats: Value = users.stats().await;
        stats["problem"].to_string().contains("users")
            && stats["tokens"]["problem"].to_string().contains("tokens")
    })
    .await;
    assert_eq!(users.stats().await["filter_ready"], false);
    // Nothing is called missing meanwhile.
    users.expect(500, 1..=30).await;
    for nth in 0..30 {
        assert_eq!(ask_me(&users, "GET", &token(nth)).await.status, 500);
    }
    assert_no_token_shows(&users, &status, &files, 0..30).await;

    files.execute("CREATE TABLE users(id INTEGER PRIMARY KEY, name TEXT)").await;
    files.execute("CREATE TABLE tokens(sha256 BLOB PRIMARY KEY, user_id INTEGER NOT NULL)").await;
    files.execute("INSERT INTO users VALUES (1, 'Ada')").await;
    insert_token(&files, GOOD_TOKEN, 1).await;
    users.expect(200, [1]).await;
    assert_eq!(ask_me(&users, "GET", GOOD_TOKEN).await.status, 200);

    until("both tables are guarded", async || {
        let stats: Value = users.stats().await;
        stats["problem"].is_null() && stats["tokens"]["problem"].is_null()
    })
    .await;
    assert_usual_cost(&users, 2000, users.expect(404, MISSING..MISSING + 2000)).await;
    assert_usual_cost(&users, 2000, flood_with_tokens(&users, 0..2000)).await;
}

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
    let expect = async |status, ids: Range<u64>| {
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
    tokio::join!(create_users_during_rebuilds(CONFIRMED), create_users_during_rebuilds(ANNOUNCED));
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
    let (users, status) = start_with_status(&files, &[]);
    let site: &Client = &users.client;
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
        (free, &good, &["--no-migrate", ANNOUNCED], "needs --new-keys confirmed"),
        (free, &good, &["--no-migrate", "--users", "5"], "cannot be used with"),
    ] {
        let mut command = Command::new(&program);
        let message =
            refusal(command.args(["--listen", listen, "--db", db]).args(more).output().unwrap());
        assert!(message.contains(cause), "{message}");
    }
}
