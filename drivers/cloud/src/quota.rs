//! A project's limits, less what is not this provider's.

use slipway_driver::{Amount, Resources};

/// A project's limits, and what counts towards them besides instances.
#[derive(Clone, Debug, Default)]
pub struct Quota {
    /// What is unlimited is left out.
    pub limits: Resources,
    pub other_usage: Vec<Usage>,
}

/// The cost of one resource, such as a volume.
#[derive(Clone, Debug)]
pub struct Usage {
    pub cost: Resources,
    /// The ids of the instances that it is attached to. If one is the provider's, the resource is too.
    pub instances: Vec<String>,
}

impl Quota {
    /// What is left for the provider. `usage` has the project's instances, and `is_ours` judges their ids.
    pub fn less_others(
        &self,
        usage: impl Iterator<Item = Usage>,
        is_ours: impl Fn(&str) -> bool,
    ) -> Resources {
        let mut others = Resources::default();
        for Usage { cost, instances } in usage.chain(self.other_usage.iter().cloned()) {
            if !instances.iter().any(|id| is_ours(id)) {
                others += &cost;
            }
        }
        // Below 0, a limit would block even the labels that need none of it.
        let left = |name: &str, limit: Amount| (limit - others.amount(name)).max(Amount::ZERO);
        self.limits.iter().map(|(name, limit)| (name.clone(), left(name, limit))).collect()
    }
}
