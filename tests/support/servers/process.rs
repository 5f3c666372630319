//! A server's process.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::AtomicU16;
use std::thread::sleep;
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// PostgreSQL and PgBouncer refuse to run as root.
const NOBODY: u32 = 65534;

/// Where a server listens now, or 0 while it is down. A port that it has left may be another's.
pub type Port = Arc<AtomicU16>;

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Debian puts servers in `/usr/sbin`, which is on the path only for root.
pub fn installed(name: &str) -> PathBuf {
    Some(Path::new("/usr/sbin").join(name)).filter(|path| path.exists()).unwrap_or(name.into())
}

pub fn unprivileged_dir() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    if dir.path().metadata().unwrap().uid() == 0 {
        chown(&dir, Some(NOBODY), Some(NOBODY)).unwrap();
    }
    dir
}

/// Runs in an [`unprivileged_dir`], as its owner.
pub fn unprivileged(program: PathBuf, dir: &Path) -> Command {
    let mut command = Command::new(program);
    if dir.metadata().unwrap().uid() == NOBODY {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(dir).env("LC_ALL", "C");
    command
}

pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

pub fn signal(process: &Child, name: &str) {
    let kill = format!("kill -s {name} {}", process.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

/// Runs a server on a free port until its log says `ready`. If the port is taken first, it tries
/// another.
pub fn launch(log: &Path, ready: &str, command: impl Fn(u16) -> Command) -> (Child, u16) {
    let deadline = Instant::now() + Duration::from_secs(120);
    let logged = || fs::read_to_string(log).unwrap();
    loop {
        let (port, output) = (free_port(), File::create(log).unwrap());
        let mut command = command(port);
        let spawned = command.stdout(output.try_clone().unwrap()).stderr(output).spawn();
        let mut process = spawned.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        while process.try_wait().unwrap().is_none() && Instant::now() < deadline {
            if logged().contains(ready) {
                return (process, port);
            }
            sleep(Duration::from_millis(10));
        }
        process.kill().unwrap();
        process.wait().unwrap();
        assert!(logged().contains("already in use"), "{command:?} did not start:\n{}", logged());
    }
}
