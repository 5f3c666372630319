//! The guard and a plain `SELECT` agree on which keys exist, for each type and collation.

use std::collections::BTreeSet;
use std::fmt::Debug;

use fastrand::Rng;
use sqlx::{AssertSqlSafe, raw_sql};
use tower_miss_guard::table::TableKey;
use uuid::Uuid;

use crate::database::{Db, assert_finds, scanned_keys};
use crate::servers::MySql;

/// Enough for the scan to take several pages, even after duplicates.
const ROWS: usize = 4000;
const QUESTIONS: usize = 300;

/// What collations take for equal, pad or ignore, and what SQL, arrays and pages give a meaning.
const LETTERS: [&str; 24] = [
    "a", "A", "á", "a\u{301}", "e", "É", "s", "ß", "i", "İ", "1", "0", " ", "\t", "\u{ad}", "'",
    "\"", "\\", ",", "%", "{", "σ", "ς", "😀",
];

trait Sample: TableKey + Clone + Debug + Ord {
    fn random(rng: &mut Rng) -> Self;

    /// As a person would type it.
    fn literals(&self, db: &Db) -> Vec<String>;
}

impl Sample for String {
    fn random(rng: &mut Rng) -> Self {
        (0..rng.usize(..=4)).map(|_| LETTERS[rng.usize(..LETTERS.len())]).collect()
    }

    fn literals(&self, db: &Db) -> Vec<String> {
        let text = self.replace('\'', "''").replace('\\', db.pick("\\", "\\\\", "\\"));
        vec![format!("'{text}'")]
    }
}

impl Sample for i128 {
    fn random(rng: &mut Rng) -> Self {
        let edge = 1_i128 << rng.choice([0, 7, 8, 15, 16, 23, 31, 32, 53, 63, 64]).unwrap();
        let reach = if rng.bool() { 2 } else { 400 };
        (if rng.bool() { edge } else { -edge }) + rng.i128(-reach..=reach)
    }

    fn literals(&self, db: &Db) -> Vec<String> {
        // SQLite would round it to a real, which may equal the lowest integer.
        let is_rounded = db.pick(false, false, i64::try_from(*self).is_err());
        vec![if is_rounded { "NULL".into() } else { self.to_string() }]
    }
}

impl Sample for Vec<u8> {
    fn random(rng: &mut Rng) -> Self {
        (0..rng.usize(..=4)).map(|_| rng.choice(*b"\0 aA,'\\\x80\xff").unwrap()).collect()
    }

    fn literals(&self, db: &Db) -> Vec<String> {
        let hex: String = self.iter().map(|byte| format!("{byte:02x}")).collect();
        vec![format!("{}{hex}'", db.pick("'\\x", "x'", "x'"))]
    }
}

impl Sample for Uuid {
    fn random(rng: &mut Rng) -> Self {
        // MariaDB orders the groups of some versions in reverse.
        let mut seeded = Rng::with_seed(rng.u64(..2 * ROWS as u64));
        let bits = seeded.u128(..) & !(0xf << 76) & !(0b11 << 62) | 0b10 << 62;
        Uuid::from_u128(bits | seeded.choice([1, 4, 7]).unwrap() << 76)
    }

    fn literals(&self, _: &Db) -> Vec<String> {
        vec![format!("'{self}'")]
    }
}

impl Sample for (i128, String) {
    fn random(rng: &mut Rng) -> Self {
        (rng.i128(-1..=1), String::random(rng))
    }

    fn literals(&self, db: &Db) -> Vec<String> {
        [self.0.literals(db), self.1.literals(db)].concat()
    }
}

impl Sample for (String, Vec<u8>, i128) {
    fn random(rng: &mut Rng) -> Self {
        (LETTERS[rng.usize(..LETTERS.len())].into(), vec![rng.u8(..20)], rng.i128(0..20))
    }

    fn literals(&self, db: &Db) -> Vec<String> {
        [self.0.literals(db), self.1.literals(db), self.2.literals(db)].concat()
    }
}

async fn is_selected(db: &Db, table: &str, literals: Vec<String>) -> bool {
    let equal: Vec<_> = (0..).zip(literals).map(|(i, value)| format!("c{i} = {value}")).collect();
    let sql = AssertSqlSafe(format!("SELECT 1 FROM {table} WHERE {}", equal.join(" AND ")));
    match with_pool!(db, pool => raw_sql(sql).fetch_all(pool).await.map(|rows| rows.len())) {
        Ok(rows) => rows > 0,
        // MySQL refuses to compare a column with a character that it cannot hold.
        Err(error) if error.to_string().contains("mix of collations") => false,
        Err(error) if error.to_string().contains("Cannot convert string") => false,
        Err(error) => panic!("{equal:?}: {error}"),
    }
}

