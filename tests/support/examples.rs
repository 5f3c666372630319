//! Builds and runs the example programs.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

/// A command that runs an example, built first so that it is never stale.
pub fn example(name: &str) -> Command {
    let mut build = Command::new(env!("CARGO"));
    build.args(["build", "--all-features", "--message-format=json", "--example", name]);
    // A benchmark runs an optimized example.
    build.args((!cfg!(debug_assertions)).then_some("--release"));
    // Build scripts watch these, and would rebuild for the values that cargo gives a test.
    let set_for_tests = ["CARGO_PKG_", "CARGO_MANIFEST_"];
    for (key, _) in
        std::env::vars().filter(|(key, _)| set_for_tests.iter().any(|start| key.starts_with(start)))
    {
        build.env_remove(key);
    }
    let built = build.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    assert!(
        built.status.success(),
        "cannot build {name}: {}",
        String::from_utf8_lossy(&built.stderr)
    );
    let messages =
        serde_json::Deserializer::from_slice(&built.stdout).into_iter::<serde_json::Value>();
    let program = messages
        .filter_map(|message| message.ok()?["executable"].as_str().map(String::from))
        .last();
    Command::new(program.expect("cargo names the example's executable"))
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
