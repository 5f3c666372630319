//! No gRPC request makes the layers take much more memory than the cap.
//!
//! One test only, since the allocator sees every thread.

#![cfg(feature = "tonic")]
#![allow(dead_code, reason = "this uses a part of the shared set-up")]

#[path = "grpc/backend.rs"]
mod backend;
#[path = "../benches/support/mod.rs"]
mod measure;
#[path = "../examples/tonic_users/proto.rs"]
mod proto;

use self::backend::*;
use self::measure::Heap;

#[tokio::test]
async fn a_gzip_bomb_or_a_lying_length_takes_a_few_times_the_cap_at_most() {
    let bomb = framed(1, &gzip(&padded(MISSING, 200 * CAP)));
    assert!(bomb.len() < CAP);
    for bytes in [bomb, vec![0, 0x7f, 0xff, 0xff, 0xff, 8, 1]] {
        let users = filtered();
        let service = Backend::not_found().behind(&users, by_id());
        let call = sending(&[("grpc-encoding", "gzip")], &bytes);
        let heap = Heap::watch();
        service.call(call).await;
        assert!(heap.peak() < 5.0 * CAP as f64, "{} bytes", heap.peak());
        assert_eq!(unreadable(&users), 1);
    }
}
