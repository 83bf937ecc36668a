//! A project's limits, less what is not this provider's.

use slipway_driver::{Amount, Resources};

/// A project's limits, and what counts towards them besides instances.
#[derive(Clone, Debug, Default)]
pub struct Quota {
    /// What is unlimited is left out.
    pub limits: Resources,
    pub other_usage: Vec<Usage>,
    /// What all use together, the provider too, where the cloud says that. It then stands for the others' instances.
    pub stated_use: Option<Resources>,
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
        let mut others = self.stated_use.clone().unwrap_or_default();
        for Usage { cost, instances } in usage.chain(self.other_usage.iter().cloned()) {
            match (instances.iter().any(|id| is_ours(id)), &self.stated_use) {
                (true, Some(_)) => others -= &cost,
                (false, None) => others += &cost,
                _ => {}
            }
        }
        // Below 0, a limit would block even the labels that need none of it.
        let left =
            |name: &str, limit: Amount| (limit - others.amount(name).max(Amount::ZERO)).max(Amount::ZERO);
        self.limits.iter().map(|(name, limit)| (name.clone(), left(name, limit))).collect()
    }
}
