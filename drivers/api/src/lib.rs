//! The contract between Slipway's core and its drivers.
//!
//! A driver knows one backend and nothing of ZooKeeper, queues or tenants. It comes in three stages:
//!
//! 1. A [`Driver`] reads a provider's part of the configuration, offline, into a [`ProviderConfig`].
//! 2. The configuration's [`Settings`] make a [`Backend`] when a launcher needs one.
//! 3. The backend launches, deletes and lists. Its [`Error`]s say what the core should do next.

#![warn(missing_docs)]

mod backend;
mod config;
mod launch;
mod mishap;
mod preview;
mod progress;
pub mod quantity;
mod recipe;
mod retries;
mod sample;
mod template;
mod usage;

pub use backend::{
    Alert, Artifact, Backend, BuiltImage, Checking, Credentials, FixedHosts, Images, Launching, Preflight,
    ReadyNode,
};
pub use config::{Driver, ProviderConfig, Settings};
pub use launch::{ImageUpload, LaunchSpec};
pub use mishap::{Mishap, MishapKind};
pub use preview::{Diagnosis, HIDDEN, Level, Part};
pub use progress::{Awaited, Progress};
pub use recipe::{recipe, recipe_of_text};
pub use retries::Retries;
pub use slipway_http::{CallCounts, CallLimits, Calls, lock};
pub use slipway_types::*;
pub use template::Templates;
pub use usage::{Sample, Sampler, Samples};
