//! A database's first files. Copying them takes far less work than making them again.

use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};

/// A tar archive of a directory named `data`. It is kept in memory, so that it is never stale and
/// leaves nothing behind.
pub struct Template(Vec<u8>);

impl Template {
    pub fn of_data_in(dir: &Path) -> Self {
        let mut tar: Command = Command::new("tar");
        let output: Output = tar.args(["-cf", "-", "data"]).current_dir(dir).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Self(output.stdout)
    }

    /// The files keep their owner and their modes.
    pub fn copy_into(&self, dir: &Path) {
        let mut tar: Command = Command::new("tar");
        tar.args(["-xpf", "-"]).current_dir(dir).stdin(Stdio::piped());
        let mut process: Child = tar.spawn().unwrap();
        process.stdin.take().unwrap().write_all(&self.0).unwrap();
        assert!(process.wait().unwrap().success());
    }
}
