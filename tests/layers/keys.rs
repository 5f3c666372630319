//! Key encodings, which snapshots and feed messages depend on, and keys of users' own.

use std::collections::BTreeSet;
use std::convert::Infallible;

use tower::{Layer, ServiceExt, service_fn};
use tower_miss_guard::lookup::EncodedKey;
use tower_miss_guard::{Key, KeyBytes, Keyspace, MAX_KEY_BYTES, PassReason, plain};

use crate::support::MayExistNow;
use crate::support::app::filter_of;
use crate::support::table::Table;

fn encoded<K: Key>(key: &K) -> Vec<u8> {
    EncodedKey::new(key).as_bytes().to_vec()
}

#[track_caller]
fn encodes<K: Key>(key: K, kind: &str, bytes: &[u8], others: &[&[u8]]) {
    assert_eq!((K::kind().as_str(), encoded(&key).as_slice()), (kind, bytes));
    assert!(K::is_encoding(bytes));
    for other in others {
        assert!(!K::is_encoding(other), "{kind} accepts {}", other.escape_ascii());
    }
}

#[test]
fn integers_are_plain_decimal_and_no_other_spelling_is_an_encoding() {
    encodes(7_u64, "u64", b"7", &[b"007", b"+7", b"7 ", b"7.0", b"-7", b"", b"\xff"]);
    encodes(0_i32, "i32", b"0", &[b"-0", b"00"]);
    encodes(u8::MAX, "u8", b"255", &[b"256"]);
    encodes(i64::MIN, "i64", b"-9223372036854775808", &[b"-9223372036854775809"]);
    encodes(u128::MAX, "u128", b"340282366920938463463374607431768211455", &[]);
}

#[test]
fn text_and_bytes_are_encoded_as_they_are() {
    encodes("Zoë/%".to_owned(), "string", "Zoë/%".as_bytes(), &[b"Zo\xeb"]);
    encodes(String::new(), "string", b"", &[]);
    encodes(vec![0, 255], "bytes", b"\0\xff", &[]);
    encodes(bytes::Bytes::from_static(b"\0\xff"), "bytes", b"\0\xff", &[]);
}

#[cfg(feature = "uuid")]
#[test]
fn a_uuid_is_lower_case_with_hyphens() {
    let id: uuid::Uuid = "67E55044-10B1-426F-9247-BB680E5FE0C8".parse().unwrap();
    let others = [id.to_string().to_uppercase(), id.simple().to_string(), id.urn().to_string()];
    let others = others.each_ref().map(String::as_bytes);
    encodes(id, "uuid", b"67e55044-10b1-426f-9247-bb680e5fe0c8", &others);
}

#[test]
fn tuples_join_their_parts_with_slashes_and_escape_those_within() {
    let others: [&[u8]; 6] = [b"a", b"a/b/7", b"a/07", b"a%2fb/7", b"%41/7", b"a%/7"];
    encodes(("a/b%".to_owned(), 7_u32), "(string,u32)", b"a%2Fb%25/7", &others);
    encodes((1_u8, 2_u8, 3_u8, -4_i8), "(u8,u8,u8,i8)", b"1/2/3/-4", &[b"1/2/3"]);
    encodes(((1_u8, 2_u8), 3_u8), "((u8,u8),u8)", b"1%2F2/3", &[b"1/2/3"]);
}

#[test]
fn different_tuples_never_encode_alike() {
    let pieces = ["", "/", "%", "%2F", "%25", "2F"];
    let texts: BTreeSet<_> = pieces.iter().flat_map(|a| pieces.map(|b| [a, b].concat())).collect();
    let pairs = texts.iter().flat_map(|a| texts.iter().map(|b| (a.clone(), b.clone())));
    let encodings: BTreeSet<_> = pairs.map(|pair| encoded(&pair)).collect();
    assert_eq!(encodings.len(), texts.len().pow(2));
    assert!(encodings.iter().all(|bytes| <(String, String)>::is_encoding(bytes)));
}

struct Login(&'static str);

impl Key for Login {
    fn kind() -> String {
        "login".into()
    }

    fn encode(&self, out: &mut KeyBytes) {
        out.push(self.0.to_lowercase().as_bytes());
    }

    fn is_encoding(bytes: &[u8]) -> bool {
        str::from_utf8(bytes).is_ok_and(|login| login == login.to_lowercase())
    }
}

#[test]
fn a_tuple_is_an_encoding_only_if_each_part_is() {
    encodes((7_u8, Login("ALICE")), "(u8,login)", b"7/alice", &[b"7/ALICE"]);
}

#[tokio::test(start_paused = true)]
async fn a_case_folding_key_names_one_record_in_every_spelling() {
    let filter = filter_of([Login("alice"), Login("bob")]);
    let logins = Keyspace::builder("logins").filter(filter).start().unwrap();
    let table = Table::with([0]);
    let row_of = |Login(login)| {
        let rows = ["alice", "bob", "carol"];
        rows.iter().position(|row| row.eq_ignore_ascii_case(login)).unwrap() as u64
    };
    let service = logins.protect(plain::option()).layer(table.clone().map_request(row_of));
    let finds = async |login| service.clone().oneshot(Login(login)).await.unwrap().is_some();

    assert!(finds("ALICE").await);
    assert!(!finds("BOB").await && !finds("Bob").await && !finds("CAROL").await);
    assert_eq!(table.lookups(), 2);

    table.insert(1);
    table.insert(2);
    logins.created_all([Login("bOb"), Login("Carol")]).await.unwrap();
    assert!(finds("BOB").await && finds("CAROL").await);
}

#[tokio::test(start_paused = true)]
async fn a_key_over_8_kib_is_never_rejected_or_remembered() {
    let names = Keyspace::builder("names").filter(filter_of([String::new()])).start().unwrap();
    let storage = service_fn(|_: String| std::future::ready(Ok::<Option<()>, Infallible>(None)));
    let find = names.protect(plain::option()).layer(storage);
    let (longest, too_long) = ("x".repeat(MAX_KEY_BYTES), "x".repeat(MAX_KEY_BYTES + 1));

    for key in [&longest, &too_long, &too_long] {
        assert_eq!(find.clone().oneshot(key.clone()).await, Ok(None));
    }
    let report = names.report();
    assert_eq!((report.total.rejected, report.total.empty_hits), (1, 2));
    assert_eq!(report.negative_cache.passed, [(PassReason::KeyTooLong, 2)].into());
    assert_eq!(report.filter.unwrap().passed, [(PassReason::KeyTooLong, 2)].into());

    assert!(names.may_exist_now(&too_long) && !names.may_exist_now(&longest));
    names.created_all([too_long, longest.clone()]).await.unwrap();
    assert!(names.may_exist_now(&longest));
}
