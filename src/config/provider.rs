//! The keys that a provider has whatever its driver.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use slipway_driver::{
    Backend, CallLimits, Calls, Driver, LaunchTimeout, Name, Offer, Pool, ResourceKind, Settings,
};
use slipway_yaml::{FromYaml, Section, suggestion};

use super::{LabelPolicy, references, saturate};

pub(super) const DEFAULT_DRIVER: &str = "openstack";
pub(super) const NODEPOOLS_OTHER_DRIVERS: [&str; 7] =
    ["aws", "azure", "fake", "gce", "ibmvpc", "metastatic", "test"];
const DEFAULT_PRIORITY: i64 = 100;
/// Calls a second. Anything slower is a mistake that would stall the provider.
const LOWEST_RATE: f64 = 0.001;

#[derive(Clone, Debug)]
pub struct Provider {
    pub driver: Name,
    pub resource_kind: &'static str,
    /// Lower is preferred.
    pub priority: i64,
    /// Requests at once. `None` is unlimited, and 0 takes none.
    pub max_concurrency: Option<u32>,
    pub call_limits: CallLimits,
    pub offer: Offer,
    /// The provider as written, with the files that it names. While that is unchanged, a reload keeps its backend.
    pub source: serde_json::Value,
}

impl Provider {
    /// Another launcher's provider, as far as its queue depends on it.
    pub fn described(driver: Name, max_concurrency: Option<u32>, pools: BTreeMap<Name, Pool>) -> Self {
        let launch_timeout = LaunchTimeout::EachAttempt(Duration::MAX);
        Self {
            driver,
            resource_kind: "",
            priority: DEFAULT_PRIORITY,
            max_concurrency,
            call_limits: CallLimits::default(),
            offer: Offer { pools, attempts: 1, launch_timeout, settings: Arc::new(Elsewhere) },
            source: serde_json::Value::Null,
        }
    }

    /// A backend for a command, with a gate of its own for calls.
    pub fn backend(&self) -> Arc<dyn Backend> {
        self.offer.settings.clone().backend(Calls::new(self.call_limits))
    }

    /// What metrics call such resources, such as `instances`.
    pub fn plural_of(&self, kind: &ResourceKind) -> Name {
        match kind {
            ResourceKind::Node => self.resource_kind.into(),
            ResourceKind::Attachment(plural) => plural.clone(),
        }
    }

    /// `None` if we lack the driver, which costs only this provider.
    pub(super) fn read(
        name: &Name,
        section: &Section,
        drivers: &[&dyn Driver],
        labels: &BTreeMap<Name, LabelPolicy>,
    ) -> Option<Self> {
        let wanted = section.get("driver").unwrap_or_else(|| DEFAULT_DRIVER.to_owned());
        let Some(driver) = drivers.iter().find(|driver| driver.name() == wanted) else {
            let ours = drivers.iter().map(|driver| driver.name()).collect::<Vec<_>>().join(", ");
            let message = format!("{name} is left out: there is no driver {wanted}, only {ours}");
            if NODEPOOLS_OTHER_DRIVERS.contains(&&*wanted) {
                section.warn("driver", message);
            } else {
                let known = drivers.iter().map(|driver| driver.name()).chain(NODEPOOLS_OTHER_DRIVERS);
                section.warn_gated("driver", message + &suggestion(&wanted, known));
            }
            section.ignore_rest();
            return None;
        };
        // This is the cause of the many findings that follow.
        if section.get::<String>("driver").is_none() && !section.has("cloud") {
            section
                .warn_gated("driver", format!("not set, so {name} is read as an {DEFAULT_DRIVER} provider"));
        }
        let included_before = section.included().len();
        if section.has("rate") {
            section.note("rate", "has no effect, as in Nodepool 11; rate-limit sets the calls a second");
        }
        let offer = driver.read(name, section);
        // Nodepool's validator checks the labels of that driver alone.
        let checked = if wanted == DEFAULT_DRIVER { section.clone() } else { section.ungated() };
        references::check_labels(&checked, &offer, labels);
        check_min_ready(section, &offer, labels);
        let included = section.included().split_off(included_before);
        let included = Vec::from_iter(included.into_iter().map(|file| file.contents));
        Some(Self {
            driver: driver.name().into(),
            resource_kind: driver.resource_kind(),
            priority: section.get("priority").unwrap_or(DEFAULT_PRIORITY),
            max_concurrency: section.get::<i64>("max-concurrency").filter(|most| *most >= 0).map(saturate),
            call_limits: call_limits(section),
            offer,
            source: serde_json::json!([section.to_json(), included]),
        })
    }
}

#[derive(Debug)]
struct Elsewhere;

impl Settings for Elsewhere {
    fn backend(self: Arc<Self>, _: Calls) -> Arc<dyn Backend> {
        unreachable!("a described provider is given only to the planner")
    }
}

/// A node that is made for its request cannot be made ahead of it.
fn check_min_ready(provider: &Section, offer: &Offer, declared: &BTreeMap<Name, LabelPolicy>) {
    for (pool_name, pool) in provider.named("pools") {
        let offered = offer.pools.get(&pool_name).into_iter().flat_map(|pool| &pool.labels);
        for (name, _) in offered.filter(|(_, label)| label.bespoke) {
            if declared.get(name).is_some_and(|policy| policy.min_ready > 0) {
                let entry = pool.named("labels").into_iter().find(|(entry, _)| entry == name);
                let why = format!("these read request, so {name} cannot have min-ready");
                entry.as_ref().map_or(&pool, |(_, entry)| entry).error("manifests", why);
            }
        }
    }
}

fn call_limits(provider: &Section) -> CallLimits {
    let default = CallLimits::default();
    let rate =
        at_least(provider, "rate-limit", LOWEST_RATE, "0.001 calls a second; leave it out for no limit");
    let in_flight = at_least(provider, "max-calls-in-flight", 1_u16, "1");
    CallLimits {
        gap: rate.map(|rate| Duration::from_secs_f64(rate.recip())),
        in_flight: in_flight.map_or(default.in_flight, usize::from),
        deadline: at_least(provider, "call-timeout", Duration::from_secs(1), "1 second"),
    }
}

fn at_least<T: FromYaml + PartialOrd>(section: &Section, key: &str, least: T, in_words: &str) -> Option<T> {
    let value: T = section.get(key)?;
    if value < least {
        section.error(key, format!("must be at least {in_words}"));
        return None;
    }
    Some(value)
}
