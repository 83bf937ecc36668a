//! The `metastatic` driver: slots on backing nodes, so that many small jobs share one boot.
//!
//! The planner requests the backing nodes and assigns their slots. This driver reads the keys, and scans a slot's host
//! where the file asks for that.

mod backend;
mod config;

use std::sync::Arc;

use serde_json::json;
use slipway_driver::{
    Backend, Calls, Driver, LaunchSpec, LaunchTimeout, Part, ProviderConfig, ProviderName, Result, Settings,
};
use slipway_yaml::Section;

use crate::backend::Scans;
use crate::config::Provider;

pub struct Metastatic;

impl Driver for Metastatic {
    fn name(&self) -> &'static str {
        "metastatic"
    }

    fn read(&self, _: &ProviderName, provider: &Section) -> ProviderConfig {
        let provider = Provider::read(provider);
        ProviderConfig {
            pools: provider.pools.clone(),
            attempts: provider.attempts,
            launch_timeout: LaunchTimeout::EachAttempt(provider.launch_timeout),
            settings: Arc::new(provider),
        }
    }

    fn schema_sample(&self) -> &'static str {
        "pools: [{name: a, labels: [{name: a, backing-label: b}]}]"
    }
}

impl Settings for Provider {
    fn backend(self: Arc<Self>, _: Calls) -> Arc<dyn Backend> {
        Arc::new(Scans::new(self))
    }

    fn preview(&self, launch: &LaunchSpec) -> Result<Vec<Part>> {
        let backing = self.pools.get(&launch.pool).and_then(|pool| pool.backing.as_ref()?.get(&launch.label));
        let request = backing.map(|it| {
            let body = json!({"node_types": [it.label], "requestor_data": {"label": launch.label, "slots": it.slots}});
            Part::new("NodeRequest", &it.label, body)
        });
        Ok(Vec::from_iter(request))
    }
}
