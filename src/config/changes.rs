//! What differs between two configurations, for `plan` and for the log of a reload.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use slipway_driver::{Recipe, limit_key};
use slipway_launcher::Setup;
use slipway_model::config::History;
use slipway_pyformat::to_str;

/// The keys whose text is shown. Any other text, and any list or mapping, may hold a secret.
const SHOWN: &str = "chroot cloud cloud-image context cpu diskimage driver flavor-name image image-id image-name \
    job-credentials listen_address memory path region-name storage type usage-source username";

/// One part of the file that differs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub action: Action,
    /// `settings`, `tenant`, `label`, `diskimage`, `provider`, `image`, `pool` or `host`.
    pub kind: String,
    /// The names from the top down, such as `harbour/ci/lint` for a pool's label.
    pub name: String,
    /// The keys that differ in a changed part.
    pub keys: Vec<KeyChange>,
    /// Whether the label's nodes will be made differently, which makes its spare nodes outdated.
    pub changes_nodes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Added,
    Removed,
    Changed,
}

/// A value is null where it is not set, and [`slipway_driver::HIDDEN`] where it may be secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyChange {
    pub key: String,
    pub from: Value,
    pub to: Value,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |value: &Value| if value.is_null() { "unset".to_owned() } else { to_str(value) };
        let key = |KeyChange { key, from, to }: &KeyChange| match from == to {
            true => key.clone(),
            false => format!("{key} from {} to {}", text(from), text(to)),
        };
        let mut details = Vec::from_iter(self.keys.iter().map(key));
        details.extend(self.changes_nodes.then(|| "its nodes will differ".to_owned()));
        let separator = if details.is_empty() { "" } else { ": " };
        let line = format!("{:?} {} {}{separator}{}", self.action, self.kind, self.name, details.join("; "));
        f.write_str(&slipway_model::text::line(&line))
    }
}

#[derive(Default)]
struct Part {
    /// Its keys, without the lists that are parts of their own.
    keys: Map<String, Value>,
    recipe: Option<Recipe>,
}

