use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use http::Response;
use jiff::Timestamp;
use serde_json::{Value, json};
use tower::{Layer, ServiceExt, service_fn};
use tower_miss_guard::Keyspace;
use tower_miss_guard::http::by_url;

use crate::programs::{Files, printed, refusal};
use crate::support::client::request;
use crate::support::example;

static REPLAY: LazyLock<OsString> = LazyLock::new(|| example("replay").get_program().to_owned());

const MINUTE: &[&str] = &["--ttl", "60"];

/// The same six requests in each format.
const SAMPLES: [&str; 3] = [
    include_str!("../fixtures/logs/combined.log"),
    include_str!("../fixtures/logs/caddy.jsonl"),
    include_str!("../fixtures/logs/traefik.jsonl"),
];

/// A log of `(second, request, status)`.
fn log<'a>(entries: impl IntoIterator<Item = (i64, &'a str, u16)>) -> String {
    let line = |(second, request, status): (i64, &str, u16)| {
        let time = Timestamp::from_second(1_700_000_000 + second).unwrap();
        let time = time.strftime("%d/%b/%Y:%H:%M:%S +0000");
        format!("192.0.2.1 - - [{time}] \"{request} HTTP/1.1\" {status} 12\n")
    };
    entries.into_iter().map(line).collect()
}

fn replay(log: impl AsRef<[u8]>, args: &[&str]) -> Output {
    let files = Files::new();
    fs::write(files.path("access.log"), log).unwrap();
    Command::new(&*REPLAY).arg(files.path("access.log")).args(args).output().unwrap()
}

