//! `slipway resource create` and `slipway resource delete`.
//!
//! The record comes before the resource, and is locked while it is `building` or `deleting`. So launchers count
//! the node and leave it alone, and delete it if this command dies.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use slipway_driver::{Backend, Connection, Details, Error, ErrorKind, Name, NodeId, Order, Progress, Survey};
use tokio::signal::unix::SignalKind;
use tokio::time::timeout;

use super::date;
use super::sample::{Choice, Chosen};
use crate::cli::records::{PATIENCE, commit, delete_node, edit, remove, site_id, while_reading};
use crate::cli::{Format, first_of, next_news, open, print};
use crate::config::Config;
use crate::launcher::{self, Loader};
use crate::observe::line;
use crate::plan::{Health, Own, World};
use crate::store::records::{NewNode, NodeDraft, NodeState};
use crate::store::{Access, Done, Key, Mode, Scope, Store, Then, Txn, paths};
use crate::time::Time;

const MAKER: &str = "slipway-resource-create";
const LONGEST_HOLD: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Launch one node, and hold it until it expires
    Create(Create),
    /// Delete a node and its resource now
    Delete {
        /// The node
        node_id: String,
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
    let time = seconds.map(Duration::from_secs).filter(|time| !time.is_zero() && *time <= LONGEST_HOLD);
    time.ok_or("expected a time from 1s to 8760h, such as 30m or 48h")
}

pub async fn run(command: Command, config: &Config, loader: &Loader) -> anyhow::Result<ExitCode> {
    let mut store = open(loader, Access::ReadWrite).await?;
    let result = match command {
        Command::Create(args) => create(&args, config, &mut store).await,
        Command::Delete { node_id, format } => {
            delete(&node_id.as_str().into(), format, config, &mut store).await
        }
    };
    let _ = timeout(PATIENCE, store.close()).await;
    result.map(|()| ExitCode::SUCCESS)
}

async fn delete(id: &NodeId, format: Format, config: &Config, store: &mut Store) -> anyhow::Result<()> {
    let name = &store.mirror().node(id).with_context(|| format!("there is no node {id}"))?.provider;
    let provider = config
        .providers
        .get(name)
        .with_context(|| format!("provider {name} of node {id} is not in this file"))?;
    let backend = provider.backend();
    delete_node(store, &*backend, id).await?;
    Ok(print(if format.json {
        json!({"id": id, "deleted": true}).to_string()
    } else {
        format!("Deleted node {id}")
    })?)
}

async fn create(args: &Create, config: &Config, store: &mut Store) -> anyhow::Result<()> {
    let started = Instant::now();
    let say = |text: &str| crate::cli::tell_progress(started, &line(text));
    let chosen = args.choice.among(config)?;
    let Chosen { key, provider, order: Order { label, .. }, .. } = &chosen;
    ensure!(
        chosen.pool.hosts.is_none(),
        "the hosts of {key} exist already; `slipway request {label}` borrows one"
    );
    let backend = provider.backend();
    let survey = launcher::bounded(backend.survey());
    let survey = while_reading(store, survey).await?.with_context(|| format!("provider {}", key.provider))?;
    if let Some(error) = survey.obstacle(&chosen.order) {
        bail!("label {label} of {key} cannot be launched: {error}");
    }

    let signals = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let mut interrupt = first_of(&signals)?;
    let hold = config.max_hold_age.map_or(args.hold, |most| most.min(args.hold));
    let (id, launched) = loop {
        let id = record(store, config, &chosen, survey.clone()).await?;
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
        Ok(details) => edit(store, &id, Then::Unlock, |node| held(node.details(&details), hold)).await,
        Err(error) => Err(error),
    };
    if let Err(error) = held {
        say(&format!("{error:#}"));
        say(&format!("deleting node {id}"));
        tokio::select! {
            deleted = delete_node(store, &*backend, &id) => deleted?,
            _ = first_of(&signals)? => bail!("node {id} is left to a launcher to delete"),
        }
        return Err(error.context(format!("node {id} was not launched, and is deleted")));
    }
    say(&format!("node {id} is ready"));
    let details = store.mirror().node(&id).map(|node| node.details()).unwrap_or_default();
    Ok(print(summary(&id, &chosen, &details, Timestamp::now().checked_add(hold)?, args.format))?)
}

fn held(mut node: NodeDraft, time: Duration) -> NodeDraft {
    node.0.set("hold_expiration", time.as_secs().max(1)).set("comment", "made with slipway resource create");
    node.state(NodeState::Hold, Time::now())
}

