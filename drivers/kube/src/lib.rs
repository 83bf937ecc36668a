//! What the `kubernetes`, `openshift` and `openshiftpods` drivers share.
//!
//! [`config`] reads a provider and [`objects`] turns a label into manifests, both offline. [`cluster`] sends
//! them, and [`watch`] follows them until [`readiness`] is satisfied. [`pods`] puts these together for pods in
//! any namespace, and [`namespaces`] for a namespace to each node.

pub mod access;
mod apply;
pub mod cluster;
pub mod config;
pub mod held;
pub mod labels;
pub mod location;
mod manifests;
pub mod namespaces;
pub mod object;
pub mod objects;
pub mod owner;
pub mod pods;
pub mod polling;
pub mod preflight;
pub mod preview;
pub mod pull_secrets;
pub mod readiness;
mod roles;
mod sizes;
pub mod stuck;
mod teardown;
pub mod tenancy;
pub mod usage;
pub mod watch;
