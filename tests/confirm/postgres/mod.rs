//! Instances of an axum service on one real PostgreSQL, with no feed and no announcement.

mod deployment;
mod floods;
mod outages;
mod row_security;
mod writers;
