use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;

use tempfile::TempDir;

use super::process::{Port, launch, output_of, signal, unprivileged, unprivileged_dir};
use super::template::Template;

static EMPTY_CLUSTER: LazyLock<Template> = LazyLock::new(|| {
    let dir: TempDir = unprivileged_dir();
    let settings = ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"];
    output_of(program("initdb", dir.path()).args(settings));
    Template::of_data_in(dir.path())
});

/// A new PostgreSQL cluster. Dropping it stops it.
pub struct Postgres {
    pub port: Port,
    process: Child,
    dir: TempDir,
}

/// Debian keeps the server's programs off the path.
fn program(name: &str, dir: &Path) -> Command {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let installed = versions.map(|version| version.path().join("bin"));
    let bin = installed.filter(|bin| bin.join("initdb").exists()).max();
    unprivileged(bin.unwrap_or_else(PathBuf::new).join(name), dir)
}

fn run(dir: &Path) -> (Child, u16) {
    launch(&dir.join("log"), "ready to accept", |port| {
        let mut command = program("postgres", dir);
        command.args(["-D", "data", "-F", "-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]);
        command.args(["-c", "shared_preload_libraries=pg_stat_statements"]);
        command
    })
}

impl Postgres {
    pub fn start() -> Self {
        let dir = unprivileged_dir();
        EMPTY_CLUSTER.copy_into(dir.path());
        let (process, port) = run(dir.path());
        Self { port: Port::new(port.into()), process, dir }
    }

    /// A streaming replica of this server. It returns once that takes queries.
    pub fn standby(&self) -> Self {
        let dir = unprivileged_dir();
        let settings = ["-D", "data", "-R", "-c", "fast", "--no-sync", "-d", &self.url()];
        output_of(program("pg_basebackup", dir.path()).args(settings));
        let (process, port) = run(dir.path());
        Self { port: Port::new(port.into()), process, dir }
    }

    /// A fast shutdown, which ends the queries that are running.
    fn stop(&mut self) {
        if self.port.swap(0, SeqCst) != 0 {
            signal(&self.process, "INT");
            self.process.wait().unwrap();
        }
    }

    /// Only a proxy follows it to its new port.
    pub fn restart(&mut self) {
        self.stop();
        let (process, port) = run(self.dir.path());
        self.process = process;
        self.port.store(port, SeqCst);
    }

    pub fn url_at(port: u16) -> String {
        format!("postgres://postgres@127.0.0.1:{port}/postgres")
    }

    pub fn url(&self) -> String {
        Self::url_at(self.port.load(SeqCst))
    }

    fn psql_command(&self, sql: &str) -> Command {
        let mut command = program("psql", self.dir.path());
        command.env("PGCLIENTENCODING", "UTF8").args(["-XqAt", "-c", sql, &self.url()]);
        command
    }

    pub fn psql(&self, sql: &str) -> String {
        output_of(&mut self.psql_command(sql))
    }

    /// For `COPY ... FROM STDIN`.
    pub fn psql_reading(&self, sql: &str, input: &str) {
        let path = self.dir.path().join("input");
        fs::write(&path, input).unwrap();
        output_of(self.psql_command(sql).stdin(fs::File::open(path).unwrap()));
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}
