//! The history of requests and nodes, in SQLite. `doc/history.md` describes it for admins.
//!
//! On the core task, the [`tracker`] turns the mirror's revisions into [`rows`]. A thread of its own, the [`writer`],
//! merges them into the [`file`]. Commands and the web server read that through a [`Reader`].

mod demand;
mod file;
mod merge;
mod reader;
mod recorder;
pub mod rows;
pub mod sampling;
pub mod story;
#[cfg(test)]
mod tests;
mod tracker;
pub mod usage;
mod writer;

pub use file::{Places, diagnose};
pub use reader::{Filter, Gap, Reader};
pub use recorder::{Condition, History};
