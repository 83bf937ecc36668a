//! The keys that a provider has whatever its driver.

use std::collections::BTreeMap;
use std::time::Duration;

use slipway_driver::{CallLimits, Driver, LabelName, ProviderConfig, ProviderName};
use slipway_launcher::BackendConfig;
use slipway_model::config::{LabelPolicy, Provider};
use slipway_planner::OUTAGE_TIMEOUT;
use slipway_yaml::{FromYaml, Section, suggestion};

use super::{references, saturate};

/// What Nodepool takes a provider without a `driver` for.
pub(super) const DEFAULT_DRIVER: &str = "openstack";
pub(super) const NODEPOOLS_OTHER_DRIVERS: [&str; 3] = ["fake", "ibmvpc", "test"];
/// Calls a second. Anything slower is a mistake that would stall the provider.
const MIN_RATE: f64 = 0.001;

/// Reads one provider. `None` if we lack the driver, which costs only this provider.
pub(super) fn read(
    name: &ProviderName,
    section: &Section,
    drivers: &[&dyn Driver],
    labels: &BTreeMap<LabelName, LabelPolicy>,
) -> Option<(Provider, BackendConfig)> {
    let wanted = section.get("driver").unwrap_or_else(|| DEFAULT_DRIVER.to_owned());
    let Some(driver) = drivers.iter().find(|driver| driver.name() == wanted) else {
        let ours = drivers.iter().map(|driver| driver.name()).collect::<Vec<_>>().join(", ");
        let message = format!("there is no driver {wanted}, only {ours}");
        if NODEPOOLS_OTHER_DRIVERS.contains(&&*wanted) {
            section.warn("driver", format!("{name} is left out: {message}"));
        } else {
            let known = drivers.iter().map(|driver| driver.name()).chain(NODEPOOLS_OTHER_DRIVERS);
            section.warn_gated("driver", message + &suggestion(&wanted, known));
        }
        section.ignore_rest();
        return None;
    };
    // This is the cause of the many findings that follow.
    if section.get::<String>("driver").is_none() && !section.has("cloud") {
        section.warn_gated("driver", format!("not set, so {name} is read as an {DEFAULT_DRIVER} provider"));
    }
    let included_before = section.included().len();
    let config = driver.read(name, section);
    if !section.was_asked_for("rate") && section.has("rate") {
        section.note("rate", "has no effect, as in Nodepool 11; rate-limit sets the calls a second");
    }
    // Nodepool's validator checks the labels of that driver alone.
    let checked = if wanted == DEFAULT_DRIVER { section.clone() } else { section.ungated() };
    references::check_labels(&checked, &config, labels);
    check_min_ready(section, &config, labels);
    let included = section.included().split_off(included_before);
    let included = Vec::from_iter(included.into_iter().map(|file| file.contents));
    let ProviderConfig { pools, attempts, launch_timeout, settings } = config;
    let provider = Provider {
        driver: driver.name().into(),
        priority: section.get("priority").unwrap_or(Provider::default().priority),
        max_concurrency: section.get::<i64>("max-concurrency").filter(|most| *most >= 0).map(saturate),
        attempts,
        pools,
    };
    let backend = BackendConfig {
        settings,
        call_limits: call_limits(section),
        launch_timeout,
        outage_timeout: section.get("outage-timeout").unwrap_or(OUTAGE_TIMEOUT),
        resource_kind: driver.resource_kind(),
        source: serde_json::json!([section.to_json(), included]),
    };
    Some((provider, backend))
}

/// A node that is made for its request cannot be made ahead of it.
fn check_min_ready(provider: &Section, config: &ProviderConfig, declared: &BTreeMap<LabelName, LabelPolicy>) {
    for (pool_name, pool) in provider.named("pools") {
        let offered = config.pools.get(&*pool_name).into_iter().flat_map(|pool| &pool.labels);
        for (name, _) in offered.filter(|(_, label)| label.per_request) {
            if declared.get(name).is_some_and(LabelPolicy::wants_spares) {
                let entry = pool.named("labels").into_iter().find(|(entry, _)| **entry == **name);
                let why = format!("these read request, so {name} cannot have min-ready or max-ready");
                entry.as_ref().map_or(&pool, |(_, entry)| entry).error("manifests", why);
            }
        }
    }
}

fn call_limits(provider: &Section) -> CallLimits {
    let default = CallLimits::default();
    let rate = at_least(provider, "rate-limit", MIN_RATE, "0.001 calls a second; leave it out for no limit");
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
