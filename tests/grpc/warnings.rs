//! A lookup that never applies says so, once.

use tower_miss_guard::grpc::{self, GrpcLookup};

use crate::backend::*;
use crate::proto::{GET_USER, GetUserRequest};
use crate::support::Logs;

/// What is logged for 30 calls that the server answers with a user.
async fn logs_of(lookup: GrpcLookup<u64>) -> Logs {
    let logs = Logs::capture();
    let backend =
        Backend::answering(|| response(&[], vec![Step::Data(framed(0, &message(EXISTING)))]));
    let service = backend.behind(&filtered(), lookup.existence_is_public());
    for _ in 0..30 {
        service.call(get(EXISTING)).await;
    }
    assert_eq!(backend.calls(), 30);
    logs
}

fn id_of(request: GetUserRequest) -> Option<u64> {
    Some(request.id)
}

#[tokio::test]
async fn a_misspelt_method_is_reported_with_the_one_that_was_called() {
    for (right, wrong) in [("GetUser", "getUser"), ("GetUser", "GetUsr"), (".v1", "")] {
        let logs = logs_of(grpc::unary(&GET_USER.replace(right, wrong), id_of)).await;
        assert_eq!((logs.lines_with("WARN"), logs.lines_with("check its spelling")), (1, 1));
        assert_eq!(logs.lines_with(GET_USER), 1, "{}", logs.text());
    }
}

#[tokio::test]
async fn a_closure_that_reads_no_key_is_reported() {
    let logs = logs_of(grpc::unary(GET_USER, |_: GetUserRequest| None)).await;
    assert_eq!((logs.lines_with("WARN"), logs.lines_with("no key can be read")), (1, 1));
}

#[tokio::test]
async fn a_method_that_is_idle_is_not_called_misspelt() {
    let logs = logs_of(grpc::unary(&GET_USER.replace("GetUser", "FindAccount"), id_of)).await;
    assert_eq!(logs.lines_with("WARN"), 0, "{}", logs.text());
}