/// Takes the node's quota by the launchers' own ledger and guards.
async fn record(
    store: &mut Store,
    config: &Config,
    chosen: &Chosen<'_>,
    survey: Survey,
) -> anyhow::Result<NodeId> {
    let Chosen { key, pool, order: Order { label, .. }, .. } = chosen;
    let zone: Option<Name> = survey.zones.get(&key.pool).and_then(|zones| zones.first()).cloned();
    let own = Own { providers: [(key.provider.clone(), Health::Up(survey))].into(), ..Own::default() };
    let site = site_id(store).await?;
    let booking = |store: &Store| {
        let (world, mut txn) =
            (World { config, mirror: store.mirror(), own: &own, now: Time::now() }, Txn::default());
        let applies = |scope: &Scope| scope.binds(|| pool.ignores_backend_limits);
        for scope in
            Scope::all(key, None).filter(|scope| applies(scope) && world.counts_in(scope, key, label))
        {
            let Some(limits) = world.limits(&scope) else { continue };
            if let Some(shortfall) = limits.shortfall(&world.used(&scope), &world.price(key, label)) {
                bail!("{scope} is full: {shortfall}");
            }
            txn.guard(scope.guard());
        }
        let cost = world.price(key, label);
        let new = NewNode {
            pool: key,
            pool_id: MAKER,
            label,
            cost: &cost,
            attributes: pool.attributes.as_ref(),
            site: Some(&site),
        };
        let NodeDraft(draft) = NodeDraft::new(&new, world.now).in_zone(zone.as_ref());
        txn.append(format!("{}/", paths::NODES), draft.to_bytes(), Mode::PersistentSequential);
        Ok(txn)
    };
    match commit(store, booking).await?.first() {
        Some(Done::Created(path)) if let Some((Key::Node(id), _)) = Key::parse(path) => Ok(id),
        _ => bail!("ZooKeeper did not name the new node"),
    }
}

/// One attempt: whoever tries a label by hand wants to see why it fails.
async fn launch(
    store: &mut Store,
    config: &Config,
    chosen: &Chosen<'_>,
    backend: &dyn Backend,
    id: &NodeId,
    say: &impl Fn(&str),
) -> anyhow::Result<Details> {
    let node = store.mirror().node(id).context("someone has deleted the node")?;
    let world = World { config, mirror: store.mirror(), own: &Own::default(), now: Time::now() };
    let (upload, image) = launcher::upload(node, world).unzip();
    let order = Order {
        node: id.clone(),
        zone: node.zone.clone(),
        image: upload,
        claim: node.claim(None),
        ..chosen.order.clone()
    };
    let foreseen = launcher::with_image(backend.foresee(&order), image.clone());
    edit(store, id, Then::Hold, |node| node.details(&foreseen).state(NodeState::Building, Time::now()))
        .await?;

    let progress = Progress::default();
    let (mut reasons, mut ids) = (progress.subscribe(), progress.external_ids());
    let limit = chosen.provider.offer.launch_timeout;
    let mut attempt =
        std::pin::pin!(launcher::launch(backend, &order, &progress, None, limit, Duration::ZERO));
    loop {
        tokio::select! {
            biased;
            _ = ids.changed() => {
                let learnt = Details { external_id: ids.borrow_and_update().clone(), ..Details::default() };
                edit(store, id, Then::Hold, |node| node.details(&learnt)).await?;
            }
            attempt = &mut attempt => return Ok(launcher::with_image(*attempt.result?, image)),
            _ = reasons.changed() => say(&reasons.borrow_and_update()),
            news = next_news(store) => drop(news?),
        }
    }
}

/// Never has the job's token.
fn summary(id: &NodeId, chosen: &Chosen, details: &Details, expires: Timestamp, format: Format) -> String {
    let Chosen { key, order: Order { label, .. }, .. } = chosen;
    let access = match &details.connection_port {
        Some(Connection::Cluster { host, namespace, pod, .. }) => {
            json!({"cluster": host, "namespace": namespace, "pod": pod})
        }
        Some(Connection::Port(port)) => {
            json!({"address": details.interface_ip, "port": port, "username": details.username})
        }
        None => json!({}),
    };
    if format.json {
        let expires = expires.strftime("%FT%TZ").to_string();
        let (provider, pool, external_id) = (&key.provider, &key.pool, &details.external_id);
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
