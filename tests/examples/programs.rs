//! The example programs' files and output, and a running `axum_users`.

use std::process::Output;
use std::sync::Mutex;
use std::time::Duration;

use futures::{StreamExt, stream};
use http::Method;
use serde_json::{Value, json};
use sqlx::{Connection, SqliteConnection};
use tempfile::TempDir;

use crate::support::client::Client;
use crate::support::time::timed;
use crate::support::{Server, until};

/// What a program that must have succeeded wrote to stdout and stderr.
pub fn printed(output: Output) -> (String, String) {
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{out}{err}");
    (out, err)
}

/// What a program that must have failed, without a panic, said of it.
pub fn refusal(output: Output) -> String {
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{}: {message}", output.status);
    assert!(output.stdout.is_empty());
    message
}

pub const ANNOUNCED: &str = "--new-keys=announced";
pub const CONFIRMED: &str = "--new-keys=confirmed";

/// A folder for a database and its snapshot.
pub struct Files(TempDir);

impl Files {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).into_os_string().into_string().unwrap()
    }

    /// Changes the database behind the service's back.
    pub async fn execute(&self, statement: &'static str) {
        let mut database = SqliteConnection::connect(&self.path("users.db")).await.unwrap();
        sqlx::query(statement).execute(&mut database).await.unwrap();
        database.close().await.unwrap();
    }
}

/// A running `axum_users`. Dropping it kills it.
pub struct Users {
    pub server: Server,
    pub client: Client,
    slowest_answer: Mutex<Duration>,
}

impl Users {
    pub fn start(files: &Files, args: &[&str]) -> Self {
        let server =
            Server::start("axum_users", &[&["--db", &files.path("users.db")], args].concat());
        Self::served_by(server)
    }

    pub fn served_by(server: Server) -> Self {
        Self { client: Client::new(server.address), server, slowest_answer: Mutex::default() }
    }

    pub async fn ready(self) -> Self {
        until("the filter is ready", async || self.stats().await["filter_ready"] == true).await;
        self
    }

    pub async fn stats(&self) -> Value {
        serde_json::from_str(&self.client.get("/stats").await.1).unwrap()
    }

    pub async fn count(&self, name: &str) -> u64 {
        self.stats().await[name].as_u64().unwrap()
    }

    pub async fn write(&self, method: Method, path: &str, name: &str) -> (u16, Value) {
        let (status, body) =
            self.client.send(method, path, &json!({ "name": name }).to_string()).await;
        (status, serde_json::from_str(&body).unwrap())
    }

    /// The queries that SQLite got for one id each.
    pub async fn single_lookups(&self) -> u64 {
        let stats = self.stats().await;
        stats["storage_queries"].as_u64().unwrap() - stats["confirm_queries"].as_u64().unwrap_or(0)
    }

    pub async fn expect(&self, status: u16, ids: impl IntoIterator<Item = u64>) {
        let check = async |id| {
            let (answer, took) = timed(self.client.get(&format!("/users/{id}"))).await;
            assert_eq!(answer.0, status, "user {id}");
            let mut slowest = self.slowest_answer.lock().unwrap();
            *slowest = slowest.max(took);
        };
        stream::iter(ids).for_each_concurrent(64, check).await;
    }

    /// The longest that any request of [`expect`](Self::expect) has taken.
    pub fn slowest_answer(&self) -> Duration {
        *self.slowest_answer.lock().unwrap()
    }
}
