//! What an operator learns from `HitRateLayer`: rates, the alarm, advice, the report and metrics.

#[path = "../support/mod.rs"]
mod support;

mod advice;
mod alarm;
mod diagnosis;
mod fixture;
mod metrics;
mod missing_keys;
mod rates;
mod report;
mod site;
mod sources;
mod traces;
