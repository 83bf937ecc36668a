//! What all clouds of virtual machines share.
//!
//! A driver implements [`Cloud`], which is little more than its wire format. [`CloudBackend`] makes a backend of it,
//! with one shared poll, the search by tags after a lost reply, the choice of an address, the key scan, and quota less
//! what others use. [`conformance`] checks that a cloud keeps the trait's promises.

pub mod access;
pub mod addresses;
mod backend;
mod cache;
mod cloud;
pub mod conformance;
#[cfg(test)]
mod fake;
pub mod listing;
pub mod mark;
mod quota;
pub mod tags;
#[cfg(test)]
mod tests;
mod tracker;

pub use backend::CloudBackend;
pub use cache::InstanceCache;
pub use cloud::{Catalog, Cloud, CreateError, Instance, Page, State};
pub use quota::{Quota, Usage};
