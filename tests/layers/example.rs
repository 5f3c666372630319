//! The `plain` example, run as a user would run it.

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn the_plain_example_keeps_missing_ids_off_its_table_and_finds_a_new_one() {
    let output = crate::support::example("plain").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}");

    let after = |label| text.lines().find_map(|line| line.trim().strip_prefix(label)).expect(label);
    assert_eq!(after("user 5000: "), "Some(\"ada\")");
    assert_eq!(after("lookups of missing ids: "), "2000");
    assert!((1..=20).contains(&after("reached the table: ").parse::<u32>().unwrap()), "{text}");
}