/// The parts of a file, each by whether it is within a provider, its names and its kind.
#[derive(Default)]
struct Outline(BTreeMap<(bool, Vec<String>, &'static str), Part>);

pub fn between(old: &Setup, new: &Setup) -> Vec<Change> {
    let (Outline(old), Outline(new)) = (Outline::of(old), Outline::of(new));
    let change = |place: &(bool, Vec<String>, &str)| {
        let (action, keys, changes_nodes) = match (old.get(place), new.get(place)) {
            (Some(old), Some(new)) => {
                (Action::Changed, changed_keys(&old.keys, &new.keys), old.recipe != new.recipe)
            }
            (Some(_), None) => (Action::Removed, Vec::new(), false),
            (None, _) => (Action::Added, Vec::new(), false),
        };
        let differs = action != Action::Changed || !keys.is_empty() || changes_nodes;
        differs.then(|| Change {
            action,
            kind: place.2.to_owned(),
            name: place.1.join("/"),
            keys,
            changes_nodes,
        })
    };
    BTreeSet::from_iter(old.keys().chain(new.keys())).into_iter().filter_map(change).collect()
}

fn changed_keys(old: &Map<String, Value>, new: &Map<String, Value>) -> Vec<KeyChange> {
    let change = |key: &String| {
        let [from, to] = [old, new].map(|keys| keys.get(key).unwrap_or(&Value::Null));
        let shown = |value: &Value| match value {
            Value::String(_) if SHOWN.split_whitespace().any(|it| it == key) => value.clone(),
            Value::Null | Value::Bool(_) | Value::Number(_) => value.clone(),
            _ => slipway_driver::HIDDEN.into(),
        };
        (from != to).then(|| KeyChange { key: key.clone(), from: shown(from), to: shown(to) })
    };
    BTreeSet::from_iter(old.keys().chain(new.keys())).into_iter().filter_map(change).collect()
}

impl Outline {
    fn of(setup: &Setup) -> Self {
        let mut outline = Self::default();
        outline.add_top_level(setup);
        for (name, driver) in &setup.left_out {
            outline.add(true, &[name], "provider", json!({"driver": driver}));
        }
        for (name, backend) in &setup.backends {
            outline.add_provider(name, backend.source[0].clone());
        }
        for (key, pool) in setup.pools() {
            for (name, label) in pool.labels.iter().filter(|(_, label)| label.recipe.is_some()) {
                outline
                    .part(true, &[&key.provider, &key.pool, name], "label")
                    .recipe
                    .clone_from(&label.recipe);
            }
        }
        outline
    }

    fn add_top_level(&mut self, setup: &Setup) {
        let (zookeeper, webapp) = (&setup.zookeeper, &setup.webapp);
        let seconds = |age: Option<std::time::Duration>| age.map(|age| age.as_secs());
        let settings = json!({
            "zookeeper-servers": format!("{:?}", zookeeper.servers), "chroot": zookeeper.chroot,
            "zookeeper-tls": format!("{:?}", zookeeper.tls), "zookeeper-timeout": zookeeper.timeout.as_secs_f64(),
            "max-hold-age": seconds(setup.max_hold_age),
        });
        self.add(false, &["general"], "settings", settings);
        let webapp =
            json!({"listen_address": webapp.address, "port": webapp.port, "details": webapp.details});
        self.add(false, &["webapp"], "settings", webapp);
        let History { enabled, path, days, max_size } = &setup.history;
        let path = path.as_ref().map(|path| path.to_string_lossy());
        let history = json!({"enabled": enabled, "path": path, "days": days, "max-size": max_size});
        self.add(false, &["history"], "settings", history);
        for (name, limits) in &setup.tenants {
            self.add(
                false,
                &[name],
                "tenant",
                limits.iter().map(|(it, most)| (limit_key(it), json!(most))).collect(),
            );
        }
        for (name, it) in &setup.labels {
            self.add(
                false,
                &[name],
                "label",
                json!({"min-ready": it.min_ready, "max-ready": it.max_ready, "idle-budget": it.max_ready.map(|_| it.idle_budget), "max-ready-age": seconds(it.max_ready_age)}),
            );
        }
        for (name, it) in &setup.diskimages {
            let keys = json!({"username": it.username, "python-path": it.python_path, "shell-type": it.shell_type, "pause": it.paused});
            self.add(false, &[name], "diskimage", keys);
        }
    }

    fn add_provider(&mut self, provider: &str, mut keys: Value) {
        for (name, image) in
            ["cloud-images", "diskimages"].into_iter().flat_map(|list| take_named(&mut keys, list))
        {
            self.add(true, &[provider, &name], "image", image);
        }
        for (pool, mut keys) in take_named(&mut keys, "pools") {
            for (name, label) in take_named(&mut keys, "labels") {
                self.add(true, &[provider, &pool, &name], "label", label);
            }
            // One name can stand for several hosts.
            for (name, host) in take_named(&mut keys, "nodes") {
                let user = host.get("username").map(|user| format!("{}@", to_str(user))).unwrap_or_default();
                let port =
                    host.get("connection-port").map(|port| format!(":{}", to_str(port))).unwrap_or_default();
                self.add(true, &[provider, &pool, &format!("{user}{name}{port}")], "host", host);
            }
            self.add(true, &[provider, &pool], "pool", keys);
        }
        self.add(true, &[provider], "provider", keys);
    }

    fn add(&mut self, is_in_provider: bool, names: &[&str], kind: &'static str, keys: Value) {
        if let Value::Object(keys) = keys {
            self.part(is_in_provider, names, kind).keys = keys;
        }
    }

    fn part(&mut self, is_in_provider: bool, names: &[&str], kind: &'static str) -> &mut Part {
        self.0
            .entry((is_in_provider, names.iter().map(|name| (*name).to_owned()).collect(), kind))
            .or_default()
    }
}

/// Takes a list out of a mapping, and gives its items with their names.
fn take_named(mapping: &mut Value, list: &str) -> Vec<(String, Value)> {
    let Some(Value::Array(items)) = mapping.as_object_mut().and_then(|keys| keys.remove(list)) else {
        return Vec::new();
    };
    items.into_iter().map(|item| (to_str(&item["name"]), item)).collect()
}

#[cfg(test)]
mod tests;
