//! One lookup for each protocol.

#[cfg(feature = "axum")]
pub mod axum;
#[cfg(feature = "tonic")]
pub mod grpc;
pub mod http;
pub mod plain;

mod head;
mod mismatch;
mod routing;
mod type_names;
