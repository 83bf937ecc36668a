//! The daemon's core task: it feeds the planner, and carries out what the planner returns.
//!
//! All state belongs to this one task. Calls to backends run in tasks of their own and report back as events.

pub mod audit;
mod backends;
mod calls;
mod connection;
pub mod dry_run;
mod event;
mod inspect;
mod jobs;
mod launcher;
mod log;
mod nodes;
mod pace;
pub mod panics;
mod recorder;
pub mod replay;
mod services;
mod setup;
mod spec;
mod status;
mod sweep;
mod tasks;
mod transaction;

pub use calls::{bounded, delete, launch};
pub use inspect::{Inspector, View};
pub use launcher::Launcher;
pub use recorder::{News, Recorder, Update};
pub use services::{Answer, Metrics, Services};
pub use setup::{BackendConfig, Setup};
pub use spec::{image_upload, ready_node};
