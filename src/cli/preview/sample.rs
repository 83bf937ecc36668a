//! A launch that no request has caused.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use slipway_driver::{LabelName, LaunchSpec, Pool, PoolName, ProviderName, RequestFacts};
use slipway_launcher::{BackendConfig, Setup};
use slipway_model::MAX_RECORD_BYTES;
use slipway_model::config::Provider;
use slipway_model::records::PoolKey;
use slipway_yaml::Section;

/// The keys of a request's record that no template sees.
const BOOKKEEPING: &[&str] =
    &["state", "state_time", "nodes", "declined_by", "reuse", "provider", "report", "span_info", "uid"];

#[derive(clap::Args)]
pub struct Choice {
    /// The label's name
    pub label: LabelName,
    /// Where several providers offer the label; otherwise the one with the best priority
    #[arg(long)]
    provider: Option<ProviderName>,
    /// Where several pools offer the label
    #[arg(long)]
    pool: Option<PoolName>,
    /// A node request as JSON or YAML, in place of the sample
    #[arg(long, value_name = "FILE")]
    request: Option<PathBuf>,
}

pub struct Chosen<'a> {
    pub key: PoolKey,
    pub provider: &'a Provider,
    pub backend: &'a BackendConfig,
    pub pool: &'a Pool,
    pub launch: LaunchSpec,
}

impl Choice {
    pub fn among<'a>(&self, config: &'a Setup) -> anyhow::Result<Chosen<'a>> {
        let label = &self.label;
        if let Some((name, driver)) = self.provider.as_ref().and_then(|it| config.left_out.get_key_value(it))
        {
            bail!("provider {name} is left out: there is no driver {driver}");
        }
        let mut offers = Vec::new();
        for (name, provider) in &config.providers {
            for (pool_name, pool) in provider.pools.iter().filter(|(_, it)| it.labels.contains_key(label)) {
                let key = PoolKey { provider: name.clone(), pool: pool_name.clone() };
                let (backend, launch) = (&config.backends[name], LaunchSpec::sample(pool_name, label));
                offers.push(Chosen { key, provider, backend, pool, launch });
            }
        }
        ensure!(
            !offers.is_empty(),
            "no pool offers the label {label}; `slipway resource-map` lists them all"
        );
        let all = Vec::from_iter(offers.iter().map(|it| it.key.to_string())).join(", ");
        offers.retain(|it| self.provider.as_ref().is_none_or(|name| *name == it.key.provider));
        offers.retain(|it| self.pool.as_ref().is_none_or(|name| *name == it.key.pool));
        let best = offers.into_iter().min_by_key(|it| it.pool.priority.unwrap_or(it.provider.priority));
        let mut chosen = best.with_context(|| format!("the label {label} is offered only by {all}"))?;
        if let Some(file) = &self.request {
            chosen.launch.request = Arc::new(read_request(file, &chosen.launch.request)?);
        }
        Ok(chosen)
    }
}

/// One for each label of each pool.
pub fn launches(provider: &Provider) -> Vec<LaunchSpec> {
    let pools = provider.pools.iter();
    pools
        .flat_map(|(name, pool)| pool.labels.keys().map(move |label| LaunchSpec::sample(name, label)))
        .collect()
}

fn read_request(file: &Path, sample: &RequestFacts) -> anyhow::Result<RequestFacts> {
    let (name, mut text) = (file.display().to_string(), String::new());
    let read = std::fs::File::open(file)
        .and_then(|it| it.take(MAX_RECORD_BYTES as u64 + 1).read_to_string(&mut text));
    read.with_context(|| format!("cannot read {name}"))?;
    ensure!(text.len() <= MAX_RECORD_BYTES, "{name} is larger than {} KiB", MAX_RECORD_BYTES / 1024);
    let (request, findings) = slipway_yaml::read(&name, &text, |root: &Section| {
        root.ignore(BOOKKEEPING);
        let labels = root.get::<Vec<LabelName>>("node_types").or(root.get("labels"));
        RequestFacts {
            id: root.get::<String>("id").map_or(sample.id.clone(), |id| id.as_str().into()),
            labels: labels.unwrap_or_else(|| sample.labels.clone()),
            requestor: root.get("requestor"),
            requestor_data: root.get("requestor_data").unwrap_or_default(),
            relative_priority: root.get("relative_priority").unwrap_or_default(),
            event_id: root.get("event_id"),
            created_time: root.get("created_time"),
            tenant_name: root.get("tenant_name"),
        }
    });
    let request = request.ok_or_else(|| super::errors(&findings))?;
    findings.iter().for_each(|finding| eprintln!("{}: {finding}", finding.severity));
    Ok(request)
}
