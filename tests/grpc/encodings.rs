//! A call in an encoding that the server refuses gets that refusal, whatever its key.

use tonic::{Code, Status};

use crate::backend::*;
use crate::loopback::Directory;
use crate::proto::UsersServer;

async fn code(service: &Guarded, encoding: &str, id: u64) -> Code {
    let body = match encoding {
        "gzip" => framed(1, &gzip(&message(id))),
        _ => framed(0, &message(id)),
    };
    let response = service.call(sending(&[("grpc-encoding", encoding)], &body)).await;
    Status::from_header_map(response.headers()).unwrap().code()
}

#[tokio::test]
async fn an_encoding_that_the_server_has_not_enabled_is_unimplemented_and_not_absent() {
    for (users, lookup) in [(filtered(), by_id()), (unfiltered(), by_id().same_for_all_callers())] {
        let service = Guarded::new(&users, lookup, UsersServer::new(Directory::new(&users)));
        for _ in 0..2 {
            assert_eq!(code(&service, "identity", MISSING).await, Code::NotFound);
            for encoding in ["gzip", "zstd", "snappy", "GZIP", ""] {
                assert_eq!(code(&service, encoding, MISSING).await, Code::Unimplemented);
            }
        }
        assert!(users.report().total.absorbed_share >= 0.5);
    }
}

#[tokio::test]
async fn the_filter_answers_gzip_once_the_server_has_served_it() {
    let users = filtered();
    let directory = Directory::new(&users);
    let service = Guarded::new(&users, by_id(), directory.server());
    for id in 100..110 {
        assert_eq!(code(&service, "gzip", id).await, Code::NotFound);
    }
    assert_eq!(directory.table.lookups(), 1);
    assert_eq!(code(&service, "zstd", MISSING).await, Code::Unimplemented);
}
