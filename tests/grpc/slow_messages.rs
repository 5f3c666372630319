//! A call whose message arrives long after its headers.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use futures::stream;
use http::Response;
use http_body::Frame;
use http_body_util::StreamBody;
use tokio::time::sleep;
use tonic::Status;
use tonic::body::Body;
use tower::{ServiceExt, service_fn};

use crate::backend::{Guarded, by_id, framed, message, request, unfiltered};

#[tokio::test(start_paused = true)]
async fn holding_a_message_back_is_no_way_round_the_miss_limit() {
    const DELAY: Duration = Duration::from_secs(3);
    let (users, calls) = (unfiltered(), Arc::new(AtomicU64::new(0)));
    let counted = calls.clone();
    let stuck = service_fn(move |_| {
        counted.fetch_add(1, SeqCst);
        pending::<Result<Response<Body>, Infallible>>()
    });
    let (service, places) = (Guarded::new(&users, by_id(), stuck), users.report().limit.places);
    for id in 1..=200 {
        let late = stream::once(async move {
            sleep(DELAY).await;
            Ok::<_, Status>(Frame::data(Bytes::from(framed(0, &message(id)))))
        });
        tokio::spawn(service.0.clone().oneshot(request(&[], Body::new(StreamBody::new(late)))));
    }
    sleep(DELAY + Duration::from_millis(50)).await;
    assert_eq!((calls.load(SeqCst), users.report().limit.waiting), (places, 200 - places));
}
