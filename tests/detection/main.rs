//! What an operator learns from `HitRateLayer`: rates, the alarm, advice, the report and metrics.

#[path = "../support/mod.rs"]
mod support;

mod advice;
mod alarm;
mod fixture;
mod metrics;
mod missing_keys;
mod rates;
mod remedies;
mod repeats;
mod report;
mod site;
mod sources;
mod traces;
