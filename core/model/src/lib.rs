//! What ZooKeeper holds, the launcher's copy of it, the transactions that change it, and the configuration.
//!
//! All of it is data. Nothing here does I/O or reads a clock.

#![warn(missing_docs)]

pub mod config;
mod document;
mod entry;
mod images;
mod index;
mod lock;
mod mirror;
pub mod paths;
mod protocol;
pub mod records;
mod revision;
pub mod statistics;
pub mod text;
pub mod time;
mod txn;

pub use document::{Document, Draft, MAX_RECORD_BYTES};
pub use entry::{Body, Entry, written_path};
pub use images::{BuildRequest, ImagePath, ImageRecord, ImageTree, Upload, Uploads};
pub use index::{ClassQueue, Index, QueuePosition, RequestClass, Scope, Traffic, Usage};
pub use lock::{Contender, Lock};
pub use mirror::Mirror;
pub use paths::Key;
pub use protocol::{Mode, Op, OpResult, Read, ReadResult, Rejection, ZkError};
pub use records::Baseline;
pub use revision::Revision;
pub use txn::{LockAfter, Ticket, Txn};
