//! The old primary stays up, and new rows go to another server.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use tower_miss_guard::Keyspace;
use tower_miss_guard::table::Connections;

use crate::database::{Db, assert_finds, assert_unsure, scanned, until_it_rejects};
use crate::servers::Proxy;
use crate::support::time::{secs, skip};
use crate::support::until;

/// Two servers with the same rows, behind one address. Moving it closes no connection.
struct Pair {
    old: Db,
    new: Db,
    address: Arc<AtomicU16>,
    proxy: Proxy,
}

impl Pair {
    async fn beside(old: Db) -> Self {
        let new = if let Db::Postgres(..) = old { Db::postgres().await } else { Db::mysql().await };
        old.create_users(10).await;
        new.create_users(10).await;
        let address = Arc::new(AtomicU16::new(old.port().load(SeqCst)));
        Self { proxy: Proxy::to(&address), old, new, address }
    }

    /// A keyspace that has been connected to the old primary for a while.
    async fn connected(&self) -> Keyspace<i64> {
        self.new.guard_url().await;
        let url = self.old.through(&self.proxy, &self.old.guard_url().await);
        let users = scanned(Keyspace::for_table_at(&url, "users", "id").await.unwrap()).await;
        assert_finds(&users, &[1], &[11]).await;
        skip(secs(1)).await;
        users
    }

    async fn make_the_old_read_only(&self) {
        let Db::Postgres(_, server) = &self.old else {
            return self.old.run("SET GLOBAL read_only = 1").await;
        };
        server.psql("ALTER SYSTEM SET default_transaction_read_only = on");
        server.psql("SELECT pg_reload_conf()");
        until("it is read-only", async || server.psql("SHOW transaction_read_only") == "on").await;
    }

    fn move_the_address(&self) {
        self.address.store(self.new.port().load(SeqCst), SeqCst);
    }
}

test_on!(the_guard_follows_the_address_from_a_primary_that_turned_read_only: postgres, mysql);
async fn the_guard_follows_the_address_from_a_primary_that_turned_read_only(db: Db) {
    let pair = Pair::beside(db).await;
    let users = pair.connected().await;
    pair.make_the_old_read_only().await;
    pair.move_the_address();

    pair.new.run("INSERT INTO users VALUES (11), (12)").await;
    assert_finds(&users, &[11, 12], &[13]).await;
}

test_on!(no_new_row_is_hidden_while_the_address_still_leads_to_the_old_primary: postgres, mysql);
async fn no_new_row_is_hidden_while_the_address_still_leads_to_the_old_primary(db: Db) {
    let pair = Pair::beside(db).await;
    let users = pair.connected().await;
    pair.make_the_old_read_only().await;
    pair.new.run("INSERT INTO users VALUES (11)").await;
    assert_unsure(&users, 11, "read-only").await;
    // Nor does a new connection to it count as one that was always read-only.
    skip(secs(11)).await;
    assert_unsure(&users, 11, "read-only").await;

    pair.move_the_address();
    until_it_rejects(&users).await;
    assert!(users.may_exist(&11).await);
}

test_on!(a_disagreement_makes_the_guard_leave_a_server_that_looks_well: postgres);
async fn a_disagreement_makes_the_guard_leave_a_server_that_looks_well(db: Db) {
    let pair = Pair::beside(db).await;
    let users = pair.connected().await;
    pair.move_the_address();
    pair.new.run("INSERT INTO users VALUES (11)").await;

    let began = std::time::Instant::now();
    until("the guard has moved", async || {
        // The handler reads the new primary.
        users.find(&11, async || Ok::<_, ()>(Some(()))).await.unwrap();
        users.may_exist(&-1).await;
        pair.new.guard_connections().await == 1
    })
    .await;
    assert!(began.elapsed() < secs(8), "it moved only because it was idle");
}

test_on!(a_role_that_was_always_read_only_is_believed: postgres);
async fn a_role_that_was_always_read_only_is_believed(db: Db) {
    db.create_users(10).await;
    let url = db.guard_url().await;
    db.run("ALTER USER guard SET default_transaction_read_only = on").await;
    let shared = Connections::from_url(&url).unwrap();
    let users = scanned(Keyspace::for_table(&shared, "users", "id").await.unwrap()).await;

    db.run("INSERT INTO users VALUES (11)").await;
    assert_finds(&users, &[1, 11], &[12]).await;
    users.rebuild().await.unwrap();
}
