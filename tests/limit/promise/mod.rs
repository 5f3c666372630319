//! The guard does no harm, whatever the traffic and the origin. `MISS_GUARD_CASES` sets how many
//! cases are drawn.

mod case;
mod rules;

use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tower_miss_guard::report::LimitHealth;

use self::case::Case;
use crate::support::origin::{Origin, seed};
use crate::support::time::secs;
use crate::support::traffic::{App, Call, Entry, Log, POPULAR};

const CASES: u64 = 40;
/// Nobody waits once this long has passed since the last fault or flood.
const RECOVERY: Duration = secs(20);
/// Honest traffic is sent a slice at a time, until the origin has been calm for long enough.
const SLICE: Duration = secs(5);

struct Run {
    log: Log,
    /// The limit [`RECOVERY`] after the trouble, and a slice later.
    recovered: [LimitHealth; 2],
}

async fn run(case: &Case) -> Run {
    let origin: Origin = Origin::new(case.plan.clone());
    let app: App = App::before(case.guard, origin.clone());
    // Equal requests for a key that was never found wait for each other, and not for the limit.
    for key in POPULAR {
        app.send(Call::get(key).size(0.0)).await;
    }
    case.send_floods(&app);

    let mut trouble_ends: Duration = case.trouble_ends();
    while app.now() < trouble_ends + RECOVERY {
        let slice_ends: Duration = (app.now() + SLICE).min(trouble_ends + RECOVERY);
        case.send_honest_traffic(&app, app.now()..slice_ends);
        app.sleep_until(slice_ends).await;
        // For the origin, a flood that was let in lasts until it has been worked off.
        if origin.backlog() > secs(2) {
            trouble_ends = trouble_ends.max(app.now());
        }
    }
    let first: LimitHealth = app.report().limit;
    case.send_honest_traffic(&app, app.now()..app.now() + SLICE);
    let log: Log = app.finish().await;
    Run { log, recovered: [first, app.report().limit] }
}

fn broken_rules(case: &Case, Run { log, recovered: [first, last] }: &Run) -> Vec<String> {
    let mut broken: Vec<String> = Vec::new();
    for (rule, entries) in [
        ("a record that exists is never called missing", rules::hidden_records(log)),
        ("a known key is never held", rules::held_known_keys(log)),
        ("a caller who finds is never refused, nor held long", rules::harmed_finders(case, log)),
        ("others are held long only while misses are costly", rules::held_for_nothing(case, log)),
    ] {
        if let Some(entry) = entries.first() {
            broken.push(format!("{rule}: {} calls, such as {entry:?}", entries.len()));
        }
    }
    if first.waiting > 0 || last.waited > first.waited {
        broken.push(format!("nobody waits 20 s after the trouble: {first:?}, then {last:?}"));
    }
    broken
}

#[test]
fn the_limit_holds_back_only_callers_who_miss_and_only_while_misses_hurt() {
    let cases: u64 =
        std::env::var("MISS_GUARD_CASES").map_or(CASES, |cases| cases.parse().unwrap());
    let mut failures: Vec<String> = Vec::new();
    let mut cases_with_refusals: u64 = 0;
    for number in 0..cases {
        let case: Case = Case::draw(number);
        let runtime: Runtime =
            Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let run: Run = runtime.block_on(run(&case));
        cases_with_refusals += u64::from(run.log.count(Entry::is_refused) > 0);
        let broken: Vec<String> = broken_rules(&case, &run);
        if !broken.is_empty() {
            failures.push(format!("case {number}: {case:?}\n- {}", broken.join("\n- ")));
        }
    }
    let failed: usize = failures.len();
    assert!(failed == 0, "{failed} cases of seed {}:\n\n{}", seed(), failures.join("\n\n"));
    // A limit that did nothing would keep every rule.
    assert!(cases_with_refusals >= cases / 10, "only {cases_with_refusals} cases had a refusal");
}
