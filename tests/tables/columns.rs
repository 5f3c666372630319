//! Every spelling that the database matches is served, and an odd key fails no batch.

use sqlx::PgPool;
use tower_miss_guard::Keyspace;
use uuid::Uuid;

use crate::database::{Db, assert_finds, last_error, scanned, scanned_keys, strings};
use crate::servers::MySql;

test_on!(a_row_is_served_once_it_is_committed: postgres, mysql, sqlite);
async fn a_row_is_served_once_it_is_committed(db: Db) {
    db.create_users(100).await;
    let by_pool = db.keyspace::<i64>("users", "id").await;
    let by_url = scanned(Keyspace::for_table_at(&db.url(), "users", "id").await.unwrap()).await;
    for users in [&by_pool, &by_url] {
        assert_eq!((&*users.report().keyspace, scanned_keys(users)), ("users.id", 100));
        assert_finds(users, &[1, 100], &[0, 101, -1, i64::MAX, i64::MIN]).await;
    }
    db.run("INSERT INTO users VALUES (101), (-1)").await;
    for users in [&by_pool, &by_url] {
        assert_finds(users, &[101, -1], &[0, 102]).await;
    }
}

async fn names(db: &Db, table: &str, column_type: &str, rows: &str) -> Keyspace<String> {
    db.run(&format!("CREATE TABLE {table} (name {column_type} UNIQUE)")).await;
    db.run(&format!("INSERT INTO {table} VALUES {rows}, (NULL)")).await;
    db.keyspace(table, "name").await
}

test_on!(text_is_compared_by_the_type_and_collation_of_its_column: postgres);
async fn text_is_compared_by_the_type_and_collation_of_its_column(db: Db) {
    db.run(
        "CREATE EXTENSION citext; CREATE DOMAIN login AS citext CHECK (length(VALUE) < 9);
         CREATE COLLATION plain (provider = icu, locale = 'und-u-ks-level1', deterministic = false)",
    )
    .await;
    let logins = names(&db, "logins", "login", "('alice')").await;
    let missing = strings(["alic", "too long for the domain", "alice\0"]);
    assert_finds(&logins, &strings(["ALICE", "Alice", "alice"]), &missing).await;

    let codes = names(&db, "codes", "char(12)", "('abc'), ('abcdefghijkl')").await;
    let padded = strings(["abc", "abc ", &format!("{:40}", "abc")]);
    assert_finds(&codes, &padded, &strings(["a", " abc", "abcdefghijklm"])).await;

    let people = names(&db, "people", "varchar(4) COLLATE plain", "('josé')").await;
    assert_finds(&people, &strings(["JOSE", "jose\u{301}"]), &strings(["josef"])).await;
}

test_on!(latin1_text_and_unsigned_ids_are_found: mysql);
async fn latin1_text_and_unsigned_ids_are_found(db: Db) {
    let people = names(&db, "people", "varchar(8) CHARACTER SET latin1", "('josé'), ('5€')").await;
    let existing = strings(["JOSE", "josé", "5€", &format!("{:300}", "josé")]);
    assert_finds(&people, &existing, &strings(["οδοσ", "😀", "josef", "\0"])).await;

    let exact = names(&db, "exact", "varchar(8) COLLATE utf8mb4_bin", "('zed')").await;
    db.run("INSERT INTO exact VALUES ('a')").await;
    assert_finds(&exact, &strings(["a"]), &strings(["A", "á"])).await;

    db.run("CREATE TABLE big (id BIGINT UNSIGNED PRIMARY KEY)").await;
    let big = db.keyspace::<u64>("big", "id").await;
    db.run("INSERT INTO big VALUES (9223372036854775809), (18446744073709551615)").await;
    let (existing, missing) = ([(1 << 63) + 1, u64::MAX], [0, 1 << 63, u64::MAX - 1]);
    assert_finds(&big, &existing, &missing).await;
    assert_eq!(scanned_keys(&db.keyspace::<u64>("big", "id").await), 2);
}

