//! `nodepool.yaml` and the secure file. Each driver reads its own part of a provider.

pub mod changes;
mod diskimages;
mod files;
pub mod gate;
mod loader;
mod provider;
mod references;
mod reload;
mod salvage;
#[cfg(test)]
mod schema;
mod substitution;
#[cfg(test)]
mod tests;
mod zookeeper;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

pub use files::{Files, Text, Texts};
pub use loader::{Loader, Running, errors};
pub use reload::{Reloaded, follow};
use slipway_driver::{Amount, Driver, Name, ProviderName, Resources, recipe};
use slipway_launcher::Setup;
use slipway_model::config::{Config, DiskImage, History, LabelPolicy, Provider, Webapp};
use slipway_yaml::{Field, FromYaml, Names, Section, suggestion};

/// Nodepool's keys that have no use here, most of them the image builder's.
const UNUSED_KEYS: &[&str] = &["elements-dir", "images-dir", "build-log-dir", "build-log-retention"];

fn read(root: &Section, secure: zookeeper::Overrides, drivers: &[&dyn Driver]) -> Setup {
    if root.is_blank() {
        // A reload also sees an empty file while an editor rewrites it.
        root.error("", "the file is empty");
    }
    root.ignore(UNUSED_KEYS);
    let labels =
        root.named("labels").into_iter().map(|(name, label)| (name.into(), label_policy(&label))).collect();
    let diskimages = diskimages::read(root);
    let tenants = root.named_by("tenant-resource-limits", "tenant-name", Names::Unchecked).into_iter();
    let (mut providers, mut backends, mut left_out) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for (name, section) in root.named("providers") {
        let name = ProviderName::from(name);
        let Some((mut provider, backend)) = provider::read(&name, &section, drivers, &labels) else {
            left_out.insert(name, section.get::<Name>("driver").unwrap_or_default());
            continue;
        };
        references::check_images(root, &section, &diskimages);
        complete_recipes(&mut provider, &diskimages);
        providers.insert(name.clone(), provider);
        backends.insert(name, backend);
    }
    references::check_backing_labels(root, &providers, &labels);
    let offered = providers.values().flat_map(|it| it.pools.values()).flat_map(|it| it.labels.values());
    let used = BTreeSet::from_iter(offered.flat_map(|label| label.cost.iter()).map(|(name, _)| &**name));
    let tenants = tenants.map(|(name, tenant)| (name.into(), tenant_limits(&tenant, &used))).collect();
    let config = Config {
        zookeeper: zookeeper::read(root, secure),
        webapp: webapp(root),
        history: history(root),
        max_hold_age: age_limit(root, "max-hold-age"),
        tenants,
        providers,
        left_out,
        labels,
        diskimages,
    };
    Setup { config, backends }
}

/// Adds to each label's recipe what the core puts into its nodes.
fn complete_recipes(provider: &mut Provider, diskimages: &BTreeMap<Name, DiskImage>) {
    for pool in provider.pools.values_mut() {
        let shared = recipe(&(&provider.driver, &pool.attributes));
        for label in pool.labels.values_mut() {
            let image = label.image.as_ref().and_then(|name| diskimages.get(name));
            let login = image.map(|it| (&it.username, &it.python_path, &it.shell_type));
            label.recipe = label.recipe.take().map(|own| recipe(&(own, &shared, login)));
        }
    }
}

/// A share of the time that a label's jobs run.
struct Share(f64);

impl FromYaml for Share {
    fn expected() -> String {
        "a share of the busy time, such as 0.2 for 20%".to_owned()
    }

    fn schema() -> serde_json::Value {
        serde_json::json!({"type": "number", "minimum": 0})
    }

    fn from_yaml(field: &Field) -> Option<Self> {
        f64::from_yaml(field).filter(|share| share.is_finite() && *share >= 0.0).map(Self)
    }
}

fn label_policy(label: &Section) -> LabelPolicy {
    // Older files use -1 for "none".
    let min_ready = label.get::<i64>("min-ready").map_or(0, saturate);
    let (max_ready, budget) = (label.get::<u32>("max-ready"), label.get("idle-budget").map(|Share(it)| it));
    if max_ready.is_some_and(|most| most < min_ready) {
        label.error("max-ready", format!("it is below min-ready, which is {min_ready}"));
    }
    match budget {
        Some(_) if !label.has("max-ready") => label.warn("idle-budget", "it has no effect without max-ready"),
        Some(0.0) => label.warn("idle-budget", "with 0, no spare nodes are kept beyond min-ready"),
        Some(share) if share > 1.0 => {
            label.warn(
                "idle-budget",
                format!("spare nodes may idle {share} times as long as jobs run; 20% is written 0.2"),
            );
        }
        _ => {}
    }
    let idle_budget = budget.unwrap_or(LabelPolicy::default().idle_budget);
    LabelPolicy { min_ready, max_ready, idle_budget, max_ready_age: age_limit(label, "max-ready-age") }
}

fn webapp(root: &Section) -> Webapp {
    let default = Webapp::default();
    let Some(webapp) = root.section("webapp") else { return default };
    Webapp {
        address: webapp.get("listen_address").unwrap_or(default.address),
        port: webapp.get("port").unwrap_or(default.port),
        details: webapp.get("details").unwrap_or(default.details),
    }
}

fn history(root: &Section) -> History {
    let default = History::default();
    let Some(history) = root.section("history") else { return default };
    let path = history.get::<PathBuf>("path");
    if path.as_ref().is_some_and(|path| !path.is_absolute()) {
        history.error(
            "path",
            "expected an absolute path, since the launcher and the commands run in different directories",
        );
    }
    let above_zero = |key| {
        let number = history.get::<i64>(key)?;
        if number < 1 {
            history.error(key, "expected a whole number above 0; `enabled: false` switches the history off");
        }
        Some(saturate(number))
    };
    History {
        enabled: history.get("enabled").unwrap_or(default.enabled),
        days: above_zero("days").unwrap_or(default.days),
        max_size: above_zero("max-size").unwrap_or(default.max_size),
        path,
    }
}

fn saturate(count: i64) -> u32 {
    count.max(0).try_into().unwrap_or(u32::MAX)
}

/// Zero or less means no limit.
fn age_limit(section: &Section, key: &str) -> Option<Duration> {
    section.get::<f64>(key).filter(|seconds| *seconds > 0.0).and_then(|_| section.get(key))
}

/// A key that Nodepool does not know limits the resource of that very name, and beats the `max-` form.
fn tenant_limits(tenant: &Section, used: &BTreeSet<&str>) -> Resources {
    const RENAMED: [(&str, &str); 5] = [
        ("max-servers", Resources::INSTANCES),
        ("max-cores", Resources::CORES),
        ("max-ram", Resources::RAM),
        ("max-volumes", "volumes"),
        ("max-volume-gb", "volume-gb"),
    ];
    let mut others = tenant.keys();
    others.retain(|key| key != "tenant-name" && RENAMED.iter().all(|(known, _)| key != known));
    let keys = RENAMED.into_iter().chain(others.iter().map(|key| (&**key, &**key)));
    let limits = keys.filter_map(|(key, resource)| {
        let limit = tenant.get::<f64>(key).filter(|limit| *limit < f64::INFINITY)?;
        if !used.contains(resource) && RENAMED.iter().all(|(_, usual)| resource != *usual) {
            let hint = suggestion(key, RENAMED.iter().map(|(key, _)| key).chain(used));
            tenant.warn(key, format!("no label in this file uses a resource of that name{hint}"));
        }
        Some((resource, Amount::from_f64(limit)))
    });
    limits.collect()
}
