//! The session with ZooKeeper, its TLS, and the feed that keeps a mirror in step with it.

mod changes;
mod client;
mod connect;
mod feed;
mod images;
mod session;
mod tls;

pub use client::{MissingChroot, ZooKeeper, check_settings};
pub use feed::{AccessMode, Store, StoreEvent, make_directories};
pub use session::{Connector, Event, Session};
pub use tls::Credentials;
