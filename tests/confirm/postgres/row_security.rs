//! Handlers name their tenant to PostgreSQL, and the confirm query and the scan do not.

use tower_miss_guard::AlarmState;

use super::deployment::USERS;
use crate::support::{Logs, until};

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn under_row_level_security_no_row_is_hidden_and_the_query_is_named_as_the_cause() {
    let postgres = USERS.start();
    postgres.psql(
        "CREATE ROLE app LOGIN; GRANT SELECT ON users TO app;
         ALTER TABLE users ENABLE ROW LEVEL SECURITY;
         CREATE POLICY tenant ON users USING (current_setting('app.tenant', true) = 'acme')",
    );
    let blind = postgres.url().replace("postgres@", "app@");
    let as_tenant = format!("{blind}?options[app.tenant]=acme");
    let logs = Logs::capture();
    let keyspace = USERS.confirmed::<i64>(&blind).filter(USERS.filter(&blind));
    let instance = USERS.serve(&as_tenant, keyspace).guarded();
    instance.keyspace.ready().await;

    instance.expect(200, 1..=1000).await;
    for id in 1001..=2000 {
        assert_eq!(instance.status(id).await, 200, "{id}");
    }
    instance.expect(404, 20_000..20_100).await;
    until("the query is doubted", async || instance.health().wrong_rejections > 0).await;

    let report = instance.keyspace.report();
    assert!(report.total.rejected == 0 && report.alarm != AlarmState::Absorbing);
    assert!(report.missing.advice.to_string().contains("the confirm query left out a key"));
    // One for each length of the pause, and not one for each key.
    let warnings = logs.lines_with("the confirm query left out a key that the handler finds");
    assert!((1..=4).contains(&warnings), "{warnings} warnings");
    assert_eq!(logs.lines_with("absorb"), 0);
}
