use std::fs;
use std::process::Child;
use std::sync::atomic::Ordering::SeqCst;

use tempfile::TempDir;

use super::postgres::Postgres;
use super::process::{installed, launch, unprivileged, unprivileged_dir};

/// PgBouncer in transaction mode, which takes turns with its few server connections. Dropping it
/// kills it.
pub struct PgBouncer {
    port: u16,
    process: Child,
    _dir: TempDir,
}

impl PgBouncer {
    pub fn before(server: &Postgres) -> Self {
        let (dir, server) = (unprivileged_dir(), server.port.load(SeqCst));
        let (process, port) = launch(&dir.path().join("log"), "process up", |port| {
            let settings = format!(
                "[databases]\npostgres = host=127.0.0.1 port={server} user=postgres\n\
                 [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
                 auth_type = any\npool_mode = transaction\ndefault_pool_size = 3\n\
                 server_round_robin = 1\nignore_startup_parameters = extra_float_digits\n"
            );
            fs::write(dir.path().join("pgbouncer.ini"), settings).unwrap();
            let mut command = unprivileged(installed("pgbouncer"), dir.path());
            command.arg("pgbouncer.ini");
            command
        });
        Self { port, process, _dir: dir }
    }

    pub fn url(&self) -> String {
        Postgres::url_at(self.port)
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
