//! `slipway drain` and `slipway resume`.

mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use clap::ArgGroup;
use serde_json::json;
use slipway_driver::{LabelName, NodeId};
use slipway_model::config::Config;
use slipway_model::records::{Drain, DrainTarget, Node, NodeState, Registration};
use slipway_model::text::line;
use slipway_model::time::Time;
use slipway_model::{Entry, Mirror, Txn};
use slipway_planner::explain::text;
use slipway_zookeeper::{AccessMode, Store};
use tokio::time::timeout;

use self::target::Named;
pub use self::target::as_arguments;
use super::records::commit;
use super::{Format, next_event, print, tell_progress, values, with_store};
use crate::config::Loader;

/// The most nodes or labels that a line names.
const MAX_NAMED: usize = 8;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("how").args(["reason", "wait"]).multiple(true).requires("which"))]
#[command(mut_group("which", |which| which.requires("how")))]
pub struct DrainArgs {
    #[command(flatten)]
    named: Named,
    /// Why, for all who look at explain, quota or the status page
    #[arg(long, value_name = "TEXT", value_parser = values::reason)]
    reason: Option<String>,
    /// Resume after this long, such as 90m, 2h or 3d
    #[arg(long = "for", value_name = "DURATION", value_parser = values::length, requires = "reason")]
    length: Option<Duration>,
    /// Return when the last job has ended. Without --reason, it waits for a drain that has begun already
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
#[command(mut_group("which", |which| which.required(true)))]
pub struct ResumeArgs {
    #[command(flatten)]
    named: Named,
    #[command(flatten)]
    format: Format,
}

pub async fn drain(args: DrainArgs, loader: &Loader) -> anyhow::Result<ExitCode> {
    let config = loader.load()?;
    let access = if args.reason.is_some() { AccessMode::ReadWrite } else { AccessMode::ReadOnly };
    let output = with_store(loader, access, async |store| {
        let Some(target) = args.named.find(&config, store.mirror())? else {
            return Ok(list(store.mirror(), args.format));
        };
        if let Some(reason) = args.reason {
            let now = Time::now();
            let since = active(store.mirror(), &target).map_or(now, |drain| drain.since);
            let until = args.length.map(|length| now + length);
            write(store, &Drain { target: target.clone(), reason, by: whoami(), since, until }).await?;
            remarks(&target, store.mirror()).iter().for_each(|remark| eprintln!("{}", line(remark)));
        }
        let drain = active(store.mirror(), &target)
            .with_context(|| format!("{target} is not drained; --reason begins a drain"))?
            .clone();
        if args.wait {
            wait(store, &target).await?;
        }
        Ok(report(&drain, store.mirror(), args.format))
    });
    print(output.await?)?;
    Ok(ExitCode::SUCCESS)
}

pub async fn resume(args: ResumeArgs, loader: &Loader) -> anyhow::Result<ExitCode> {
    let config = loader.load()?;
    let output = with_store(loader, AccessMode::ReadOnly, async |store| {
        let target = args.named.find(&config, store.mirror())?.context("name what to resume")?;
        let ended =
            active(store.mirror(), &target).map(|drain| Drain { until: Some(Time::now()), ..drain.clone() });
        if let Some(ended) = &ended {
            write(store, ended).await?;
        }
        let remaining = overlapping(&target, &config, store.mirror());
        let advice = |drain: &&Drain| {
            line(&format!("{drain}. `slipway resume {}` ends that", as_arguments(&drain.target)))
        };
        if let Some(other) = remaining.first().filter(|_| ended.is_none()) {
            bail!("{target} has no drain of its own, but {}", advice(other));
        }
        let first = line(&if ended.is_some() {
            format!("Resumed {target}")
        } else {
            format!("The {target} is not drained")
        });
        let lines = [first].into_iter().chain(remaining.iter().map(|it| format!("Still, {}", advice(it))));
        Ok(if args.format.json {
            json!({"ended": ended, "remaining": remaining}).to_string()
        } else {
            Vec::from_iter(lines).join("\n")
        })
    });
    print(output.await?)?;
    Ok(ExitCode::SUCCESS)
}

fn all_active(mirror: &Mirror) -> impl Iterator<Item = &Drain> {
    mirror.drains().filter(|drain| drain.is_active(Time::now()))
}

fn active<'a>(mirror: &'a Mirror, target: &DrainTarget) -> Option<&'a Drain> {
    all_active(mirror).find(|drain| drain.target == *target)
}

