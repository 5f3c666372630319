//! What rustc tells a user who makes a common mistake.
//!
//! A borrow error cannot carry a message of ours, but rustc quotes the line of the bound that was
//! not met. So some bounds in `src/` end in a comment with the remedy, and these tests keep it there.

#[path = "support/examples.rs"]
#[allow(dead_code, reason = "this only runs cargo")]
mod examples;

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

const PRELUDE: &str = r#"
#![allow(unused)]
use sqlx::{PgPool, Result};
use tower::{Layer, ServiceExt, service_fn};
use tower_miss_guard::{axum::path_param, *};

async fn existing(_: &PgPool, ids: Vec<i64>) -> Result<Vec<i64>> { Ok(ids) }
async fn scan(_: &PgPool, _: KeySink<i64>) -> Result<()> { Ok(()) }
async fn insert(_: &PgPool) -> Result<i64> { Ok(7) }

struct Own;
impl Key for Own {
    fn kind() -> String { "own".into() }
    fn encode(&self, _: &mut KeyBytes) {}
}

async fn user_code(builder: KeyspaceBuilder<i64>, users: Keyspace<i64>, pool: PgPool) {
"#;

/// The flags that let rustc use the libraries which this test was built with.
static LIBRARIES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut flags: Vec<String> = Vec::new();
    for message in examples::cargo(&["test", "--no-run", "--test", "compile_errors"]) {
        if let Some(name @ ("tower_miss_guard" | "tower" | "sqlx")) =
            message["target"]["name"].as_str()
            && let Some(file) = message["filenames"][0].as_str()
        {
            flags.push(format!("--extern={name}={file}"));
            flags.push(format!("-Ldependency={}", Path::new(file).parent().unwrap().display()));
        }
    }
    flags
});

fn check(code: &str) -> Result<(), String> {
    let out = tempfile::tempdir().unwrap();
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["-", "--edition=2024", "--crate-type=lib", "--emit=metadata", "--out-dir"])
        .arg(out.path())
        .arg("--diagnostic-width=120")
        .args(&*LIBRARIES)
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    write!(rustc.stdin.take().unwrap(), "{PRELUDE}{code};\n}}").unwrap();
    let ended = rustc.wait_with_output().unwrap();
    if ended.status.success() { Ok(()) } else { Err(String::from_utf8(ended.stderr).unwrap()) }
}

#[track_caller]
fn assert_says(code: &str, words: &str) {
    let errors = check(code).expect_err(code);
    assert!(errors.contains(words), "no {words:?} in:\n{errors}");
}

#[test]
#[ignore = "runs cargo and rustc"]
fn the_remedies_compile() {
    let remedies = r#"
        let (a, b, c) = (pool.clone(), pool.clone(), pool.clone());
        async fn f(pool: PgPool, ids: Vec<i64>) -> Result<Vec<i64>> { existing(&pool, ids).await }
        async fn g(pool: PgPool, sink: KeySink<i64>) -> Result<()> { scan(&pool, sink).await }
        builder
            .confirm(move |ids| f(a.clone(), ids))
            .confirm(async |ids| Ok::<_, BoxError>(ids))
            .filter(Filter::bloom(move |sink| g(b.clone(), sink), NewKeys::Confirmed))
            .filter(Filter::bloom(Source::scan(move |s| g(c.clone(), s)), NewKeys::Confirmed));
        users.protect(path_param("/{id}", "id"));
        users.creating(async move { insert(&pool).await }, |id| *id).await"#;
    check(remedies).unwrap_or_else(|errors| panic!("{errors}"));
}

#[test]
#[ignore = "runs cargo and rustc"]
fn a_type_that_is_no_key_is_given_its_replacement() {
    assert_says(r#"Keyspace::<usize>::builder("users")"#, "`u64` for `usize`");
    assert_says(r#"Keyspace::<&str>::builder("users")"#, "`String` for `&str`");
    assert_says(r#"path_param::<usize>("/{id}", "id")"#, "`usize` cannot be a key");
    assert_says("Filter::bitmap(Source::keys([Own]), NewKeys::Announced)", "use `Filter::bloom`");
}

#[test]
#[ignore = "runs cargo and rustc"]
fn a_lookup_that_does_not_fit_is_told_why() {
    assert_says(r#"users.protect(path_param::<u64>("/{id}", "id"))"#, "the same key type");
    assert_says(r#"users.protect("/{id}")"#, "is not a lookup");
    assert_says(
        "let storage = service_fn(async |id: u64| Ok::<_, ()>(Some(id)));
        ServiceExt::oneshot(users.protect(plain::option()).layer(storage), 7u64)",
        "needs a service that takes the key",
    );
}

#[test]
#[ignore = "runs cargo and rustc"]
fn a_confirm_query_is_told_what_it_lacks() {
    assert_says(
        r#"Keyspace::<Own>::builder("own").confirm(async |keys| Ok::<_, BoxError>(keys))"#,
        "implement `DecodeKey`",
    );
    assert_says("builder.confirm(async |ids| Ok(ids))", "`Ok::<_, BoxError>(..)`");
    assert_says("Source::<i64>::scan(async |_| Ok(()))", "`Ok::<_, BoxError>(())`");
}

#[test]
#[ignore = "runs cargo and rustc"]
fn a_confirm_query_of_another_type_is_told_the_right_one() {
    for found in ["std::collections::HashSet::<i64>::new()", "Vec::<i32>::new()"] {
        let code = format!(
            "let query = async |_| Ok::<_, BoxError>({found});
            builder.confirm(query)"
        );
        assert_says(&code, "expected `Result<Vec<i64>, _>`");
    }
}

#[test]
#[ignore = "runs cargo and rustc"]
fn a_list_given_as_a_scan_is_told_to_be_a_source() {
    assert_says("Filter::<i64>::bloom(vec![7], NewKeys::Announced)", "A `Source`, or");
}

#[test]
#[ignore = "runs cargo and rustc"]
fn a_closure_that_borrows_its_pool_is_shown_the_form_that_clones_it() {
    for closure in [
        "async |x| work(&pool, x).await",
        "async move |x| work(&pool, x).await",
        "move |x| async move { work(&pool, x).await }",
    ] {
        let (query, scan) = (closure.replace("work", "existing"), closure.replace("work", "scan"));
        assert_says(&format!("builder.confirm({query})"), "f(pool.clone(), ids)");
        assert_says(&format!("Source::scan({scan})"), "f(pool.clone(), s)");
        // Through `Into`, rustc quotes no bound for a closure without `move`.
        let words = if closure.contains("move") { "pool.clone(), sink" } else { "`'static`" };
        assert_says(&format!("Filter::bloom({scan}, NewKeys::Confirmed)"), words);
    }
}

#[test]
#[ignore = "runs cargo and rustc"]
fn a_write_that_borrows_is_told_to_move_clones_in() {
    assert_says("users.creating(insert(&pool), |id| *id).await", "Move clones into");
}

#[test]
#[ignore = "runs cargo and rustc"]
fn a_service_that_is_not_clone_is_told_so() {
    assert_says("users.protect(plain::option()).layer(Own)", "must be `Clone` to go beneath");
}

#[test]
#[ignore = "runs cargo and rustc"]
fn a_route_guard_with_no_audience_is_told_to_name_one() {
    let guard = |audience| format!(r#"users.path("id"){audience}.guard::<()>(Default::default())"#);
    check(&guard(".existence_is_public()")).unwrap_or_else(|errors| panic!("{errors}"));
    assert_says(&guard(""), "existence_is_public");
}
