//! What all clouds of virtual machines share.
//!
//! A driver implements [`Cloud`], which is little more than its wire format. [`CloudBackend`] makes a backend of it,
//! with one shared poll, the search by tags after a lost reply, the choice of an address, the key scan, and quota less
//! what others use. [`Places`] joins such backends into a provider's. [`conformance`] checks that a cloud keeps the trait's promises.

pub mod access;
pub mod addresses;
mod backend;
mod cache;
mod cloud;
pub mod conformance;
#[cfg(test)]
mod fake;
pub mod images;
pub mod keys;
pub mod listing;
pub mod mark;
pub mod operations;
mod places;
pub mod pod;
mod quota;
pub mod rest;
pub mod tags;
#[cfg(test)]
mod tests;
mod tracker;

pub use backend::CloudBackend;
pub use cache::InstanceCache;
pub use cloud::{Catalog, Cloud, CreateError, Creation, Instance, Page, State};
pub use places::Places;
pub use quota::{Quota, Usage};
