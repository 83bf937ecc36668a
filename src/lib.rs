//! A launcher for Zuul's Nodepool protocol. `doc/internals/architecture.md` shows how the parts fit together.

pub mod cli;
pub mod config;
pub mod history;
pub mod observe;
mod panics;

use slipway_driver::Driver;

/// A new driver is added here, and in `Cargo.toml`.
pub const DRIVERS: &[&dyn Driver] = &[
    &slipway_aws::Aws,
    &slipway_azure::Azure,
    &slipway_gce::Gce,
    &slipway_kubernetes::Kubernetes,
    &slipway_metastatic::Metastatic,
    &slipway_openshift::OpenShift,
    &slipway_openshiftpods::OpenShiftPods,
    &slipway_openstack::OpenStack,
    &slipway_static::Static,
];
