//! Wrappers such as `UserId(i64)`, and hashes, as the keys of tables.

use sha2::{Digest, Sha256};
use tower_miss_guard::{DecodeKey, IntegerKey, Key, newtype_key};

use crate::database::{Db, assert_finds, scanned_keys};

#[derive(Clone, Debug, PartialEq)]
struct UserId(i64);
newtype_key!(UserId(i64));

#[derive(Clone, Debug, PartialEq)]
struct Slug(String);
newtype_key!(Slug(String));

#[derive(Clone, Debug, PartialEq)]
struct TokenHash([u8; 32]);
newtype_key!(TokenHash([u8; 32]));

#[test]
fn a_newtype_is_encoded_as_the_key_that_it_wraps() {
    fn kind_of_integer<K: IntegerKey>() -> String {
        K::kind()
    }
    assert_eq!(kind_of_integer::<UserId>(), "i64");
    assert_eq!(UserId::decode(b"-42"), Some(UserId(-42)));
    assert!(UserId::is_encoding(b"42") && !UserId::is_encoding(b"042"));
    assert_eq!(<(UserId, Slug)>::kind(), "(i64,string)");
}

#[test]
fn an_array_is_read_back_only_from_bytes_of_its_length() {
    assert_eq!(<[u8; 32]>::kind(), "bytes32");
    assert_eq!(<[u8; 32]>::decode(&[7; 32]), Some([7; 32]));
    for length in [0, 31, 33] {
        assert_eq!(<[u8; 32]>::decode(&vec![7; length]), None);
        assert!(!<[u8; 32]>::is_encoding(&vec![7; length]));
    }
}

test_on!(newtypes_and_hashes_are_table_keys: postgres, mysql, sqlite);
async fn newtypes_and_hashes_are_table_keys(db: Db) {
    let hashes: [[u8; 32]; 3] = ["old", "new", "other"].map(|token| Sha256::digest(token).into());
    let insert = async |id: i64, slug: &str, hash: &[u8]| {
        let hex: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
        let quote = db.pick("'\\x", "x'", "x'");
        db.run(&format!("INSERT INTO t VALUES ({id}, '{slug}', {quote}{hex}')")).await;
    };
    let bytes = db.pick("bytea", "BINARY(32)", "BLOB");
    db.run(&format!("CREATE TABLE t (id bigint, slug varchar(9), hash {bytes} UNIQUE)")).await;
    insert(1, "a", &hashes[0]).await;

    let users = db.keyspace::<UserId>("t", "id").await;
    let posts = db.keyspace::<(UserId, Slug)>("t", ["id", "slug"]).await;
    let tokens = db.keyspace::<[u8; 32]>("t", "hash").await;
    let wrapped = db.keyspace::<TokenHash>("t", "hash").await;
    insert(2, "b", &hashes[1]).await;

    // The scan found the first row, so it needs no call.
    assert_finds(&tokens, &hashes[..1], &[]).await;
    assert_eq!(tokens.report().confirm.unwrap().queries, 0);
    assert_eq!([scanned_keys(&users), scanned_keys(&posts), scanned_keys(&wrapped)], [1; 3]);

    let post = |id, slug: &str| (UserId(id), Slug(slug.into()));
    assert_finds(&users, &[UserId(1), UserId(2)], &[UserId(3)]).await;
    assert_finds(&posts, &[post(1, "a"), post(2, "b")], &[post(1, "b")]).await;
    assert_finds(&tokens, &hashes[..2], &hashes[2..]).await;
    assert_finds(&wrapped, &[TokenHash(hashes[1])], &[TokenHash(hashes[2])]).await;

    let refusal = db.builder::<[u8; 32]>("t", "slug").await.unwrap_err();
    assert!(refusal.to_string().contains("use `String`"), "{refusal}");
}
