//! The promises, checked on ZooKeeper's and the backend's own data. No code of the launcher's is used for it.

use std::collections::BTreeSet;

use serde_json::Value;
use slipway_driver::Stamp;
use slipway_model::paths::{NODES, REQUEST_LOCKS, REQUESTS};
use slipway_model::time::Time;

use crate::cloud::Instance;
use crate::limits::{MAIN, SLOTS, TENANT, cores};
use crate::slots;
use crate::stage::{FIRST_SESSION, State};
use crate::tree::Undo;

/// The nodes that a job has locked, or that a fulfilled request of Zuul's names.
pub fn nodes_in_zuuls_hands(state: &State) -> BTreeSet<String> {
    let locks = state.tree.below(NODES).filter(|(_, it)| it.owner >= Some(FIRST_SESSION));
    let locked = locks.filter_map(|(path, _)| path.split('/').next());
    let fulfilled = state
        .tree
        .children(REQUESTS)
        .filter(|(_, it)| it.owner.is_none() && it.record["state"] == "fulfilled");
    locked.chain(fulfilled.flat_map(|(_, it)| texts(&it.record["nodes"]))).map(str::to_owned).collect()
}

/// The paths of the records whose lock someone else holds.
pub fn locked_by_others(state: &State, session: u64) -> BTreeSet<String> {
    let contenders = |ours: bool| {
        let dirs = [(NODES, NODES), (REQUEST_LOCKS, REQUESTS)].into_iter();
        let all = dirs.flat_map(|(locks, records)| {
            state.tree.below(locks).map(move |(path, it)| (records, path, it.owner))
        });
        let chosen = all.filter(|(.., owner)| owner.is_some_and(|owner| (owner == session) == ours));
        BTreeSet::from_iter(
            chosen.filter_map(|(records, path, _)| Some(format!("{records}/{}", path.split('/').next()?))),
        )
    };
    &contenders(false) - &contenders(true)
}

pub fn site_id(state: &State) -> Option<String> {
    let site: Value = serde_json::from_slice(&state.tree.get("/slipway/v1/site/id")?.bytes).ok()?;
    site["id"].as_str().map(str::to_owned)
}

