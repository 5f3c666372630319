//! What the default features cost a user who turns them off.

use std::process::Command;

/// Which of the crates for snapshots and time zones are built with just this feature.
fn built_with(feature: &str) -> Vec<&'static str> {
    let tree = Command::new(env!("CARGO"))
        .args(["tree", "--edges=normal", "--prefix=none", "--no-default-features"])
        .args(["--features", feature])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(tree.status.success(), "{}", String::from_utf8_lossy(&tree.stderr));
    let tree = String::from_utf8(tree.stdout).unwrap();
    let is_built = |name: &&str| tree.lines().any(|line| line.starts_with(name));
    ["crc32fast", "jiff", "tempfile"].into_iter().filter(is_built).collect()
}

#[test]
fn snapshots_and_time_zones_bring_their_crates_only_when_they_are_on() {
    assert_eq!(built_with(""), [""; 0]);
    assert_eq!(built_with("snapshots"), ["crc32fast", "tempfile"]);
    assert_eq!(built_with("time-zones"), ["jiff"]);
}
