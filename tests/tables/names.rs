//! Names are read as SQL reads them, and stay names.

use tower_miss_guard::table::TableError;

use crate::database::{Db, assert_finds, scanned_keys, strings};

test_on!(odd_names_stay_names: postgres, mysql, sqlite);
async fn odd_names_stay_names(db: Db) {
    db.create_users(10).await;
    let quote = db.pick("\"", "`", "\"");
    let quoted = |name: &str| format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)));
    let long = "x".repeat(60);
    // The first few are also names in the crate's own statements.
    let names = [
        "k",
        "k0",
        "n",
        "t",
        "value",
        "asked",
        "page",
        "digits",
        "cells",
        "column1",
        "oid",
        "pg_type2",
        "select",
        "Order",
        "two words",
        "a.b",
        "a\"b",
        "a`b",
        "a'b",
        "a\\",
        "a]b",
        "?",
        "$1",
        "{0}",
        "größe",
        "名前",
        "x; DROP TABLE users; --",
        "*/ x",
        &long,
    ];
    let mut keyspace_names = Vec::new();
    for name in names.map(quoted) {
        db.run(&format!("CREATE TABLE {name} ({name} varchar(9) PRIMARY KEY)")).await;
        db.run(&format!("INSERT INTO {name} VALUES ('old')")).await;
        let keyspace = db.keyspace::<String>(&name, &name).await;
        db.run(&format!("INSERT INTO {name} VALUES ('new')")).await;
        assert_eq!(scanned_keys(&keyspace), 1, "{name}");
        assert_finds(&keyspace, &strings(["old", "new"]), &strings(["other"])).await;
        assert!(
            !keyspace_names.contains(&keyspace.report().keyspace),
            "{}",
            keyspace.report().keyspace
        );
        keyspace_names.push(keyspace.report().keyspace);
    }
    assert_eq!(db.number("SELECT count(*) FROM users").await, 10);

    for name in
        ["", "users; DROP TABLE users", "users u", "\"users", "\"\"", "a.b.c", "users.", "\"a\0\""]
    {
        let refusal = db.builder::<i64>(name, "id").await.unwrap_err();
        assert!(matches!(refusal, TableError::Name { .. }), "{name}: {refusal}");
    }
    for name in ["lower(id)", "users.id", "id, id"] {
        let refusal = db.builder::<i64>("users", name).await.unwrap_err();
        assert!(matches!(refusal, TableError::Name { .. }), "{name}: {refusal}");
    }
}

test_on!(a_name_may_have_a_schema_and_may_be_a_view: postgres, mysql, sqlite);
async fn a_name_may_have_a_schema_and_may_be_a_view(db: Db) {
    db.run(db.pick("CREATE SCHEMA shop", "CREATE DATABASE shop", "SELECT 1")).await;
    let orders = db.pick("shop.\"Order\"", "shop.`Order`", "main.[Order]");
    db.run(&format!("CREATE TABLE {orders} (id int PRIMARY KEY, hidden int)")).await;
    db.run(&format!("CREATE VIEW shown AS SELECT id FROM {orders} WHERE hidden = 0")).await;
    db.run(&format!("INSERT INTO {orders} VALUES (1, 0), (2, 1)")).await;
    let (all, shown) = (db.keyspace::<i32>(orders, "ID").await, db.keyspace("shown", "id").await);
    db.run(&format!("INSERT INTO {orders} VALUES (3, 0), (4, 1)")).await;

    assert_eq!(all.report().keyspace, db.pick("shop.Order.id", "shop.Order.ID", "main.Order.ID"));
    assert_finds(&all, &[1, 2, 3, 4], &[5]).await;
    assert_finds(&shown, &[1, 3], &[2, 4, 5]).await;
}