fn piped(log: &[u8], name: &str) -> Output {
    let mut command = Command::new(&*REPLAY);
    command.args([name, "--json"]).stdin(Stdio::piped());
    let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    process.stdin.take().unwrap().write_all(log).unwrap();
    process.wait_with_output().unwrap()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn figures(log: impl AsRef<[u8]>) -> (Value, String) {
    let (out, notes) = printed(replay(log, &["--json"]));
    (serde_json::from_str(&out).unwrap(), notes)
}

/// The empty lookups and wrong 404s of each row: unprotected, negative cache with no `created`,
/// negative cache, filter, both.
fn rows(log: &str, args: &[&str]) -> Vec<(u64, u64)> {
    let (table, _) = printed(replay(log, args));
    let row = |line: &str| {
        let cells: Vec<_> = line.split_whitespace().rev().collect();
        (cells[2].parse().unwrap(), cells[0].parse().unwrap())
    };
    table.lines().skip_while(|line| !line.starts_with("set-up")).skip(1).take(5).map(row).collect()
}

fn empty_with_negative_cache(seconds: &[i64], args: &[&str]) -> u64 {
    rows(&log(seconds.iter().map(|&second| (second, "GET /gone", 404))), args)[2].0
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn it_shows_what_each_remedy_saves_and_advises() {
    let probes: Vec<_> = (0..20).map(|nth| format!("GET /probe/{nth}")).collect();
    let broken_link =
        (0..80).flat_map(|nth| [(nth / 2, "GET /", 200), (nth / 2, "GET /logo.gif", 404)]);
    let log = log(broken_link.chain(probes.iter().map(|probe| (40, &**probe, 404))));
    assert_eq!(rows(&log, MINUTE), [(100, 0), (21, 0), (21, 0), (0, 0), (0, 0)]);

    let (table, _) = printed(replay(&log, MINUTE));
    assert!(table.contains("a negative cache would absorb about 79%"), "{table}");
    assert!(table.contains("80  /logo.gif"), "{table}");
    let expected = json!({
        "requests": 180, "empty_without": 100, "empty_with": 0, "wrong_not_found": 0, "skipped_lines": 0,
    });
    assert_eq!(figures(&log), (expected, String::new()));
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn a_published_page_is_hidden_only_where_nothing_is_announced_and_only_for_a_lifetime() {
    let statuses = [(0, 404), (1, 404), (2, 200), (3, 304), (100, 200), (101, 410), (102, 200)];
    let log = log(statuses.map(|(second, status)| (second, "GET /news", status)));
    assert_eq!(rows(&log, MINUTE), [(3, 0), (2, 3), (2, 0), (3, 0), (2, 0)]);
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn urls_that_share_a_path_get_past_the_filter_and_keep_their_own_answers() {
    for (missing, present) in [("GET /item?id=9", "GET /item?id=1"), ("GET /docs", "GET /docs/")] {
        let log = log((0..5).flat_map(|second| [(second, missing, 404), (second, present, 200)]));
        assert_eq!(rows(&log, MINUTE), [(5, 0), (1, 0), (1, 0), (5, 0), (1, 0)], "{missing}");
    }
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn writes_are_not_lookups_and_flush_the_cache_unless_refused() {
    let miss = (0, "GET /gone", 404);
    let log = log([miss, (0, "POST /xmlrpc.php", 404), miss, (0, "POST /login", 302), miss]);
    assert_eq!(rows(&log, MINUTE)[..3], [(3, 0), (2, 0), (2, 0)]);
    assert!(figures(&log).1.contains("emptied the negative cache: 1"));
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn errors_that_would_become_not_found_are_told_apart_from_hidden_records() {
    let (figures, notes) = figures(log([(0, "GET /admin", 403), (1, "GET /crash", 500)]));
    assert_eq!((&figures["wrong_not_found"], &figures["empty_without"]), (&json!(0), &json!(0)));
    assert!(notes.contains("would answer 404: 2"), "{notes}");
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn entries_expire_on_the_clock_of_the_log() {
    const CENTURY: i64 = 100 * 365 * 86_400;
    assert_eq!(empty_with_negative_cache(&[0, 50, 70, 120], MINUTE), 2);
    assert_eq!(empty_with_negative_cache(&[0, 50, 70, 120], &["--ttl", "300"]), 1);
    assert_eq!(empty_with_negative_cache(&[40, 0, 41, 2, 42, 80], MINUTE), 1, "late lines");
    assert_eq!(empty_with_negative_cache(&[0, CENTURY, CENTURY + 1], MINUTE), 2, "a long gap");
    assert_eq!(empty_with_negative_cache(&[0, CENTURY, 100, 200, 201], MINUTE), 4, "a wrong date");

    let summer_time = "- - - [26/Mar/2023:01:59:50 +0100] \"GET /gone\" 404 -\n\
                       - - - [26/Mar/2023:03:00:10 +0200] \"GET /gone\" 404 -\n";
    assert_eq!(rows(summer_time, MINUTE)[2].0, 1);
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn the_advice_covers_the_whole_log_even_if_it_ends_with_hours_of_errors() {
    let flood = (0..1500).map(|nth| (nth / 10, "GET /gone", 404));
    let quiet = (1..20).map(|hour| (hour * 3600, "GET /crash", 500));
    let (table, _) = printed(replay(log(flood.chain(quiet)), &[]));
    assert!(table.contains("on all 1500 empty lookups:\n  missing keys repeat"), "{table}");
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn a_logged_referer_or_user_agent_keeps_entries_apart() {
    let combined = |referer: &str, agent: &str| {
        let time = "01/Mar/2026:10:00:00 +0000";
        format!("192.0.2.1 - - [{time}] \"GET /gone HTTP/1.1\" 404 0 {referer:?} {agent:?}")
    };
    let caddy = |referer: &str, agent: &str| {
        let headers = json!({ "Referer": [referer], "User-Agent": [agent] });
        let request = json!({ "method": "GET", "uri": "/gone", "headers": headers });
        json!({ "ts": 1, "request": request, "status": 404, "size": 0 }).to_string()
    };
    let traefik = |referer: &str, agent: &str| {
        let line = json!({
            "StartUTC": "2026-03-01T10:00:00Z", "RequestMethod": "GET", "RequestPath": "/gone",
            "DownstreamStatus": 404, "DownstreamContentSize": 0,
            "request_Referer": referer, "request_User-Agent": agent,
        });
        line.to_string()
    };
    let callers =
        [("-", "a"), ("-", "a \"b\""), ("-", "a \"c\""), ("/caf\u{e9}\\", "a"), ("-", "a")];
    for line in [combined as fn(&str, &str) -> String, caddy, traefik] {
        let log = callers.map(|(referer, agent)| line(referer, agent)).join("\n");
        assert_eq!(rows(&log, MINUTE)[2].0, 4, "{log}");
    }
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn untidy_lines_are_read() {
    let lines: [&[u8]; 9] = [
        b"\xef\xbb\xbfhost - - [@] \"GET /a HTTP/1.0\" 404 -\r\n\r\n  \n",
        b"[::1] - two words [@] \"HEAD /b HTTP/2.0\" 404 0 \"-\" \"agent \\\" 200 \xff\"\n",
        b"host - - [@] \"GET /caf\xe9\0 HTTP/1.1\" 404 0\n",
        b"host - - [@] \"GET /two words<>`{|}^[] HTTP/1.1\" 404 0\n",
        b"host - - [@] \"GET /a\\\" 200 1 HTTP/1.1\" 404 0\n",
        b"host - - [@] \"GET /bare\" quote HTTP/1.0\" 404 0\n",
        b"host - - [@] \"GET /q?a=<\\x22`{|}^[]> HTTP/1.1\" 404 0\n",
        b"site:443 host - - [@] \"GET http://example.com/c HTTP/1.1\" 404 0\n",
        b"host - - [@] \"GET /no-version\" 404",
    ];
    let parts: Vec<_> = lines.concat().split(|&byte| byte == b'@').map(<[u8]>::to_vec).collect();
    let (figures, notes) = figures(parts.join(&b"01/Aug/1995:02:00:00 -0400"[..]));
    assert_eq!(
        (&figures["empty_without"], &figures["skipped_lines"]),
        (&json!(9), &json!(0)),
        "{notes}"
    );
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn every_kind_of_line_end_reads_the_same() {
    // Longer in all than one line may be.
    let lines = log((0..3000).map(|nth| (nth / 300, "GET /gone", 404))) + "\nrotated\n";
    for line_end in ["\n", "\r\n", "\r"] {
        let (figures, notes) = figures(lines.replace('\n', line_end));
        assert_eq!((&figures["requests"], &figures["skipped_lines"]), (&json!(3000), &json!(1)));
        assert!(notes.contains("line 3002"), "{line_end:?}: {notes}");
    }
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn unreadable_lines_are_counted_and_the_first_is_named() {
    let good = log([(0, "GET /", 200)]);
    let bad = [
        "\x1b[2Jrotated\n".into(),
        good.replace("Nov", "Nix"),
        good.replace("GET / HTTP/1.1", "-"),
        good.replace(" 200 12", " 20"),
        good.replace("GET /", &format!("GET /{}", "a".repeat(1 << 20))),
    ];
    let (figures, notes) = figures(format!("{good}\n{}{}", bad.concat(), good.repeat(4)));
    assert_eq!((&figures["requests"], &figures["skipped_lines"]), (&json!(5), &json!(5)));
    assert!(notes.contains("line 3") && notes.contains(r"\x1b[2Jrotated"), "{notes}");
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn what_is_not_a_log_is_refused_and_an_empty_log_is_not() {
    assert!(refusal(replay("{\"status\":404}\n", &[])).contains("Common or Combined Log Format"));
    let files = Files::new();
    for (path, cause) in [(files.path("absent.log"), "absent.log"), (files.path(""), "directory")] {
        assert!(refusal(Command::new(&*REPLAY).arg(path).output().unwrap()).contains(cause));
    }
    assert_eq!(figures("").0["requests"], 0);
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn a_log_that_is_mostly_unreadable_is_refused_with_the_formats_that_are_known() {
    let message = refusal(replay(log([(0, "GET /", 200)]) + "one\ntwo\n", &["--json"]));
    for part in ["2 of 3 lines", "line 2", "Combined Log Format", "Caddy", "Traefik"] {
        assert!(message.contains(part), "{message}");
    }
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn every_format_reads_the_same_plain_or_gzipped_from_a_file_or_a_pipe() {
    let expected = json!({
        "requests": 6, "empty_without": 3, "empty_with": 0, "wrong_not_found": 0, "skipped_lines": 0,
    });
    for sample in SAMPLES {
        let (start, end) = sample.split_at(sample.len() / 2);
        let joined_files = [gzip(start), gzip(end)].concat();
        for log in [sample.into(), format!("\u{feff}{sample}").into(), gzip(sample), joined_files] {
            for output in [replay(&log, &["--json"]), piped(&log, "-"), piped(&log, "/dev/stdin")] {
                assert_eq!(printed(output), (format!("{expected}\n"), String::new()), "{sample}");
            }
        }
        assert_eq!(rows(sample, &[]), [(3, 0), (2, 0), (2, 0), (0, 0), (0, 0)], "{sample}");
    }
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn a_gzip_file_that_was_cut_short_is_refused() {
    let whole = gzip(SAMPLES[0]);
    assert!(refusal(replay(&whole[..whole.len() - 20], &[])).contains("access.log"));
}

/// A 404 for `/gone`.
fn caddy(time: Value, host: &str, size: u64) -> String {
    let request = json!({ "method": "GET", "host": host, "uri": "/gone" });
    format!("{}\n", json!({ "ts": time, "request": request, "status": 404, "size": size }))
}

/// A 404 for `/gone`.
fn traefik(time_field: &str, time: &str, host: &str, size: u64) -> String {
    let line = json!({
        time_field: time, "RequestHost": host, "RequestMethod": "GET", "RequestPath": "/gone",
        "DownstreamStatus": 404, "DownstreamContentSize": size,
    });
    format!("{line}\n")
}

/// A 404 for `/gone` in each format.
fn in_each_format(host: &str, size: u64) -> [String; 3] {
    let common = log([(0, "GET /gone", 404)]).replace(" 12\n", &format!(" {size}\n"));
    [
        format!("{host} {common}"),
        caddy(json!(0), host, size),
        traefik("StartUTC", "2026-03-01T10:00:00Z", host, size),
    ]
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn json_times_are_read_as_seconds_or_with_their_offset() {
    let first = caddy(json!(1_772_359_200.5), "a.test", 0);
    for (time, queries) in [("11:00:30.5+0100", 1), ("11:01:30+01:00", 2), ("10:01:30Z", 2)] {
        let time = format!("2026-03-01T{time}");
        for next in [
            caddy(json!(time), "a.test", 0),
            traefik("StartUTC", &time, "a.test", 0),
            traefik("StartLocal", &time, "a.test", 0),
        ] {
            assert_eq!(rows(&format!("{first}{next}"), MINUTE)[2].0, queries, "{next}");
        }
    }
    let no_offset = caddy(json!("2026/03/01 10:00:00"), "a.test", 0);
    assert!(refusal(replay(no_offset, &[])).contains("expected a time"));
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn a_time_may_be_in_milliseconds_or_finer() {
    for per_second in [1_000, 1_000_000, 1_000_000_000_u64] {
        let times = [0, 50, 70, 120].map(|second| (1_772_359_200 + second) * per_second + 1);
        let in_json = times.map(|time| caddy(json!(time), "a.test", 0));
        let in_common = times.map(|time| format!("- - - [{time}] \"GET /gone\" 404 -\n"));
        for lines in [in_json, in_common] {
            assert_eq!(rows(&lines.concat(), MINUTE)[2].0, 2, "{lines:?}");
        }
    }
    assert_eq!(figures(SAMPLES[0].replace(" +0", ".250 +0")), figures(SAMPLES[0]));
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn a_number_may_have_a_point_or_quotes() {
    let line = caddy(json!(0), "a.test", 0);
    for status in ["404.0", "\"404\""] {
        assert_eq!(figures(line.replace("404", status)), figures(&line), "{status}");
    }
    assert!(refusal(replay(line.replace("404", "404.5"), &[])).contains("a whole number"));
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn long_requests_that_bear_their_start_times_do_not_start_a_new_log() {
    let miss = |second| (second, "GET /gone", 404);
    let long = |second| (second, "GET /film", 200);
    let one_log = log([miss(3600), long(0), long(900), miss(3601), miss(3602), long(7)]);
    assert_eq!(rows(&one_log, MINUTE)[2].0, 1);
    assert_eq!(figures(&one_log).1, "");

    let joined = log([miss(0), miss(1800), miss(3600)]).repeat(2);
    assert_eq!(rows(&joined, MINUTE)[2].0, 6);
    assert!(figures(&joined).1.contains("the start of another log: 1"));
    let busy = log([miss(3600)].into_iter().chain((0..200).map(long)).chain([miss(3601)]));
    assert_eq!(rows(&busy, MINUTE)[2].0, 2);
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn traefiks_requests_count_from_their_end_however_many_are_long() {
    let miss = traefik("StartUTC", "2026-03-01T10:00:00Z", "a.test", 0);
    let an_hour = miss.replace("T10", "T09").replace('{', r#"{"Duration":3600000000000,"#);
    let log = format!("{miss}{}{miss}", an_hour.replace("404", "101").repeat(200));
    assert_eq!(figures(&log).1, "");
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn a_request_that_got_no_answer_is_read_and_is_no_error() {
    let log = include_str!("../fixtures/logs/caddy-hang-ups.jsonl");
    let expected = json!({
        "requests": 3, "empty_without": 1, "empty_with": 0, "wrong_not_found": 0, "skipped_lines": 0,
    });
    let note = "note: Requests whose client left before the answer, not replayed: 2\n";
    for log in [log, &log.replace(": 0}", ": 499}")] {
        assert_eq!(figures(log), (expected.clone(), note.into()));
    }
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn the_service_name_that_docker_compose_puts_first_is_passed_over() {
    let log = include_str!("../fixtures/logs/caddy-compose.log");
    let expected = json!({
        "requests": 2, "empty_without": 1, "empty_with": 0, "wrong_not_found": 0, "skipped_lines": 0,
    });
    for log in [log, &log.replace("| ", "| 2023-11-14T22:13:20.500000000Z ")] {
        assert_eq!(figures(log), (expected.clone(), String::new()));
    }

    let hosts = include_str!("../fixtures/logs/two-hosts.log");
    let prefixed: String = hosts.lines().map(|line| format!("web-1  | {line}\n")).collect();
    assert_eq!(rows(&prefixed, MINUTE), rows(hosts, MINUTE));
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn caddys_error_log_does_not_count_a_request_twice() {
    let access = caddy(json!(0), "a.test", 0);
    let (figures, notes) = figures(access.replace("\"size\"", "\"err_id\"") + &access);
    assert_eq!((&figures["requests"], &figures["skipped_lines"]), (&json!(1), &json!(1)));
    assert!(notes.contains("expected a whole number at `/size`"), "{notes}");
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn virtual_hosts_share_neither_entries_nor_paths() {
    let two_hosts = include_str!("../fixtures/logs/two-hosts.log");
    assert_eq!(rows(two_hosts, MINUTE), [(2, 0), (1, 0), (1, 0), (0, 0), (0, 0)]);
    assert!(rows(two_hosts, &[]).iter().all(|&(_, wrong)| wrong == 0));
    assert!(printed(replay(two_hosts, &[])).0.contains("2  a.test:443/shop"));

    let lines = ["a.test", "A.Test", "b.test", "b.test?#"].map(|host| in_each_format(host, 0));
    for format in 0..3 {
        let log: String = lines.iter().map(|line| &*line[format]).collect();
        assert_eq!(rows(&log, MINUTE)[2].0, 3, "{log}");
    }
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn a_client_is_not_taken_for_a_virtual_host() {
    let line = log([(0, "GET /gone", 404)]);
    for start in ["pc@.test - two words", "pc@.test - - -", "192.0.2.@ ::1 - -", "::@, ::1 - -"] {
        let log = ["7", "8"].map(|nth| line.replace("192.0.2.1 - -", &start.replace('@', nth)));
        assert_eq!(rows(&log.concat(), MINUTE)[2].0, 1, "{start}");
    }
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn a_page_over_the_size_limit_is_not_remembered() {
    for (size, queries) in [(2000, 1), (10 << 20, 3), (u64::MAX, 3)] {
        for line in in_each_format("a.test", size) {
            assert_eq!(rows(&line.repeat(3), MINUTE)[2].0, queries, "{line}");
            let (_, notes) = figures(line.repeat(3));
            assert_eq!(notes.contains("too large for the negative cache: 3"), queries == 3);
        }
    }
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn a_redirect_shows_that_a_path_exists_only_if_the_path_never_gets_404() {
    let redirects = include_str!("../fixtures/logs/redirects.log");
    assert_eq!(rows(redirects, &[]), [(2, 0), (2, 0), (2, 0), (0, 0), (0, 0)]);
    let (figures, notes) = figures(redirects);
    assert_eq!(figures["requests"], 6);
    assert!(notes.contains("in front of the guards: 2"), "{notes}");

    let probes = |statuses: &[u16]| log(statuses.iter().map(|&status| (0, "GET /.env", status)));
    assert_eq!(
        rows(&probes(&[404, 301, 404, 302]), MINUTE),
        [(2, 0), (1, 0), (1, 0), (0, 0), (0, 0)]
    );
    assert_eq!(rows(&probes(&[304, 404]), MINUTE)[3], (1, 0), "304 is no redirect");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs cargo to build the example; run scripts/test"]
async fn with_no_ttl_entries_live_as_long_as_the_crates_own() {
    // No gap is near a lifetime, where jitter would decide.
    let seconds = [0, 0, 20, 20, 2000, 2030, 2100];
    let urls = Keyspace::urls().start().unwrap();
    let gone =
        service_fn(async |_| Response::builder().status(404).body(http_body_util::Empty::new()));
    let (site, start) = (urls.protect(by_url()).layer(gone), tokio::time::Instant::now());
    for second in seconds {
        tokio::time::sleep_until(start + Duration::from_secs(second as u64)).await;
        site.clone().oneshot(request("GET /gone", &[])).await.unwrap();
    }
    assert_eq!(empty_with_negative_cache(&seconds, &[]), urls.report().total.empty_hits);
}

#[test]
#[ignore = "needs cargo to build the example; run scripts/test"]
fn a_closed_pipe_is_no_failure_and_a_full_disk_is_one() {
    let files = Files::new();
    // With a warning and a note, so that standard error is written too.
    fs::write(files.path("access.log"), log([(0, "GET /admin", 403)]) + "rotated\n").unwrap();
    for args in [&[][..], &["--json"]] {
        let mut command = Command::new(&*REPLAY);
        command.arg(files.path("access.log")).args(args);
        let (_, closed) = io::pipe().unwrap();
        let status = command.stdout(closed.try_clone().unwrap()).stderr(closed).status().unwrap();
        assert!(status.success(), "{status}");

        if let Ok(full) = File::options().write(true).open("/dev/full") {
            let output = command.stdout(full).stderr(Stdio::piped()).output().unwrap();
            assert!(refusal(output).contains("cannot write the results"));
        }
    }
}
