//! The layers in axum routers.

mod app;
mod sqlite;
#[path = "../support/mod.rs"]
mod support;

mod answers;
mod callers;
mod creating;
mod encoded;
mod forwarding;
mod found_lately;
mod identity;
mod keys;
mod layered;
mod mounting;
mod nesting;
mod other_release;
mod plain_reads;
mod route_guards;
mod routers;
mod sharing;
mod tokens;
mod warnings;
