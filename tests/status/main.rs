//! The status page: its router, and the page itself in headless Chromium.

#[path = "../support/mod.rs"]
mod support;

mod browser;
mod figures;
mod layout;
mod router;
mod site;
mod stale;
