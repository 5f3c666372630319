//! Builds and runs the example programs.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Mutex, PoisonError};

use serde_json::{Deserializer, Value};

/// A command that runs an example. The first use builds it, so that it is never stale.
pub fn example(name: &str) -> Command {
    static PROGRAMS: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());
    // After a build has failed, the next test tries again and shows the compiler's errors too.
    let mut programs = PROGRAMS.lock().unwrap_or_else(PoisonError::into_inner);
    Command::new(programs.entry(name.into()).or_insert_with(|| build(name)))
}

/// Returns the path of the example's executable.
fn build(name: &str) -> String {
    let mut arguments: Vec<&str> = vec!["build", "--example", name];
    // A benchmark runs an optimized example.
    if !cfg!(debug_assertions) {
        arguments.push("--release");
    }
    let messages: Vec<Value> = cargo(&arguments);
    let program: Option<&str> = messages.iter().rev().find_map(|it| it["executable"].as_str());
    program.expect("cargo names the example's executable").into()
}

/// Runs cargo on this package with all features, and returns its JSON messages.
pub fn cargo(arguments: &[&str]) -> Vec<Value> {
    let mut cargo: Command = Command::new(env!("CARGO"));
    cargo.args(arguments).args(["--all-features", "--message-format=json-render-diagnostics"]);
    // Build scripts watch these, and would rebuild for the values that cargo gives a test.
    for (variable, _) in std::env::vars() {
        if variable.starts_with("CARGO_PKG_") || variable.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(variable);
        }
    }
    let output: Output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    assert!(output.status.success(), "{cargo:?}: {}", String::from_utf8_lossy(&output.stderr));
    Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
}

/// An example server on a free loopback port. Dropping it kills it.
pub struct Server {
    pub address: SocketAddr,
    pub process: Child,
}

impl Server {
    /// The example must begin its output with `listening on ADDRESS`.
    pub fn start(name: &str, args: &[&str]) -> Self {
        let mut command = example(name);
        command.args(["--listen", "127.0.0.1:0"]).args(args).stdout(Stdio::piped());
        let mut server = Self { address: ([0; 4], 0).into(), process: command.spawn().unwrap() };
        let mut line = String::new();
        BufReader::new(server.process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let address = line.trim().strip_prefix("listening on ");
        server.address =
            address.unwrap_or_else(|| panic!("{name} did not start: {line:?}")).parse().unwrap();
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
