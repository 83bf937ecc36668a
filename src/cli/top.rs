//! `slipway top`: what the nodes of running jobs use now.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use futures::future::join_all;
use serde::Serialize;
use serde_json::json;
use slipway_driver::{LabelName, Name, NodeId, ProviderName, Resources, Sample, Samples, TenantName};
use slipway_launcher::{Setup, ready_node};
use slipway_model::records::{Node, NodeState, PoolKey};
use slipway_model::text::line;
use slipway_model::time::Time;
use slipway_planner::explain::text;

use super::{Format, print, snapshot};
use crate::config::Loader;
use crate::history::story::length;
use crate::history::{Filter, Places, Reader, sampling};

/// The time between two readings of a backend that has only a counter of processor time.
const RATE_OVER: Duration = Duration::from_secs(2);
/// A backend that is slower is left out, so that the others' figures still come.
const SAMPLING_TIMEOUT: Duration = Duration::from_secs(75);

#[derive(Serialize)]
struct Line {
    id: NodeId,
    label: LabelName,
    #[serde(flatten)]
    pool: PoolKey,
    tenant: Option<TenantName>,
    project: Option<Name>,
    job: Option<Name>,
    since: Time,
    cores_asked: Option<f64>,
    ram_asked: Option<f64>,
    #[serde(flatten)]
    used: Sample,
}

pub async fn run(format: Format, loader: &Loader) -> anyhow::Result<ExitCode> {
    let setup = loader.load()?;
    let mut by_provider = BTreeMap::<_, Vec<_>>::new();
    snapshot(loader, |store| {
        let nodes = store.mirror().nodes().iter().filter_map(|(id, entry)| Some((id, entry.record()?)));
        for (id, node) in nodes.filter(|(_, node)| node.state == NodeState::InUse) {
            by_provider.entry(node.provider.clone()).or_default().push((id.clone(), node.clone()));
        }
    })
    .await?;
    let samples = join_all(by_provider.iter().map(|(provider, nodes)| sample(provider, nodes, &setup))).await;
    let samples = BTreeMap::from_iter(samples.into_iter().flatten());
    // Only the history knows the job of a node that Nodepool has handed over.
    let history = Reader::open(&Places::from_environment(), &setup).ok();
    let recorded_job = |id: &NodeId, node: &Node| {
        let row = history.as_ref()?.nodes(Filter::Id(id), Time::EPOCH, 0..1).ok()?.rows.pop()?;
        row.job.filter(|_| row.request == node.allocated_to && Some(row.created) == node.created)
    };
    let mut lines = Vec::from_iter(by_provider.into_values().flatten().map(|(id, node)| Line {
        label: node.label(),
        pool: node.pool_key(),
        project: node.project(),
        job: node.job().map_or_else(|| recorded_job(&id, &node), |job| job.name),
        since: node.state_time,
        cores_asked: node.size(Resources::CORES),
        ram_asked: node.size(Resources::RAM),
        used: samples.get(&id).copied().unwrap_or_default(),
        tenant: node.tenant,
        id,
    }));
    lines.sort_by(|one, other| other.used.cores.unwrap_or(-1.0).total_cmp(&one.used.cores.unwrap_or(-1.0)));
    print(if format.json { json!(lines).to_string() } else { table(&lines, Time::now()) })?;
    Ok(ExitCode::SUCCESS)
}

/// Says on standard error why any figures are missing.
async fn sample(
    provider: &ProviderName,
    nodes: &[(NodeId, Node)],
    setup: &Setup,
) -> BTreeMap<NodeId, Sample> {
    let sampling = async {
        let backend = setup.backends.get(provider).ok_or("this file lacks it")?;
        let sampler = backend.sampler().ok_or("it has no usage-source")?;
        let mut nodes = Vec::from_iter(nodes.iter().map(|(id, node)| ready_node(id, node)));
        let mut samples = sampling::round(&*sampler, &nodes).await;
        if !samples.by_node.is_empty() && samples.by_node.values().all(|sample| sample.cores.is_none()) {
            tokio::time::sleep(RATE_OVER).await;
            nodes.retain(|node| samples.by_node.contains_key(&node.resource.node));
            let second = sampling::round(&*sampler, &nodes).await;
            samples.by_node.extend(second.by_node);
            samples.failure = samples.failure.or(second.failure);
        }
        Ok(samples)
    };
    let (by_node, why) =
        match tokio::time::timeout(SAMPLING_TIMEOUT, sampling).await.unwrap_or(Err("it is too slow")) {
            Ok(Samples { by_node, failure }) => {
                let lacking = nodes.iter().find(|(id, _)| !by_node.contains_key(id));
                let lacking = lacking
                    .map(|(id, _)| format!("it has none of node {id}, which may be new, empty or gone"));
                (by_node, failure.map(|error| error.to_string()).or(lacking))
            }
            Err(why) => (BTreeMap::new(), Some(why.to_owned())),
        };
    why.into_iter().for_each(|why| {
        eprintln!("{}", line(&format!("Figures are missing for provider {provider}: {why}")))
    });
    by_node
}

fn table(lines: &[Line], now: Time) -> String {
    if lines.is_empty() {
        return "No node is in use.".to_owned();
    }
    let figure =
        |number: Option<f64>, digits: usize| number.map_or("-".to_owned(), |it| format!("{it:.digits$}"));
    let against = |used, asked: Option<f64>, digits| {
        figure(used, digits) + &asked.map(|it| format!(" of {it}")).unwrap_or_default()
    };
    let name = |name: Option<&str>| name.unwrap_or("-").to_owned();
    let row = |it: &Line| {
        [
            it.id.to_string(),
            it.label.to_string(),
            name(it.tenant.as_deref()),
            name(it.project.as_deref()),
            name(it.job.as_deref()),
            length(now.since(it.since).as_secs_f64()),
            against(it.used.cores, it.cores_asked, 2),
            against(it.used.ram, it.ram_asked, 0),
            figure(it.used.received_bytes.map(|bytes| bytes / 1e6), 1),
            figure(it.used.sent_bytes.map(|bytes| bytes / 1e6), 1),
        ]
    };
    let header =
        ["NODE", "LABEL", "TENANT", "PROJECT", "JOB", "FOR", "CORES", "RAM (MiB)", "IN (MB)", "OUT (MB)"];
    text::table(header, lines.iter().map(row))
}