/// The drains that still pause some or all of the target.
fn overlapping<'a>(target: &DrainTarget, config: &Config, mirror: &'a Mirror) -> Vec<&'a Drain> {
    let pools = target::pools(config, mirror);
    let overlaps = |other: &DrainTarget| {
        pools.iter().any(|key| {
            let hosts = config.pool(key).and_then(|pool| pool.hosts.as_ref());
            let has_host =
                |it: &DrainTarget| hosts.is_some_and(|all| all.ids().any(|id| it.is_host(&id.name)));
            (target.has_pool(key) && (other.has_pool(key) || has_host(other)))
                || (other.has_pool(key) && has_host(target))
        })
    };
    all_active(mirror).filter(|drain| overlaps(&drain.target)).collect()
}

async fn write(store: &mut Store, drain: &Drain) -> anyhow::Result<()> {
    let put = |store: &Store| {
        let mut txn = Txn::default();
        txn.put(store.mirror(), &drain.target.key(), serde_json::to_vec(drain)?);
        Ok(txn)
    };
    commit(store, put).await.map(drop)
}

/// The person behind `sudo`, if there is one, and this host.
fn whoami() -> String {
    let user = ["SUDO_USER", "USER", "LOGNAME"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()));
    let uid = nix::unistd::getuid();
    let user = user
        .or_else(|| Some(nix::unistd::User::from_uid(uid).ok()??.name))
        .unwrap_or_else(|| uid.to_string());
    format!("{user}@{}", gethostname::gethostname().to_string_lossy())
}

fn list(mirror: &Mirror, format: Format) -> String {
    match Vec::from_iter(all_active(mirror).cloned()) {
        drains if format.json => json!(drains).to_string(),
        drains if drains.is_empty() => "Nothing is drained".to_owned(),
        drains => text::drains(&drains),
    }
}

fn registered(mirror: &Mirror) -> impl Iterator<Item = &Registration> + Clone {
    mirror.pools().values().filter_map(Entry::record)
}

/// What an admin may not expect of a new drain.
fn remarks(target: &DrainTarget, mirror: &Mirror) -> Vec<String> {
    let with_slots = BTreeSet::from_iter(nodes_of(target, mirror).map(|(_, node)| node.pool_key()));
    let concerned =
        registered(mirror).filter(|pool| target.has_pool(&pool.key()) || with_slots.contains(&pool.key()));
    let deaf = concerned.filter(|pool| !pool.component.is_slipway());
    let mut remarks =
        Vec::from_iter(deaf.map(|pool| format!("Nodepool runs {} too, and ignores drains", pool.key())));
    if mirror.pools().is_empty() {
        remarks.push("No launcher is running, so no node is deleted until one does".to_owned());
    }
    let is_drained = |pool: &Registration| all_active(mirror).any(|drain| drain.target.has_pool(&pool.key()));
    let open = registered(mirror).filter(|pool| !is_drained(pool) || !pool.component.is_slipway());
    let labels = registered(mirror)
        .filter(|pool| target.has_pool(&pool.key()))
        .flat_map(|pool| &pool.supported_labels);
    let unserved: BTreeSet<&LabelName> =
        labels.filter(|it| !open.clone().any(|pool| pool.supported_labels.contains(*it))).collect();
    remarks.extend(
        (!unserved.is_empty())
            .then(|| format!("No other pool offers {}, so such requests will wait", some_of(unserved))),
    );
    remarks
}

