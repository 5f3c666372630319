//! What the `tonic` feature does to a program's other channels.
//!
//! The dev-dependencies turn tonic's TLS on, so this takes a crate of its own.

use std::fs;
use std::path::Path;
use std::process::Command;

const MANIFEST: &str = r#"
[package]
name = "own-connector"
edition = "2024"

[workspace]

[profile.dev]
debug = false

[dependencies]
hyper-util = { version = "0.1", features = ["tokio"] }
tokio = { version = "1", features = ["io-util", "macros", "rt"] }
tonic = { version = "0.14", default-features = false, features = ["channel"] }
tower = { version = "0.5", features = ["util"] }

[dependencies.tower-miss-guard]
default-features = false
features = ["tonic"]
"#;

/// The pipe stands for a stream on which the connector has made its own TLS handshake.
const PROGRAM: &str = r#"
#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (client, _server) = tokio::io::duplex(1 << 16);
    let mut client = Some(hyper_util::rt::TokioIo::new(client));
    let connector = tower::service_fn(move |_| std::future::ready(client.take().ok_or("used")));
    let endpoint = tonic::transport::Endpoint::from_static("https://localhost");
    endpoint.connect_with_connector(connector).await.unwrap();
}
"#;

#[test]
#[ignore = "runs cargo and rustc"]
fn an_https_channel_with_its_own_connector_connects() {
    let library = Path::new(env!("CARGO_MANIFEST_DIR"));
    let app = Path::new(env!("CARGO_TARGET_TMPDIR")).join("own-connector");
    fs::create_dir_all(app.join("src")).unwrap();
    fs::write(app.join("Cargo.toml"), format!("{MANIFEST}path = {library:?}\n")).unwrap();
    fs::write(app.join("src/main.rs"), PROGRAM).unwrap();
    fs::copy(library.join("Cargo.lock"), app.join("Cargo.lock")).unwrap();

    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["run", "--offline", "--quiet", "--target-dir=target"]).current_dir(&app);
    let ran = cargo.output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
}
