//! A provider's part of the configuration.

mod checks;
mod dialect;
mod label;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use slipway_driver::{
    Amount, Error, ErrorKind, LabelName, LaunchSpec, LaunchTimeout, NodeInfo, PoolName, ProviderConfig,
    ProviderName, ProviderStatus, Resources, Result, Settings, recipe,
};
use slipway_yaml::Section;

pub use self::dialect::Dialect;
pub use self::label::{Container, Label, LabelDefaults, PodSpec, PodTemplate, PullSecret};
use crate::manifests::Manifests;
use crate::sizes::amounts;

/// The [`slipway_driver::Driver::schema_sample`] of all three drivers.
pub const SCHEMA_SAMPLE: &str =
    "pools: [{name: a, labels: [{name: a, type: pod, image-pull-secrets: [{name: a}]}]}]";

const LAUNCH_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub struct Provider {
    pub name: ProviderName,
    pub context: Option<String>,
    pub attempts: u32,
    /// Over all attempts.
    pub launch_timeout: Duration,
    pub usage_source: Option<UsageSource>,
    pub pools: BTreeMap<PoolName, Pool>,
}

/// Who is asked what pods use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UsageSource {
    MetricsApi,
    Kubelet,
}

impl UsageSource {
    const KEY: &str = "usage-source";

    fn read(provider: &Section) -> Option<Self> {
        match provider.get::<serde_json::Value>(Self::KEY)?.as_str() {
            Some("metrics-api") => return Some(Self::MetricsApi),
            Some("kubelet") => return Some(Self::Kubelet),
            Some("none") => {}
            _ => provider.warn_gated(Self::KEY, "expected metrics-api, kubelet or none; nothing is sampled"),
        }
        None
    }
}

#[derive(Debug)]
pub struct Pool {
    pub common: slipway_driver::Pool,
    pub labels: BTreeMap<LabelName, Label>,
}

impl Provider {
    pub fn read(name: &ProviderName, provider: &Section, dialect: &Dialect) -> Self {
        let limits = read_limits(provider, dialect.node_limit(provider));
        let context = provider.get::<String>("context");
        let pool = |(name, pool): (PoolName, Section)| {
            checks::pool_name(&name, &pool, dialect);
            (name, Pool::read(&pool, limits.clone(), context.as_deref(), dialect))
        };
        let pools: BTreeMap<_, _> = provider.named_as("pools").into_iter().map(pool).collect();
        checks::limits(provider, pools.values().flat_map(|pool| pool.labels.values()));
        Self {
            name: name.clone(),
            context,
            attempts: provider
                .get::<i64>("launch-retries")
                .map_or(3, |n| n.max(1).try_into().unwrap_or(u32::MAX)),
            launch_timeout: launch_timeout(provider).unwrap_or(LAUNCH_TIMEOUT),
            usage_source: UsageSource::read(provider),
            pools,
        }
    }

    pub fn config(&self, settings: Arc<dyn Settings>) -> ProviderConfig {
        ProviderConfig {
            pools: self.pools.iter().map(|(name, pool)| (name.clone(), pool.common.clone())).collect(),
            attempts: self.attempts,
            launch_timeout: LaunchTimeout::AllAttempts(self.launch_timeout),
            settings,
        }
    }

    /// Names the labels that cannot work: by a flaw of their own, or by the `obstacle` of their pool.
    pub fn status(&self, obstacle: impl Fn(&PoolName) -> Option<Error>) -> ProviderStatus {
        let mut status = ProviderStatus::default();
        for (pool_name, pool) in &self.pools {
            for (name, label) in &pool.labels {
                let flaw = label.flaw.clone().map(|flaw| Error::new(ErrorKind::Never, flaw));
                let error = flaw.or_else(|| obstacle(pool_name));
                status.labels.extend(error.map(|error| ((pool_name.clone(), name.clone()), Err(error))));
            }
        }
        status
    }

    /// What the configuration tells of a node's record. `connection_type` is that of a pod.
    pub fn initial_info(&self, label: &Label, external_id: String, cluster_url: Option<String>) -> NodeInfo {
        NodeInfo {
            external_id: Some(external_id.into()),
            cloud: self.context.clone(),
            cluster_url,
            connection_type: Some("kubectl".to_owned()),
            python_path: Some(label.python_path.clone()),
            shell_type: label.shell_type.clone(),
            ..NodeInfo::default()
        }
    }

    pub fn label_of(&self, launch: &LaunchSpec) -> Result<&Label> {
        let unknown =
            || Error::new(ErrorKind::Never, format!("{} has no label {}", launch.pool, launch.label));
        self.label(&launch.pool, &launch.label).ok_or_else(unknown)
    }

    pub fn labels(&self) -> impl Iterator<Item = &Label> {
        self.pools.values().flat_map(|pool| pool.labels.values())
    }

    pub fn label(&self, pool: &str, label: &str) -> Option<&Label> {
        self.pools.get(pool)?.labels.get(label)
    }
}

impl Pool {
    /// `limits` are the provider's, which are defaults for each pool and never a total.
    fn read(pool: &Section, limits: Resources, context: Option<&str>, dialect: &Dialect) -> Self {
        let mut common = slipway_driver::Pool::read(pool, read_limits(pool, limits));
        let defaults = LabelDefaults::read(pool);
        let pool_name = pool.require::<PoolName>("name").unwrap_or_default();
        let (mut labels, reserved) = (BTreeMap::new(), checks::reserved_name(&pool_name, pool, dialect));
        for (name, section) in pool.named_as::<LabelName>("labels") {
            let mut label = Label::read(&name, &section, &defaults, dialect.wants_pod(&section));
            label.flaw = reserved.clone().or(label.flaw);
            if !dialect.shares_namespaces() {
                label.manifests = Manifests::read(&pool_name, &name, &section);
                label.cost += &label.manifests.cost;
            }
            checks::label_name(&name, &section, &label, dialect);
            common.labels.insert(
                name.clone(),
                slipway_driver::Label {
                    cost: label.cost.clone(),
                    checked_before_use: true,
                    flaw: label.flaw.clone(),
                    recipe: Some(recipe(&(context, &label))),
                    per_request: label.manifests.read_request(),
                    ..Default::default()
                },
            );
            labels.insert(name, label);
        }
        checks::limits(pool, labels.values());
        Self { common, labels }
    }
}

/// Overlays `limits` with a provider's or a pool's own.
fn read_limits(section: &Section, mut limits: Resources) -> Resources {
    for (key, resource) in [("max-cores", Resources::CORES), ("max-ram", Resources::RAM)] {
        limits.extend(section.get::<f64>(key).map(|limit| (resource, Amount::from_f64(limit))));
    }
    limits.extend(amounts(section, "max-resources"));
    limits
}

/// Nodepool's daemon ignores this key here, so a bad value must not keep the file from loading.
fn launch_timeout(provider: &Section) -> Option<Duration> {
    let given = provider.get::<serde_json::Value>("launch-timeout")?;
    let seconds = given.as_f64().or_else(|| given.as_str()?.parse().ok());
    let limit = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let limit = limit.filter(|limit| !limit.is_zero());
    if limit.is_none() {
        let default = LAUNCH_TIMEOUT.as_secs();
        provider
            .warn_gated("launch-timeout", format!("expected a number of seconds above 0; using {default}"));
    }
    limit
}
