//! `slipway resource-map`.

use std::process::ExitCode;

use serde_json::{Value, json};
use slipway_driver::{Amount, LabelName, LaunchSpec, Pool, PoolName, ProviderName, Resources, Settings};
use slipway_launcher::Setup;
use slipway_model::config::{LabelPolicy, Provider};
use slipway_model::text::line;

use super::amounts;
use crate::cli::{Format, print};

/// One entry, in both forms.
struct Branch {
    text: String,
    json: Value,
    below: Vec<Branch>,
}

impl Branch {
    /// In JSON, the entries `below` are listed under `key`.
    fn new(text: String, mut json: Value, key: &str, below: Vec<Self>) -> Self {
        json[key] = below.iter().map(|branch| branch.json.clone()).collect();
        Self { text, json, below }
    }

    fn leaf(text: String, json: Value) -> Self {
        Self { text, json, below: Vec::new() }
    }

    fn draw(&self, lead: &str, indent: &str, lines: &mut Vec<String>) {
        lines.push(format!("{lead}{}", line(&self.text)));
        for (index, branch) in self.below.iter().enumerate() {
            let (fork, rest) =
                if index + 1 == self.below.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            branch.draw(&format!("{indent}{fork}"), &format!("{indent}{rest}"), lines);
        }
    }
}

pub(super) fn run(format: Format, config: &Setup) -> anyhow::Result<ExitCode> {
    let mut providers = Vec::from_iter(config.providers.iter().map(|(name, it)| provider(config, name, it)));
    providers.extend(config.left_out.iter().map(|(name, driver)| {
        let text = format!("provider {name} ({driver}): left out, because Slipway has no such driver");
        Branch::leaf(text, json!({"name": name, "driver": driver, "supported": false, "pools": []}))
    }));
    if format.json {
        print(json!({"providers": Value::from_iter(providers.into_iter().map(|it| it.json))}))?;
    } else {
        let mut lines = Vec::new();
        providers.iter().for_each(|provider| provider.draw("", "", &mut lines));
        print(if lines.is_empty() { "There are no providers.".to_owned() } else { lines.join("\n") })?;
    }
    Ok(ExitCode::SUCCESS)
}

fn provider(config: &Setup, name: &ProviderName, provider: &Provider) -> Branch {
    let settings = &*config.backends[name].settings;
    let pools = provider.pools.iter().map(|(name, pool)| {
        let limits = if pool.limits.is_empty() {
            "no limits".into()
        } else {
            format!("at most {}", amounts(&pool.limits))
        };
        let priority = pool.priority.unwrap_or(provider.priority);
        let json = json!({"name": name, "priority": priority, "limits": pool.limits});
        let labels = pool.labels.keys().map(|it| label(config, settings, (name, pool), it));
        Branch::new(format!("pool {name}: priority {priority}; {limits}"), json, "labels", labels.collect())
    });
    let json = json!({"name": name, "driver": provider.driver, "supported": true});
    Branch::new(format!("provider {name} ({})", provider.driver), json, "pools", pools.collect())
}

fn label(
    config: &Setup,
    settings: &dyn Settings,
    (pool_name, pool): (&PoolName, &Pool),
    name: &LabelName,
) -> Branch {
    // A 0 is what the file does not tell, such as the size of a flavor.
    let known = pool
        .labels
        .get(name)
        .into_iter()
        .flat_map(|label| label.cost.iter())
        .filter(|it| it.1 != Amount::ZERO);
    let cost = Resources::from_iter(known.map(|(name, amount)| (name.clone(), amount)));
    let LabelPolicy { min_ready, max_ready, .. } = config.labels.get(name).copied().unwrap_or_default();
    let mut text = format!("label {name}: costs {}", amounts(&cost));
    if min_ready > 0 {
        text += &format!("; min-ready {min_ready}");
    }
    text.extend(max_ready.map(|most| format!("; max-ready {most}")));
    let mut json =
        json!({"name": name, "cost": cost, "min_ready": min_ready, "max_ready": max_ready, "error": null});
    let mut below = Vec::new();
    match settings.preview(&LaunchSpec::sample(pool_name, name)) {
        Ok(parts) => below.extend(parts.into_iter().map(|part| {
            let from = part.file.as_ref().map(|file| format!(", from {file}")).unwrap_or_default();
            let text = format!("{} {}{from}", part.kind, part.name);
            Branch::leaf(text, json!({"kind": part.kind, "name": part.name, "file": part.file}))
        })),
        Err(error) => {
            text += &format!("; cannot be launched: {error}");
            json["error"] = error.message.into();
        }
    }
    for (id, host) in
        pool.hosts.iter().flat_map(|hosts| hosts.ids().filter_map(|id| Some((id, hosts.get(id)?))))
    {
        if host.labels.contains(name) {
            let json = json!({"kind": "Host", "name": id.to_string(), "slots": host.slots});
            below.push(Branch::leaf(format!("Host {id}, slots: {}", host.slots), json));
        }
    }
    Branch::new(text, json, "resources", below)
}
