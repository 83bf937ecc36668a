//! What a driver makes of a provider's configuration.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use slipway_http::Calls;
use slipway_types::{LaunchTimeout, Pool, PoolName, ProviderName, Result};
use slipway_yaml::Section;

use crate::backend::Backend;
use crate::launch::LaunchSpec;
use crate::preview::Part;
use crate::usage::Sampler;

/// One value of a provider's `driver` key.
pub trait Driver: Sync {
    /// The value, such as `kubernetes`.
    fn name(&self) -> &'static str;

    /// What metrics call its leaked resources.
    fn resource_kind(&self) -> &'static str {
        "nodes"
    }

    /// Names Slipway's own secure file, before any provider is read. A driver that searches for a file of the same name
    /// must pass this one over.
    fn exclude_file(&self, _path: &Path) {}

    /// Reads a provider, offline. The core has taken the keys that all providers have. Report faults through
    /// the section and carry on, so that one run finds them all: the result is discarded if any was an error.
    fn read(&self, name: &ProviderName, provider: &Section) -> ProviderConfig;

    /// A provider's own keys in YAML, with one of each nested mapping and of each kind of label. The driver's part of
    /// the JSON Schema is made of all keys that [`Self::read`] asks for in it.
    fn schema_sample(&self) -> &'static str;
}

/// A provider's pools, and how to reach its backend.
#[derive(Clone, Debug)]
pub struct ProviderConfig {
    /// The pools, with their limits and labels. A label whose nodes are launched has a [`crate::recipe`].
    pub pools: BTreeMap<PoolName, Pool>,
    /// Attempts for one node in total (`launch-retries`).
    pub attempts: u32,
    /// How long a launch may take.
    pub launch_timeout: LaunchTimeout,
    /// All that only the driver understands.
    pub settings: Arc<dyn Settings>,
}

/// A provider's driver-specific configuration.
pub trait Settings: Debug + Send + Sync {
    /// Makes the backend. It does no I/O and cannot fail: a backend connects on first use, and again after a fault.
    /// Whatever it runs in the background must end when it is dropped.
    fn backend(self: Arc<Self>, calls: Calls) -> Arc<dyn Backend>;

    /// Makes the sampler, if the provider can tell what its nodes use and is set to. It does no I/O.
    fn sampler(self: Arc<Self>, _calls: Calls) -> Option<Box<dyn Sampler>> {
        None
    }

    /// What a launch would send, in order, built by the launch's own code. Does no I/O.
    fn preview(&self, launch: &LaunchSpec) -> Result<Vec<Part>>;

    /// What the templates of the launch's label can use.
    fn variables(&self, launch: &LaunchSpec) -> serde_json::Value {
        serde_json::json!({"request": launch.request})
    }
}
