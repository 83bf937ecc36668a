//! A launcher for Zuul's Nodepool protocol. `doc/architecture.md` shows how the parts fit together.

pub mod cli;
pub mod config;
pub mod explain;
pub mod launcher;
pub mod observe;
pub mod panics;
pub mod plan;
pub mod store;
pub mod time;

use slipway_driver::Driver;

pub const DRIVERS: &[&dyn Driver] = &[
    &slipway_kubernetes::Kubernetes,
    &slipway_openshift::OpenShift,
    &slipway_openshiftpods::OpenShiftPods,
    &slipway_openstack::OpenStack,
    &slipway_static::Static,
];