/// The target's nodes, with its slots in the place of each backing node.
fn for_jobs<'a>(target: &DrainTarget, mirror: &'a Mirror) -> BTreeMap<&'a NodeId, &'a Node> {
    let mut nodes = BTreeMap::new();
    let mut unseen = Vec::from_iter(nodes_of(target, mirror));
    while let Some((id, node)) = unseen.pop() {
        if nodes.insert(id, node).is_none() {
            let slots = mirror.index().backed_slots.get(id).into_iter().flatten();
            unseen.extend(slots.filter_map(|id| Some((id, mirror.node(id)?))));
        }
    }
    nodes.retain(|id, _| mirror.lease(id).is_none());
    nodes
}

fn nodes_of<'a>(target: &DrainTarget, mirror: &'a Mirror) -> impl Iterator<Item = (&'a NodeId, &'a Node)> {
    mirror
        .nodes()
        .iter()
        .filter_map(|(id, entry)| Some((id, entry.record().filter(|it| target.has_node(it))?)))
}

/// The nodes that a job has, or is about to get.
fn busy<'a>(target: &DrainTarget, mirror: &'a Mirror) -> Vec<&'a NodeId> {
    let is_busy = |id: &NodeId, node: &Node| match node.state {
        NodeState::Ready if node.allocated_to.as_ref().is_some_and(|request| !mirror.is_gone(request)) => {
            true
        }
        NodeState::Init | NodeState::Building | NodeState::Ready | NodeState::InUse => {
            !mirror.lock(&id.into()).is_free()
        }
        _ => false,
    };
    for_jobs(target, mirror).into_iter().filter(|(id, node)| is_busy(id, node)).map(|(id, _)| id).collect()
}

/// Whether the launchers have acted on the drain. Until then, one may yet hand out a node.
fn has_taken_effect(target: &DrainTarget, mirror: &Mirror) -> bool {
    let is_heeded = |node: &Node| {
        let mut pools = registered(mirror).filter(|pool| pool.key() == node.pool_key()).peekable();
        pools.peek().is_some() && pools.all(|pool| pool.component.is_slipway())
    };
    !nodes_of(target, mirror).any(|(_, node)| node.is_spare() && is_heeded(node))
        && registered(mirror)
            .all(|pool| pool.paused || !pool.component.is_slipway() || !target.has_pool(&pool.key()))
}

async fn wait(store: &mut Store, target: &DrainTarget) -> anyhow::Result<()> {
    let (started, mut shown) = (Instant::now(), String::new());
    loop {
        let mirror = store.mirror();
        if mirror.synced_since().is_some() && mirror.is_current() {
            ensure!(active(mirror, target).is_some(), "the drain of {target} has ended before its last job");
            let progress = match &busy(target, mirror)[..] {
                [] if has_taken_effect(target, mirror) => return Ok(()),
                [] => "waiting for the launchers to act on the drain".to_owned(),
                busy => format!("waiting for {}: {}", text::count(busy.len(), "node"), some_of(busy)),
            };
            if progress != shown {
                tell_progress(started, &line(&progress));
                shown = progress;
            }
        }
        // A drain's time can run out without an event.
        if let Ok(events) = timeout(Duration::from_secs(1), next_event(store)).await {
            events.context("the drain holds, but the wait for it has failed")?;
        }
    }
}

fn report(drain: &Drain, mirror: &Mirror, format: Format) -> String {
    let held = for_jobs(&drain.target, mirror).into_iter().filter(|(_, node)| node.state == NodeState::Hold);
    let (busy, held) = (busy(&drain.target, mirror), Vec::from_iter(held.map(|(id, _)| id)));
    if format.json {
        return json!({"drain": drain, "busy": busy, "held": held}).to_string();
    }
    let mut lines = vec![format!("The {drain}")];
    lines.push(if busy.is_empty() {
        "No job runs there".to_owned()
    } else {
        format!("Still busy: {}", some_of(busy))
    });
    lines.extend((!held.is_empty()).then(|| format!("On hold: {}", some_of(held))));
    Vec::from_iter(lines.iter().map(|text| line(text))).join("\n")
}

fn some_of<T: ToString>(all: impl IntoIterator<Item = T>) -> String {
    let mut all = all.into_iter();
    let named = Vec::from_iter(all.by_ref().take(MAX_NAMED).map(|it| it.to_string())).join(", ");
    match all.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
