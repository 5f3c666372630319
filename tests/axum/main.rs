//! The layers in axum routers.

mod app;
#[path = "../support/mod.rs"]
mod support;

mod callers;
mod creating;
mod forwarding;
mod found_lately;
mod keys;
mod layered;
mod mounting;
mod nesting;
mod other_release;
mod route_guards;
mod sharing;
mod warnings;
