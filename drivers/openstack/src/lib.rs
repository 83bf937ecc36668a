//! The `openstack` driver: Nova servers and Zun capsules.

pub mod access;
pub mod addresses;
pub mod config;
pub mod listing;
pub mod names;
pub mod tags;

pub mod clouds;
pub mod session;