/// After a loss of data, node ids are issued a second time, so the time at which the record was made counts too.
fn was_made_for(state: &State, instance: &Instance, id: &str, node: &Value) -> bool {
    let created = node["created_time"].as_f64().map(Time::from_seconds);
    let has_its_time = |stamp: &Stamp| created.is_some_and(|it| it.micros().to_string() == *stamp.record);
    instance.maker == Some(state.site)
        && instance.node == id
        && instance.stamp.as_ref().is_some_and(has_its_time)
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn nodes(state: &State) -> impl Iterator<Item = (&str, &Value)> {
    let is_foreign =
        |id: &str| state.foreign.iter().any(|path| path.strip_suffix(id).is_some_and(|it| it.ends_with('/')));
    state.tree.children(NODES).filter(move |(id, _)| !is_foreign(id)).map(|(id, znode)| (id, &*znode.record))
}

fn is_spare(node: &Value) -> bool {
    node["state"] == "ready" && node["allocated_to"].is_null()
}

/// A limit that a node counts towards.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Payer<'a> {
    MainPool(&'a str),
    Backend(&'a str),
    Tenant,
}

fn charges(node: &Value) -> Vec<(Payer<'_>, i64)> {
    let provider = node["provider"].as_str().filter(|provider| *provider != "rack" || !is_spare(node));
    let pool = provider.filter(|_| node["pool"] == MAIN).map(Payer::MainPool);
    let tenant = (node["tenant_name"] == TENANT && !is_spare(node)).then_some(Payer::Tenant);
    let cost = texts(&node["type"]).next().map_or(0, cores);
    [pool, provider.map(Payer::Backend), tenant].into_iter().flatten().map(|payer| (payer, cost)).collect()
}

/// A launcher's transaction has just succeeded. `promised` and `locked` are from before it.
pub fn transaction(state: &mut State, promised: &BTreeSet<String>, locked: &BTreeSet<String>, undo: &Undo) {
    let mut breaches = Vec::new();
    for (path, before) in undo {
        let (dir, id) = path.rsplit_once('/').unwrap_or_default();
        let [before, after] =
            [before.as_ref(), state.tree.get(path)].map(|it| it.map_or(&Value::Null, |it| &it.record));
        if state.foreign.iter().any(|foreign| path.starts_with(foreign)) {
            breaches.push((4, format!("{path} is foreign, and was touched")));
        }
        // A request's owner may withdraw it at any time.
        if locked.contains(path) && (dir == NODES || !after.is_null()) {
            breaches.push((1, format!("{path} was changed under another's lock")));
        }
        let priorities = [before, after].map(|it| it["relative_priority"].as_i64());
        if matches!(priorities, [Some(zuuls), Some(written)] if zuuls != written) {
            breaches.push((3, format!("{path} has lost the priority that Zuul gave it")));
        }
        if dir == NODES {
            let is_doomed = state.doomed.contains(id)
                || slots::backing_of(state, after).is_some_and(|(_, it)| slots::has_failed(it));
            // The first write to a slot after its backing node's failure may be the one that frees it.
            let request = after["allocated_to"].as_str().or(before["allocated_to"].as_str());
            state.excused.extend(request.filter(|_| is_doomed).map(str::to_owned));
            if before["state"] == "in-use"
                && after["state"] != "in-use"
                && slots::on(state, id).any(|(slot, _)| promised.contains(slot))
            {
                breaches.push((1, format!("backing node {id} was given back while Zuul had a slot on it")));
            }
            breaches.extend(slots::double_booking(state, after).map(|how| (2, format!("node {id} {how}"))));
            breaches.extend(
                promised.contains(id).then(|| (1, format!("node {id} was changed while Zuul had it"))),
            );
            if after.is_null() && has_outlived(state, id, before) {
                breaches.push((
                    2,
                    format!("node {id} lost its record, and with it its cost, before its instance"),
                ));
            }
            breaches.extend(overdraft(state, before, after).map(|how| (2, format!("node {id} {how}"))));
        } else if dir == REQUESTS && after["state"] == "fulfilled" {
            breaches
                .extend(bad_handover(state, id, before, after).map(|how| (1, format!("request {id} {how}"))));
        } else if dir == REQUESTS && after["state"] == "failed" && state.excused.contains(id) {
            state.doomed.extend(texts(&after["requestor_data"]["nodes"]).map(str::to_owned));
        } else if dir == REQUESTS && before["state"] == "fulfilled" && !after.is_null() {
            breaches.push((1, format!("request {id} was fulfilled, and is {} now", after["state"])));
        }
    }
    breaches.into_iter().for_each(|(promise, how)| state.broke(promise, how));
}

/// A create that lands once the deletion has begun is left to the sweep, and a stuck deletion to the admin.
fn has_outlived(state: &State, id: &str, removed: &Value) -> bool {
    let since = removed["state_time"].as_f64().map(Time::from_seconds);
    state
        .cloud
        .instances()
        .values()
        .any(|it| was_made_for(state, it, id, removed) && !it.is_stuck && Some(it.made) < since)
}

fn overdraft(state: &State, before: &Value, after: &Value) -> Option<String> {
    let slots = nodes(state).filter(|(_, node)| node["provider"] == "rack").count();
    if before.is_null() && after["provider"] == "rack" && slots > SLOTS {
        return Some(format!("is one of {slots} slots on a host that has {SLOTS}"));
    }
    let paid_before = charges(before);
    charges(after).into_iter().filter(|charge| !paid_before.contains(charge)).find_map(|(payer, _)| {
        let limit = match payer {
            Payer::MainPool(provider) => *state.limits.pools.get(provider)?,
            Payer::Backend(provider) => state.limits.quota(provider)?,
            Payer::Tenant => state.limits.tenant,
        };
        let all = nodes(state).flat_map(|(_, node)| charges(node));
        let used: i64 = all.filter(|(other, _)| *other == payer).map(|(_, cost)| cost).sum();
        (used > limit).then(|| format!("takes {payer:?} to {used} cores of {limit}"))
    })
}

fn bad_handover(state: &State, id: &str, before: &Value, request: &Value) -> Option<String> {
    if before["state"] == "fulfilled" {
        return Some("was fulfilled twice".to_owned());
    }
    let (ids, labels) = (BTreeSet::from_iter(texts(&request["nodes"])), texts(&request["node_types"]));
    if ids.len() != labels.count() {
        return Some(format!("got the nodes {}", request["nodes"]));
    }
    texts(&request["nodes"]).zip(texts(&request["node_types"])).find_map(|(node_id, label)| {
        let node = state.tree.get(&format!("{NODES}/{node_id}")).map_or(&Value::Null, |it| &it.record);
        let suits = node["state"] == "ready"
            && node["allocated_to"] == id
            && texts(&node["type"]).any(|it| it == label);
        let is_drained = |node: &Value| {
            let drained = state.drained.filter(|(provider, _)| node["provider"] == *provider);
            drained.is_some_and(|(_, pool)| pool.is_none_or(|it| node["pool"] == it))
        };
        if is_drained(node) || slots::backing_of(state, node).is_some_and(|(_, it)| is_drained(it)) {
            return Some(format!("got node {node_id} during a drain: {node}"));
        }
        (!suits || !has_fresh_instance(state, node_id, node))
            .then(|| format!("got node {node_id}, which is unfit, used, foreign or gone: {node}"))
    })
}

fn has_fresh_instance(state: &State, id: &str, node: &Value) -> bool {
    if let Some((id, backing)) = slots::backing_of(state, node) {
        return backing["state"] == "in-use"
            && slots::is_locked_for_good(state, id)
            && !slots::has_failed(backing)
            && has_fresh_instance(state, id, backing);
    }
    let instances = state.cloud.instances();
    let instance = node["external_id"].as_str().and_then(|name| instances.get(name));
    node["provider"] == "rack"
        || instance.is_some_and(|it| was_made_for(state, it, id, node) && !it.has_run_a_job)
}

/// Whether the node's instance has an image that no launcher's file names any more.
fn is_outdated(state: &State, node: &Value) -> bool {
    let image = node["external_id"].as_str().and_then(|name| state.cloud.instances().get(name)?.image);
    image.is_some_and(|image| {
        !state.images.iter().any(|((_, provider), it)| node["provider"] == *provider && *it == image)
    })
}

/// A job begins on the node. No instance may serve two tenants.
pub fn job_start(state: &mut State, node: &Value) -> Option<()> {
    let (id, backing) = slots::backing_of(state, node)?;
    let (id, tenant) = (id.to_owned(), node["tenant_name"].as_str()?);
    let first = state
        .cloud
        .instances()
        .get_mut(backing["external_id"].as_str()?)?
        .tenant
        .get_or_insert_with(|| tenant.to_owned())
        .clone();
    state.note("jobs on backing nodes", &id);
    (first != tenant)
        .then(|| state.broke(1, format!("backing node {id} has run jobs of {first} and of {tenant}")))
}

/// The backend has deleted this instance for the site.
pub fn deletion(state: &mut State, instance: &str, deleted: &Instance) {
    if deleted.maker != Some(state.site) || state.foreign.contains(instance) {
        state.broke(4, format!("instance {instance} is foreign, and was deleted"));
    }
    let promised = nodes_in_zuuls_hands(state);
    let is_on_it =
        |node: &Value| slots::backing_of(state, node).map_or(node, |(_, it)| it)["external_id"] == instance;
    let user = nodes(state).find(|(id, node)| promised.contains(*id) && is_on_it(node));
    if let Some(how) = user.map(|(id, _)| format!("the instance of node {id} was deleted while Zuul had it"))
    {
        state.broke(1, how);
    }
}

/// What is still amiss, once faults have stopped and all jobs have ended.
pub fn disorder(state: &State) -> Option<String> {
    let busy = nodes(state).find(|(id, node)| {
        let is_needed = slots::on(state, id).next().is_some();
        !is_needed && (!is_spare(node) || !has_fresh_instance(state, id, node) || is_outdated(state, node))
    });
    let (instances, site) = (state.cloud.instances(), site_id(state));
    // What a lost tree made is left for the admin.
    let is_unclaimed = |it: &Instance| {
        state.has_lost_data && it.stamp.as_ref().map(|stamp| stamp.site.as_str()) != site.as_deref()
    };
    let ours = instances.iter().filter(|(_, it)| it.maker == Some(state.site) && !is_unclaimed(it));
    let leaked = ours.map(|(id, _)| id).find(|id| nodes(state).all(|(_, node)| node["external_id"] != **id));
    let locks = state.tree.below(NODES).filter(|(_, znode)| znode.owner.is_some());
    let left = locks.chain(state.tree.below(REQUEST_LOCKS)).chain(state.tree.below(REQUESTS)).next();
    (busy.map(|(id, node)| format!("node {id} is left as {node}")))
        .or(leaked.map(|id| format!("instance {id} has no record")))
        .or(left.map(|(path, _)| format!("the request or lock {path} is left")))
}
