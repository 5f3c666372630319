//! What the `tonic` feature does to a program's other channels.
//!
//! Once any crate turns tonic's TLS on, a channel refuses an `https` URL that has no TLS settings,
//! even if its own connector makes the handshake. The dev-dependencies turn it on, so this asks
//! cargo what a program would get.

use std::process::{Command, Output};

/// The feature that each of tonic's TLS providers turns on, and that the refusal depends on.
const TLS: &str = "_tls-any";

/// `edges` names the kinds of dependencies that count.
fn features_of_tonic(edges: &str) -> String {
    let mut cargo: Command = Command::new(env!("CARGO"));
    cargo.args(["tree", "--frozen", "--all-features", "--invert=tonic", "--depth=0"]);
    cargo.args(["--format={f}", "--edges", edges]).current_dir(env!("CARGO_MANIFEST_DIR"));
    let output: Output = cargo.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "runs cargo"]
fn no_feature_turns_on_the_tls_that_would_refuse_a_channel_with_its_own_connector() {
    let in_a_program: String = features_of_tonic("normal");
    assert!(in_a_program.contains("server") && !in_a_program.contains(TLS), "{in_a_program}");
    assert!(features_of_tonic("normal,dev").contains(TLS), "tonic has renamed the feature");
}
