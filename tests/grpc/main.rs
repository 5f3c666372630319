//! The gRPC lookups: through tonic on loopback, and frame by frame in process.

#[path = "../../examples/tonic_users/proto.rs"]
mod proto;
#[path = "../support/mod.rs"]
mod support;

mod backend;
mod loopback;

mod answers;
mod callers;
mod certificates;
mod confirm;
mod creation;
mod encodings;
mod example;
mod mounting;
mod own_connector;
mod properties;
mod requests;
mod slow_messages;
mod statuses;
mod warnings;
mod wire;
