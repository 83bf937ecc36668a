//! `slipway resource create` and `slipway resource delete`.
//!
//! The record comes before the resource, and is locked while it is `building` or `deleting`. So launchers count
//! the node and leave it alone, and delete it if this command dies.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use slipway_driver::{
    Backend, Connection, Error, ErrorKind, LaunchSpec, NodeId, NodeInfo, Progress, ProviderStatus,
};
use slipway_launcher::{Setup, bounded, image_upload};
use slipway_model::records::{NewNode, NodeDraft, NodeState};
use slipway_model::text::line;
use slipway_model::time::Time;
use slipway_model::{Key, LockAfter, Mode, OpResult, Scope, Txn, paths};
use slipway_planner::{LauncherState, PlanningInput, ProviderHealth};
use slipway_zookeeper::{AccessMode, Store};
use tokio::signal::unix::SignalKind;
use tokio::time::timeout;

use super::date;
use super::sample::{Choice, Chosen};
use crate::cli::records::{WRITE_TIMEOUT, commit, delete_node, edit, remove, site_id, while_reading};
use crate::cli::{Format, first_of, next_event, open, print};
use crate::config::Loader;

const MAKER: &str = "slipway-resource-create";
const MAX_HOLD: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Launch one node, and hold it until it expires
    Create(Create),
    /// Delete a node and its resource now
    Delete {
        /// The node
        node_id: NodeId,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args)]
pub struct Create {
    #[command(flatten)]
    choice: Choice,
    /// How long to hold the node, such as 30m or 48h
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = hold_time)]
    hold: Duration,
    #[command(flatten)]
    format: Format,
}

fn hold_time(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse::<SignedDuration>().ok().and_then(|time| time.as_secs().try_into().ok());
    let time = seconds.map(Duration::from_secs).filter(|time| !time.is_zero() && *time <= MAX_HOLD);
    time.ok_or("expected a time from 1s to 8760h, such as 30m or 48h")
}

pub async fn run(command: Command, config: &Setup, loader: &Loader) -> anyhow::Result<ExitCode> {
    let mut store = open(loader, AccessMode::ReadWrite).await?;
    let result = match command {
        Command::Create(args) => create(&args, config, &mut store).await,
        Command::Delete { node_id, format } => delete(&node_id.padded(), format, config, &mut store).await,
    };
    let _ = timeout(WRITE_TIMEOUT, store.close()).await;
    result.map(|()| ExitCode::SUCCESS)
}

async fn delete(id: &NodeId, format: Format, config: &Setup, store: &mut Store) -> anyhow::Result<()> {
    let name = &store.mirror().node(id).with_context(|| format!("there is no node {id}"))?.provider;
    let provider = config
        .backends
        .get(name)
        .with_context(|| format!("provider {name} of node {id} is not in this file"))?;
    let backend = provider.backend();
    delete_node(store, &*backend, id, &config.zookeeper).await?;
    Ok(print(if format.json {
        json!({"id": id, "deleted": true}).to_string()
    } else {
        format!("Deleted node {id}")
    })?)
}

async fn create(args: &Create, config: &Setup, store: &mut Store) -> anyhow::Result<()> {
    let started = Instant::now();
    let say = |text: &str| crate::cli::tell_progress(started, &line(text));
    let chosen = args.choice.among(config)?;
    let Chosen { key, launch: LaunchSpec { label, .. }, .. } = &chosen;
    ensure!(
        !chosen.pool.has_slots(),
        "the nodes of {key} are slots, which a launcher hands out; `slipway request {label}` borrows one"
    );
    let backend = chosen.backend.backend();
    let status = while_reading(store, bounded(backend.probe()))
        .await?
        .with_context(|| format!("provider {}", key.provider))?;
    if let Some(error) = chosen.launch.obstacle(&status) {
        bail!("label {label} of {key} cannot be launched: {error}");
    }

    let signals = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let mut interrupt = first_of(&signals)?;
    let hold = config.max_hold_age.map_or(args.hold, |most| most.min(args.hold));
    let (id, launched) = loop {
        let id = record(store, config, &chosen, status.clone()).await?;
        say(&format!("node {id} in {key} is building"));
        let launched = tokio::select! {
            launched = launch(store, config, &chosen, &*backend, &id, &say) => launched,
            _ = &mut interrupt => Err(anyhow!("interrupted")),
        };
        match launched.as_ref().err().and_then(anyhow::Error::downcast_ref::<Error>) {
            Some(error) if error.kind == ErrorKind::NameTaken => say(&format!("{error}; trying the next id")),
            _ => break (id, launched),
        }
        remove(store, &id).await?;
    };
    let held = match launched {
        Ok(info) => edit(store, &id, LockAfter::Unlock, |node| held(node.with_info(&info), hold)).await,
        Err(error) => Err(error),
    };
    if let Err(error) = held {
        say(&format!("{error:#}"));
        say(&format!("deleting node {id}"));
        tokio::select! {
            deleted = delete_node(store, &*backend, &id, &config.zookeeper) => deleted?,
            _ = first_of(&signals)? => bail!("node {id} is left to a launcher to delete"),
        }
        return Err(error.context(format!("node {id} was not launched, and is deleted")));
    }
    say(&format!("node {id} is ready"));
    let info = store.mirror().node(&id).map(|node| node.info()).unwrap_or_default();
    Ok(print(summary(&id, &chosen, &info, Timestamp::now().checked_add(hold)?, args.format))?)
}