test_on!(a_column_may_hold_values_of_any_type: sqlite);
async fn a_column_may_hold_values_of_any_type(db: Db) {
    let logins = names(&db, "logins", "TEXT COLLATE NOCASE", "('alice'), (x'ff')").await;
    assert_finds(&logins, &strings(["ALICE", "alice"]), &strings(["alice "])).await;

    let numeric = names(&db, "codes", "STRING", "('007'), ('1.5'), ('abc')").await;
    assert_finds(&numeric, &strings(["7", "007", "1.50", "abc"]), &strings(["8", "ABC"])).await;

    db.run("CREATE TABLE mixed (id UNIQUE); INSERT INTO mixed VALUES (1), (2.0), ('3'), (x'34')")
        .await;
    assert_finds(&db.keyspace::<i64>("mixed", "id").await, &[1, 2], &[3, 4]).await;
    assert_finds(&db.keyspace::<i64>("mixed", "rowid").await, &[1, 4], &[5]).await;
}

test_on!(a_uuid_is_found_however_its_column_spells_it: postgres, mysql, sqlite);
async fn a_uuid_is_found_however_its_column_spells_it(db: Db) {
    let ids = [1, 2, 3, 4, 5].map(|n| Uuid::from_u128(0xabcdef00_1111_4222_8333_abcdef000000 + n));
    let (hyphenated, simple) =
        (|i: usize| ids[i].to_string(), |i: usize| ids[i].simple().to_string());
    let texts = [hyphenated(0), hyphenated(1).to_uppercase(), simple(2), simple(3).to_uppercase()];
    let bytes = |i| {
        db.pick(
            format!("'\\x{}'", simple(i)),
            format!("x'{}'", simple(i)),
            format!("x'{}'", simple(i)),
        )
    };
    let mut columns = vec![
        ("varchar(36)", texts.map(|text| format!("'{text}'"))),
        (db.pick("bytea", "BINARY(16)", "TEXT"), [0, 1, 2, 3].map(bytes)),
    ];
    if db.pick(true, MySql::is_mariadb(), true) {
        columns.push(("uuid", [0, 1, 2, 3].map(|i| format!("'{}'", ids[i]))));
    }
    for (n, (column_type, rows)) in columns.into_iter().enumerate() {
        let table = format!("t{n}");
        db.run(&format!("CREATE TABLE {table} (id {column_type} PRIMARY KEY)")).await;
        let confirmed = db.keyspace::<Uuid>(&table, "id").await;
        db.run(&format!("INSERT INTO {table} VALUES ({})", rows.join("), ("))).await;
        assert_finds(&confirmed, &ids[..4], &[ids[4], Uuid::nil(), Uuid::max()]).await;

        let filtered = db.keyspace::<Uuid>(&table, "id").await;
        assert_finds(&filtered, &ids[..4], &[]).await;
        assert_eq!(filtered.report().confirm.unwrap().queries, 0, "{column_type}");
    }
}

test_on!(a_full_batch_of_the_longest_keys_is_answered: postgres, mysql, sqlite);
async fn a_full_batch_of_the_longest_keys_is_answered(db: Db) {
    db.run("CREATE TABLE pages (url text)").await;
    let pages = db.keyspace::<String>("pages", "url").await;
    let keys: Vec<_> = (0..1000).map(|n| format!("{n:08192}")).collect();
    db.run(&format!("INSERT INTO pages VALUES ('{}')", keys[999])).await;
    assert_finds(&pages, &keys[999..], &keys[..999]).await;
}

test_on!(a_key_that_no_column_can_hold_is_missing_with_no_statement: postgres);
async fn a_key_that_no_column_can_hold_is_missing_with_no_statement(db: Db) {
    db.run("CREATE EXTENSION pg_stat_statements; CREATE TABLE t (id int UNIQUE, name text UNIQUE)")
        .await;
    let (ids, names) = (db.keyspace::<u128>("t", "id").await, db.keyspace("t", "name").await);
    db.run("SELECT pg_stat_statements_reset()").await;
    let statements = "SELECT coalesce(sum(calls), 0) FROM pg_stat_statements WHERE query ~ 'asked'";

    assert_finds(&ids, &[], &[1 << 63, u128::MAX]).await;
    assert_finds(&names, &[], &strings(["a\0b"])).await;
    assert_eq!(db.number(statements).await, 0);

    assert_finds(&ids, &[], &[1, 2, 3]).await;
    assert_eq!(db.number(statements).await, 1);
}

