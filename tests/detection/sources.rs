//! Who is missing, on which route, and with which method.

use std::time::Duration;

use tower_miss_guard::report::{Advice, MissSource};

use crate::fixture::{MISSING, exact_filter, seconds, users};
use crate::site::{FLOODER, ask, site};
use crate::support::Logs;

fn counts(sources: &[MissSource]) -> Vec<(&str, u64)> {
    sources.iter().map(|source| (&*source.name, source.misses)).collect()
}

#[tokio::test(start_paused = true)]
async fn the_report_names_the_callers_and_routes_with_the_most_misses_whoever_answered() {
    for users in [users(), users().filter(exact_filter())] {
        let users = users.start().unwrap();
        let app = site(&users, Duration::ZERO);
        for nth in 0..60 {
            ask(&app, &format!("GET /users/{}", MISSING + nth), FLOODER).await;
            ask(&app, &format!("GET /users/{nth}"), "192.0.2.1").await;
        }
        for host in 0..5 {
            ask(&app, &format!("GET /avatars/{MISSING}"), &format!("2001:db8::{host}")).await;
        }
        let missing = users.report().missing;
        assert_eq!(counts(&missing.callers), [(FLOODER, 60), ("2001:db8::/64", 5)]);
        assert_eq!(counts(&missing.routes), [("/users/{id}", 60), ("/avatars/{id}", 5)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_404_for_any_method_is_an_empty_hit_and_counts_against_its_caller() {
    for method in ["POST", "PUT", "DELETE", "OPTIONS"] {
        let (logs, users) = (Logs::capture(), users().filter(exact_filter()).start().unwrap());
        let app = site(&users, Duration::ZERO);
        assert_eq!(ask(&app, &format!("{method} /users/1"), FLOODER).await, 200);
        for id in MISSING..MISSING + 200 {
            assert_eq!(ask(&app, &format!("{method} /users/{id}"), FLOODER).await, 404);
        }
        seconds(2).await;

        let report = users.report();
        assert_eq!((report.total.empty_hits, report.total.other), (200, 1), "{method}");
        assert_eq!(counts(&report.missing.callers), [(FLOODER, 200)], "{method}");
        assert_eq!(report.missing.advice, Advice::WritesMiss, "{method}");
        assert_eq!(logs.lines_with(FLOODER), 1, "{}", logs.text());
    }
}