fn held(mut node: NodeDraft, time: Duration) -> NodeDraft {
    node.0.set("hold_expiration", time.as_secs().max(1)).set("comment", "made with slipway resource create");
    node.state(NodeState::Hold, Time::now())
}

/// Takes the node's quota by the launchers' own ledger and guards.
async fn record(
    store: &mut Store,
    config: &Setup,
    chosen: &Chosen<'_>,
    status: ProviderStatus,
) -> anyhow::Result<NodeId> {
    let Chosen { key, pool, launch: LaunchSpec { label, .. }, .. } = chosen;
    let zone = status.zones.get(&(key.pool.clone(), label.clone())).and_then(|zones| zones.first()).cloned();
    let state = LauncherState {
        providers: [(key.provider.clone(), ProviderHealth::Up(status))].into(),
        ..LauncherState::default()
    };
    let site = site_id(store, &config.zookeeper).await?;
    let booking = |store: &Store| {
        let (input, mut txn) = (
            PlanningInput { config, mirror: store.mirror(), state: &state, now: Time::now() },
            Txn::default(),
        );
        let applies = |scope: &Scope| scope.binds(|| pool.ignores_backend_limits);
        for scope in
            Scope::all(key, None).filter(|scope| applies(scope) && input.counts_in(scope, key, label))
        {
            let Some(limits) = input.limits(&scope) else { continue };
            if let Some(shortfall) = limits.shortfall(&input.used(&scope), &input.price(key, label)) {
                bail!("{scope} is full: {shortfall}");
            }
            txn.guard(scope.guard());
        }
        let cost = input.price(key, label);
        let new = NewNode {
            pool: key,
            pool_id: MAKER,
            label,
            cost: &cost,
            attributes: pool.attributes.as_ref(),
            site: Some(&site),
        };
        let NodeDraft(draft) = NodeDraft::new(&new, input.now).in_zone(zone.as_ref());
        txn.append(format!("{}/", paths::NODES), draft.to_bytes(), Mode::PersistentSequential);
        Ok(txn)
    };
    match commit(store, booking).await?.first() {
        Some(OpResult::Created(path)) if let Some((Key::Node(id), _)) = Key::parse(path) => Ok(id),
        _ => bail!("ZooKeeper did not name the new node"),
    }
}

/// One attempt: whoever tries a label by hand wants to see why it fails.
async fn launch(
    store: &mut Store,
    config: &Setup,
    chosen: &Chosen<'_>,
    backend: &dyn Backend,
    id: &NodeId,
    say: &impl Fn(&str),
) -> anyhow::Result<NodeInfo> {
    let node = store.mirror().node(id).context("someone has deleted the node")?;
    let input =
        PlanningInput { config, mirror: store.mirror(), state: &LauncherState::default(), now: Time::now() };
    let launch = LaunchSpec {
        node: id.clone(),
        zone: node.zone.clone(),
        image: image_upload(node, input),
        claim: node.claim(None),
        ..chosen.launch.clone()
    };
    let initial = backend.initial_info(&launch);
    edit(store, id, LockAfter::Hold, |node| node.with_info(&initial).state(NodeState::Building, Time::now()))
        .await?;

    let progress = Progress::default();
    let (mut reasons, mut ids) = (progress.reasons(), progress.external_ids());
    let limit = chosen.backend.launch_timeout;
    let mut attempt =
        std::pin::pin!(slipway_launcher::launch(backend, &launch, &progress, None, limit, Duration::ZERO));
    loop {
        tokio::select! {
            biased;
            _ = ids.changed() => {
                let learnt = NodeInfo { external_id: ids.borrow_and_update().clone(), ..NodeInfo::default() };
                edit(store, id, LockAfter::Hold, |node| node.with_info(&learnt)).await?;
            }
            attempt = &mut attempt => return Ok(*attempt.result?),
            _ = reasons.changed() => say(&reasons.borrow_and_update()),
            event = next_event(store) => drop(event?),
        }
    }
}

/// Never has the job's token.
fn summary(id: &NodeId, chosen: &Chosen, info: &NodeInfo, expires: Timestamp, format: Format) -> String {
    let Chosen { key, launch: LaunchSpec { label, .. }, .. } = chosen;
    let access = match &info.connection_port {
        Some(Connection::Cluster { host, namespace, pod, .. }) => {
            json!({"cluster": host, "namespace": namespace, "pod": pod})
        }
        Some(Connection::Port(port)) => {
            json!({"address": info.interface_ip, "port": port, "username": info.username})
        }
        None => json!({}),
    };
    if format.json {
        let expires = expires.strftime("%FT%TZ").to_string();
        let (provider, pool, external_id) = (&key.provider, &key.pool, &info.external_id);
        return json!({
            "id": id, "label": label, "provider": provider, "pool": pool, "external_id": external_id,
            "access": access, "expires": expires,
        })
        .to_string();
    }
    let mut lines = vec![format!("Node {id} ({label} in {key}) is held until {}.", date(expires))];
    for (key, value) in access.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        lines.push(format!("  {key}: {}", value.as_str().map_or_else(|| value.to_string(), str::to_owned)));
    }
    lines.push(format!("A launcher deletes it then. To delete it sooner: slipway resource delete {id}"));
    Vec::from_iter(lines.iter().map(|text| line(text))).join("\n")
}
