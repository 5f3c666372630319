use std::env;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;

use tempfile::TempDir;

use super::process::{Port, installed, launch, output_of};
use super::template::Template;

/// Names MySQL's `mysqld`, to test that in place of MariaDB.
const MYSQLD: &str = "TEST_MYSQLD";

static SYSTEM_TABLES: LazyLock<Template> = LazyLock::new(|| {
    let dir: TempDir = tempfile::tempdir().unwrap();
    let (installer, options) = if MySql::is_mariadb() {
        (installed("mariadb-install-db"), "--auth-root-authentication-method=normal")
    } else {
        (server(), "--initialize-insecure")
    };
    output_of(program(installer, dir.path()).arg(options));
    Template::of_data_in(dir.path())
});

/// A new MariaDB or MySQL server, whose `root` has no password. Dropping it kills it.
pub struct MySql {
    pub port: Port,
    process: Child,
    _dir: TempDir,
}

fn server() -> PathBuf {
    env::var_os(MYSQLD).map_or_else(|| installed("mariadbd"), PathBuf::from)
}

fn program(path: PathBuf, dir: &Path) -> Command {
    let mut command = Command::new(path);
    command.arg("--no-defaults").arg(format!("--datadir={}", dir.join("data").display()));
    // Servers that share a directory for temporary tables delete each other's as they start.
    command.arg(format!("--tmpdir={}", dir.display()));
    // It only matters to root, as whom the server would otherwise refuse to run.
    if output_of(Command::new("id").arg("-u")) == "0" {
        command.arg("--user=root");
    }
    command.args(["--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=0"]);
    // MariaDB would write 96 MB of empty log for each server.
    command.arg("--loose-innodb-log-file-size=16M");
    command
}

impl MySql {
    pub fn is_mariadb() -> bool {
        env::var_os(MYSQLD).is_none()
    }

    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn start_with(settings: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        SYSTEM_TABLES.copy_into(dir.path());
        let (process, port) = launch(&dir.path().join("log"), "ready for connections", |port| {
            let mut command = program(server(), dir.path());
            command.args(["--bind-address=127.0.0.1", &format!("--port={port}")]);
            command.arg(format!("--socket={}", dir.path().join("socket").display()));
            command.args(["--loose-mysqlx=0", "--character-set-server=utf8mb4"]).args(settings);
            command
        });
        Self { port: Port::new(port.into()), process, _dir: dir }
    }

    /// It names no database.
    pub fn url(&self) -> String {
        format!("mysql://root@127.0.0.1:{}", self.port.load(SeqCst))
    }
}

impl Drop for MySql {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
