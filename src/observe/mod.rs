//! What admins see: logs, tables, web routes and metrics.

pub mod log;
mod meter;
mod prometheus;
mod statsd;
pub mod tables;
pub mod web;

pub use meter::Meter;
pub use statsd::Statsd;