test_on!(a_character_that_the_database_lacks_fails_no_batch: postgres);
async fn a_character_that_the_database_lacks_fails_no_batch(db: Db) {
    let (existing, foreign) = (strings(["josé", "bob"]), strings(["οδοσ"]));
    for encoding in ["LATIN1", "SQL_ASCII", "WIN1252"] {
        let name = encoding.to_lowercase();
        db.run(&format!("CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")).await;
        let pool = PgPool::connect(&format!("{}?dbname={name}", db.url())).await.unwrap();
        let run = async |sql| sqlx::raw_sql(sql).execute(&pool).await.unwrap();
        // In `SQL_ASCII` this row is not UTF-8.
        run(r"CREATE TABLE t (name text PRIMARY KEY); INSERT INTO t VALUES (E'\xe9')").await;
        let names = scanned(Keyspace::for_table(&pool, "t", "name").await.unwrap()).await;
        run("INSERT INTO t VALUES ('josé'), ('bob')").await;

        if encoding == "WIN1252" {
            // It goes on, but the query has not found it.
            assert!(names.may_exist(&foreign[0]).await);
            assert_eq!(names.report().confirm.unwrap().learned, 0);
            assert_finds(&names, &[&existing[..], &foreign].concat(), &strings(["eve"])).await;
        } else {
            assert_finds(&names, &existing, &[&foreign[..], &strings(["eve", "rené"])].concat())
                .await;
        }
    }
}

test_on!(a_move_to_a_wider_encoding_hides_no_row: postgres);
async fn a_move_to_a_wider_encoding_hides_no_row(db: Db) {
    db.run("CREATE DATABASE latin1 ENCODING 'LATIN1' TEMPLATE template0").await;
    db.run("CREATE TABLE t (name text PRIMARY KEY); INSERT INTO t VALUES ('οδοσ')").await;
    let pool = PgPool::connect(&format!("{}?dbname=latin1", db.url())).await.unwrap();
    sqlx::raw_sql("CREATE TABLE t (name text PRIMARY KEY)").execute(&pool).await.unwrap();
    let names = scanned(Keyspace::for_table(&pool, "t", "name").await.unwrap()).await;
    assert_finds(&names, &[], &strings(["οδοσ"])).await;

    pool.set_connect_options(db.url().parse().unwrap());
    assert_finds(&names, &strings(["οδοσ"]), &[]).await;
}

test_on!(an_altered_column_hides_no_row: postgres, mysql);
async fn an_altered_column_hides_no_row(db: Db) {
    let exact = db.pick("varchar(20)", "varchar(20) COLLATE utf8mb4_bin", "");
    db.run(&format!("CREATE TABLE t (id int PRIMARY KEY, name {exact} UNIQUE)")).await;
    db.run("INSERT INTO t VALUES (1, 'alice')").await;
    let (ids, names) = (db.keyspace::<i64>("t", "id").await, db.keyspace("t", "name").await);
    assert_finds(&ids, &[1], &[1 << 40]).await;
    assert_finds(&names, &[], &strings(["ALICE"])).await;

    db.run(db.pick(
        "CREATE EXTENSION citext; ALTER TABLE t ALTER id TYPE bigint, ALTER name TYPE citext",
        "ALTER TABLE t MODIFY id bigint, MODIFY name varchar(20) COLLATE utf8mb4_general_ci",
        "",
    ))
    .await;
    db.run("INSERT INTO t VALUES (1099511627776, 'bob')").await;
    assert_finds(&ids, &[1 << 40], &[2]).await;
    assert_finds(&names, &strings(["ALICE"]), &strings(["eve"])).await;

    db.run("ALTER TABLE t RENAME COLUMN name TO login").await;
    assert!(names.may_exist(&"mallory".into()).await);
    assert!(last_error(&names).unwrap().contains("has no column"));
}

test_on!(a_view_may_mix_columns_and_expressions: sqlite);
async fn a_view_may_mix_columns_and_expressions(db: Db) {
    db.run(
        "CREATE TABLE t (id, slug TEXT, old TEXT, hash BLOB); INSERT INTO t VALUES (1, 'a', 'B', x'61');
         CREATE VIEW v AS SELECT id, slug, hash FROM t UNION ALL SELECT id, lower(old), hash FROM t",
    )
    .await;
    assert_finds(&db.keyspace("v", "slug").await, &strings(["a", "b"]), &strings(["B"])).await;
    assert_finds(&db.keyspace("v", "id").await, &[1], &[2]).await;
    assert!(db.builder::<String>("v", "hash").await.is_err());
    assert!(db.builder::<i64>("v", "hash").await.is_err());
}
