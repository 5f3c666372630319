//! A call whose message arrives long after its headers.

use std::time::Duration;

use bytes::Bytes;
use futures::stream;
use http_body::Frame;
use http_body_util::StreamBody;
use tokio::time::sleep;
use tonic::Status;
use tonic::body::Body;
use tower::ServiceExt;
use tower_miss_guard::Keyspace;

use crate::backend::{Backend, by_id, framed, get, message, request};
use crate::support::time::{ms, secs};

#[tokio::test(start_paused = true)]
async fn holding_a_message_back_is_no_way_round_the_miss_limit() {
    /// Longer than any request waits in the limit.
    const DELAY: Duration = secs(6);
    let users: Keyspace<u64> = Keyspace::builder("users").misses_per_second(1).start().unwrap();
    let backend = Backend::not_found();
    let service = backend.behind(&users, by_id());
    for id in 1001..=1010 {
        service.call(get(id)).await;
    }
    for id in 1..=200 {
        let late = stream::once(async move {
            sleep(DELAY).await;
            Ok::<_, Status>(Frame::data(Bytes::from(framed(0, &message(id)))))
        });
        tokio::spawn(service.0.clone().oneshot(request(&[], Body::new(StreamBody::new(late)))));
    }
    sleep(DELAY + ms(50)).await;
    // None was let through for its wait, and none was refused for it.
    let let_through: usize = backend.calls() - 10;
    assert!(let_through <= 2, "{let_through}");
    assert_eq!(users.report().limit.waiting as usize, 200 - let_through);
}
