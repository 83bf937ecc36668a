//! The real binary against the lab's real servers. Run it with `./dev test lab`.
//!
//! Each test has a [`harness::Site`] of its own on the shared servers. A test that needs containers to really
//! run has `kubelet` in its name, and one that needs a cloud has `openstack`, `aws`, `azure` or `gce`.
#![allow(clippy::unwrap_used)]

mod aws;
mod changes;
mod commands;
mod daemon;
mod explaining;
mod harness;
mod history;
mod kubernetes;
mod limits;
mod metastatic;
mod monitoring;
mod nodepool_commands;
mod openshift;
mod openshiftpods;
mod openstack;
mod ownership;
mod preview;
mod replay;
mod scheduling;
mod sessions;
mod spares;
mod standins;
mod static_hosts;
mod store_contract;
mod uniformity;
