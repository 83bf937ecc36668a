//! ZooKeeper: its records and locks, our copy of them, and the transactions that change them.

mod changes;
mod connect;
mod document;
mod feed;
mod images;
mod index;
mod lock;
mod mirror;
pub mod paths;
pub mod records;
mod session;
mod slot;
mod tls;
mod txn;
mod x509;
mod zookeeper;

pub use document::{Document, Draft, LARGEST_RECORD};
pub use feed::{Access, News, Store, Ticket, make_directories};
pub use images::{ImagePath, ImageRecord, ImageTree, Upload, Uploads};
pub use index::{Class, Place, Scope, Tally};
pub use lock::{Contender, Lock};
pub use mirror::{Baseline, Mirror};
pub use paths::Key;
pub use session::{Connector, Done, Event, Fault, Found, Mode, Op, Read, Refusal, Session};
pub use slot::{Body, Slot};
pub use tls::Credentials;
pub use txn::{Then, Txn};
pub use zookeeper::{MissingChroot, ZooKeeper, check_settings};
