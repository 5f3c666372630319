//! Passwords, access rules and TLS.

use std::collections::HashMap;
use std::fs;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;

use redis::{Client, TlsCertificates};
use tower_miss_guard::feed::RedisFeed;

use crate::fleet::{Fleet, Instance, NOBODY, access_rule, feed, users, users_on};
use crate::servers::{Redis, Traffic};
use crate::support::table::Table;
use crate::support::{Logs, until};

async fn assert_shared(fleet: &Fleet) {
    let [writer, reader, _] = &fleet.instances;
    reader.until_it_hides(7).await;
    writer.create(7).await;
    assert!(reader.finds(7).await && reader.knows(7).await);
}

#[test]
fn a_bad_url_is_refused_without_being_quoted() {
    for url in [
        "",
        "hunter2",
        "http://:hunter2@127.0.0.1",
        "redis://:hunter2@127.0.0.1:port",
        "redis://:hunter2@127.0.0.1/hunter2",
    ] {
        let error = RedisFeed::new(url).unwrap_err();
        assert_eq!(error.setting(), "feed");
        assert!(!format!("{error} {error:?}").contains("hunter2"));
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_url_with_a_password_and_a_database_works_and_no_password_is_shown() {
    let logs = Logs::capture();
    let mut redis = Redis::start_with(tempfile::tempdir().unwrap(), "--requirepass hunter2@/");
    let with = |url: &str, password: &str| url.replace("//", &format!("//:{password}@")) + "/3";
    let fleet = Fleet::with(&redis, |url| users(&with(url, "hunter2%40%2F"))).await;
    assert_shared(&fleet).await;

    let wrong_url = with(&fleet.links[0].redis_url(), "hunter2-old");
    let refused = Instance::start(&fleet.table, users(&wrong_url));
    assert!(refused.users.created(&8).await.is_err());
    assert!(!refused.hides(NOBODY).await);
    until("it says why", async || logs.lines_with("password") > 0).await;
    redis.kill();
    assert!(fleet.instances[0].users.created(&9).await.is_err());

    let debugged =
        format!("{:?} {:?} {:?}", feed(&wrong_url), users(&wrong_url), refused.users.report());
    assert!(!(debugged + &logs.text()).contains("hunter2"));
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn the_access_rule_in_the_manual_is_enough() {
    let redis = Redis::start();
    redis.run(access_rule());
    let as_guard = |url: &str| feed(&url.replace("//", "//guard:PASSWORD@")).max_bytes(0);
    let fleet = Fleet::with(&redis, |url| users_on(as_guard(url))).await;
    assert_shared(&fleet).await;

    // Trimming and a new stream each have commands of their own.
    redis.run("HSET miss-guard:{users}:segment bytes 99999999");
    fleet.instances[0].create(8).await;
    fleet.links.iter().for_each(|link| link.set(Traffic::Cut));
    assert!(fleet.instances[0].users.clear().await.is_err());
    redis.run("FLUSHALL");
    fleet.links.iter().for_each(|link| link.set(Traffic::Passes));
    fleet.until_all_hide(NOBODY).await;
    assert!(redis.calls("xtrim") > 0);
    // The client offers its name to newer servers, and does not mind a refusal.
    let mut refused: Vec<HashMap<String, String>> = redis.query("ACL LOG");
    refused.retain(|entry| entry["object"] != "client|setinfo");
    assert_eq!(refused, []);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_user_without_scripts_info_or_time_works_and_takes_a_reconnection_for_a_gap() {
    let redis = Redis::start();
    redis.run("ACL SETUSER guard on >secret ~* +@all -@scripting -info -time");
    let fleet = Fleet::with(&redis, |url| users(&url.replace("//", "//guard:secret@"))).await;
    assert_shared(&fleet).await;
    assert_eq!((fleet.resyncs(), fleet.scans()), ([0; 3], 3));

    fleet.links[1].set(Traffic::Cut);
    fleet.instances[0].create(8).await;
    assert!(fleet.instances[1].finds(8).await && !fleet.instances[1].hides(NOBODY).await);
    fleet.links[1].set(Traffic::Passes);
    assert!(fleet.instances[1].knows(8).await);
    assert_eq!((fleet.resyncs(), fleet.scans()), ([0, 1, 0], 4));
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn an_instance_that_is_given_a_replica_rejects_nothing_and_says_why() {
    let primary = Redis::start();
    let fleet = Fleet::on(&primary).await;
    let replica = Redis::replica_of(primary.port.load(SeqCst)).await;

    let misled = Instance::start(&fleet.table, users(&replica.url()));
    until("it says why", async || misled.health().error.is_some_and(|e| e.contains("replica")))
        .await;
    assert!(!misled.hides(NOBODY).await);
}

/// The tests are such an app: they turn on `ring`, and rustls panics if it has two providers.
#[test]
fn an_app_that_uses_rustls_with_ring_builds_its_own_client_config() {
    let _feed = feed("rediss://127.0.0.1");
    #[allow(
        deprecated,
        reason = "this is the call that picks a provider by the features that are on"
    )]
    let config = rustls::ClientConfig::builder()
        .with_root_certificates(rustls::RootCertStore::empty())
        .with_no_client_auth();
    assert_eq!(format!("{:?}", config.crypto_provider().secure_random), "Ring");
}

#[test]
fn the_redis_feature_brings_no_tls_library() {
    let tree = Command::new(env!("CARGO"))
        .args("tree --locked --features redis --edges normal --prefix none".split(' '))
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    let tree = String::from_utf8(tree.stdout).unwrap();
    assert!(tree.contains("\nredis v"));
    assert_eq!(tree.lines().find(|line| line.contains("tls") || line.contains("ssl")), None);
}

#[tokio::test]
#[ignore = "needs redis-server and openssl; run scripts/test"]
async fn tls_works_with_a_trusted_certificate_and_refuses_another() {
    let (logs, dir) = (Logs::capture(), tempfile::tempdir().unwrap());
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    for args in [
        "-subj /CN=authority -keyout ca.key -out ca.crt",
        "-subj /CN=redis -keyout redis.key -out redis.crt -CA ca.crt -CAkey ca.key \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ] {
        let words = request.split(' ').chain(args.split_whitespace());
        let made = Command::new("openssl").current_dir(&dir).args(words).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    }
    let authority = fs::read(dir.path().join("ca.crt")).unwrap();
    let redis = Redis::start_with(
        dir,
        "--port 0 --tls-port {port} --tls-cert-file redis.crt --tls-key-file redis.key \
         --tls-auth-clients no --requirepass hunter2",
    );
    let url = format!("rediss://:hunter2@127.0.0.1:{}", redis.port.load(SeqCst));

    let trusting = |_: &str| {
        let certificates = TlsCertificates { client_tls: None, root_cert: Some(authority.clone()) };
        let client = Client::build_with_tls(url.as_str(), certificates).unwrap();
        users_on(RedisFeed::from_client(client))
    };
    assert_shared(&Fleet::with(&redis, trusting).await).await;

    let wary = Instance::start(&Table::default(), users(&url));
    until("it says why", async || logs.lines_with("certificate") > 0).await;
    assert!(!wary.hides(NOBODY).await);
    assert_eq!(logs.lines_with("hunter2"), 0);
}
