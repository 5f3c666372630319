//! What the layers cost a request, as a ratio to the same service without them.
//!
//! The handlers do no work, which is the worst case for the layers. A row is an interface, a type of
//! key and a case. Words on the command line choose rows: `axum drop-in integer calm empty` runs the
//! calm and empty cases of two interfaces with integer keys. With no words, everything runs.

mod direct;
mod grpc;
mod http1;
mod keys;
mod peers;
mod row;
mod rows;
#[path = "../support/mod.rs"]
mod support;
mod target;

use clap::{CommandFactory, Parser, ValueEnum, builder::PossibleValue};

use self::peers::Peer;
use self::row::Row;
use self::rows::{Case, Interface, KeyType, RowName};

const BROWSER_HEADERS: [(&str, &str); 12] = [
    ("host", "api.example.com"),
    ("connection", "keep-alive"),
    ("sec-ch-ua-platform", "\"Linux\""),
    (
        "user-agent",
        "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/141.0.0.0 Safari/537.36",
    ),
    ("accept", "application/json, text/plain, */*"),
    ("sec-fetch-site", "same-origin"),
    ("sec-fetch-mode", "cors"),
    ("sec-fetch-dest", "empty"),
    ("referer", "https://api.example.com/users"),
    ("accept-encoding", "gzip, deflate, br, zstd"),
    ("accept-language", "en-GB,en;q=0.9"),
    ("cookie", "session=4f2a9c1e7b3d48e6a5c0f19d2b7e8a63; theme=dark"),
];

/// The rows of one interface share this many rounds by default, so fewer rows give steadier figures.
const SHARED_ROUNDS: usize = 200;

#[derive(Parser)]
struct Args {
    /// Interfaces, key types, cases and comparisons to run.
    #[arg(value_parser = all_words())]
    words: Vec<String>,
    /// Rounds for each row. The default is 11 to 101, and more for fewer rows.
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// How many keys exist.
    #[arg(long, default_value_t = 2_000_000, value_parser = clap::value_parser!(u64).range(1..keys::DELETED.start))]
    keys: u64,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn words_of<T: ValueEnum>() -> Vec<PossibleValue> {
    T::value_variants().iter().filter_map(T::to_possible_value).collect()
}

fn all_words() -> Vec<PossibleValue> {
    [words_of::<Interface>(), words_of::<KeyType>(), words_of::<Case>(), words_of::<Peer>()]
        .concat()
}

fn named<T: ValueEnum>(words: &[String]) -> Vec<T> {
    words.iter().filter_map(|word| T::from_str(word, false).ok()).collect()
}

/// The values that the words name, or all values if they name none.
fn chosen<T: ValueEnum>(words: &[String]) -> Vec<T> {
    let named: Vec<T> = named(words);
    if named.is_empty() { T::value_variants().to_vec() } else { named }
}

fn chosen_rows(words: &[String]) -> Vec<RowName> {
    let mut names: Vec<RowName> = Vec::new();
    for interface in chosen::<Interface>(words) {
        for key_type in chosen::<KeyType>(words) {
            for case in chosen::<Case>(words) {
                names.push(RowName { interface, key_type, case });
            }
        }
    }
    names.retain(RowName::exists);
    names
}

/// The rows take their rounds in turn, so that a noisy machine slows all of them alike.
fn measure(names: &[RowName], args: &Args) {
    let default_rounds: usize = (SHARED_ROUNDS / names.len()).clamp(11, 101);
    let mut rows: Vec<Row> = names.iter().map(|name| Row::start(*name, args.keys)).collect();
    for _ in 0..args.rounds.map_or(default_rounds, usize::from) {
        for row in &mut rows {
            row.run_round();
        }
    }
    for row in rows {
        println!("{}", row.summary());
    }
}

fn main() {
    let args: Args = Args::parse();
    let peers: Vec<Peer> =
        if args.words.is_empty() { Peer::value_variants().to_vec() } else { named(&args.words) };
    let wants_rows: bool = args.words.is_empty() || peers.len() < args.words.len();
    if wants_rows {
        let names: Vec<RowName> = chosen_rows(&args.words);
        if names.is_empty() {
            Args::command().error(clap::error::ErrorKind::InvalidValue, "no such row").exit();
        }
        println!("{}", row::HEADING);
        for group in names.chunk_by(|a, b| a.interface == b.interface) {
            measure(group, &args);
        }
    }
    for peer in peers {
        peer.run(args.keys);
    }
}