async fn agree<K: Sample>(
    db: &Db,
    types: &[&str],
    columns: K::Columns<'_>,
    fits: impl Fn(&K) -> bool,
) where
    for<'a> K::Columns<'a>: Copy,
{
    println!("{types:?}");
    let declared: Vec<_> = (0..).zip(types).map(|(i, of_type)| format!("c{i} {of_type}")).collect();
    let names: Vec<_> = (0..types.len()).map(|i| format!("c{i}")).collect();
    let (declared, names) = (declared.join(", "), names.join(", "));
    let table = &format!("t{}", crc32fast::hash(declared.as_bytes()));
    db.run(&format!("CREATE TABLE {table} ({declared}, UNIQUE ({names}))")).await;
    let started_before = db.keyspace::<K>(table, columns).await;
    // A view with a `UNION` is asked with another statement.
    let view = &format!("view_of_{table}");
    db.run(&format!(
        "CREATE TABLE empty_{table} ({declared}, UNIQUE ({names})); CREATE VIEW {view} AS
         SELECT * FROM {table} WHERE c0 IS NOT NULL UNION ALL SELECT * FROM empty_{table}"
    ))
    .await;
    let through_view = db.keyspace::<K>(view, columns).await;

    let rng = &mut Rng::with_seed(7);
    let stored: Vec<_> = (0..ROWS).map(|_| K::random(rng)).filter(fits).collect();
    let rows: Vec<_> = stored.iter().map(|key| key.literals(db).join(", ")).collect();
    let insert = db.pick("INSERT", "INSERT IGNORE", "INSERT OR IGNORE");
    let on_conflict = db.pick("ON CONFLICT DO NOTHING", "", "");
    db.run(&format!("{insert} INTO {table} VALUES ({}) {on_conflict}", rows.join("), ("))).await;
    let started_after = db.keyspace::<K>(table, columns).await;
    assert_eq!(
        scanned_keys(&started_after),
        db.number(&format!("SELECT count(*) FROM {table}")).await
    );

    let (mut existing, mut missing) = (Vec::new(), Vec::new());
    for key in (0..QUESTIONS).map(|_| K::random(rng)).collect::<BTreeSet<_>>() {
        if is_selected(db, table, key.literals(db)).await { &mut existing } else { &mut missing }
            .push(key);
    }
    assert!(existing.len() > 5 && missing.len() > 5, "{} and {}", existing.len(), missing.len());
    assert_finds(&started_before, &existing, &missing).await;
    assert_finds(&started_after, &existing, &missing).await;
    assert_finds(&through_view, &existing, &missing).await;
}

fn any<K>(_: &K) -> bool {
    true
}

test_on!(text_keys_agree_with_a_select: postgres, mysql, sqlite);
async fn text_keys_agree_with_a_select(db: Db) {
    let setup = "CREATE EXTENSION citext;
        CREATE COLLATION plain (provider = icu, locale = 'und-u-ks-level1', deterministic = false)";
    db.run(db.pick(setup, "DO 0", "SELECT 1")).await;
    let types: &[&str] = db.pick(
        &[
            "text",
            "varchar(8)",
            "char(12)",
            "citext",
            "text COLLATE plain",
            "text COLLATE \"tr-x-icu\"",
        ],
        &[
            "varchar(8) COLLATE utf8mb4_general_ci",
            "varchar(8) COLLATE utf8mb4_bin",
            "char(12) COLLATE utf8mb4_unicode_ci",
            "varchar(8) COLLATE utf8mb4_turkish_ci",
            "varchar(8) COLLATE latin1_swedish_ci",
            "varchar(8) COLLATE latin1_german2_ci",
            "varchar(8) COLLATE utf8mb3_general_ci",
            "varchar(8) COLLATE utf16_general_ci",
            "varbinary(20)",
        ],
        &["TEXT", "TEXT COLLATE NOCASE", "TEXT COLLATE RTRIM", ""],
    );
    let unpadded = match MySql::is_mariadb() {
        true => "varchar(8) COLLATE utf8mb4_unicode_520_nopad_ci",
        false => "varchar(8) COLLATE utf8mb4_0900_ai_ci",
    };
    for of_type in types.iter().copied().chain(db.pick(None, Some(unpadded), None)) {
        let last = match of_type {
            _ if of_type.contains("latin1") => '\u{ff}',
            _ if of_type.contains("utf8mb3") => '\u{ffff}',
            _ => char::MAX,
        };
        agree::<String>(&db, &[of_type], "c0", |text| text.chars().all(|c| c <= last)).await;
    }
}

test_on!(other_keys_agree_with_a_select: postgres, mysql, sqlite);
async fn other_keys_agree_with_a_select(db: Db) {
    let signed = |bits: u32| -(1 << (bits - 1))..1 << (bits - 1);
    let integers = db.pick(
        vec![("smallint", signed(16)), ("int", signed(32)), ("bigint", signed(64))],
        vec![
            ("tinyint", signed(8)),
            ("mediumint", signed(24)),
            ("int unsigned zerofill", 0..1 << 32),
            ("bigint", signed(64)),
            ("bigint unsigned", 0..1 << 64),
        ],
        vec![("INTEGER PRIMARY KEY", signed(64)), ("BIGINT", signed(64)), ("", signed(64))],
    );
    for (of_type, range) in integers {
        agree::<i128>(&db, &[of_type], "c0", |integer| range.contains(integer)).await;
    }
    let bytes: &[&str] = db.pick(&["bytea"], &["varbinary(4)", "binary(4)"], &["BLOB"]);
    for of_type in bytes {
        agree::<Vec<u8>>(&db, &[of_type], "c0", any).await;
    }
    agree::<Uuid>(&db, &["char(36)"], "c0", any).await;
    if db.pick(true, MySql::is_mariadb(), true) {
        agree::<Uuid>(&db, &["uuid"], "c0", any).await;
    }
    let text = db.pick("text COLLATE \"en-x-icu\"", "varchar(8)", "TEXT COLLATE NOCASE");
    agree::<(i128, String)>(&db, &["int", text], ["c0", "c1"], any).await;
    agree::<(String, Vec<u8>, i128)>(&db, &[text, bytes[0], "int"], ["c0", "c1", "c2"], any).await;
}
