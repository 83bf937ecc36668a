//! What a launcher announces in ZooKeeper: the site's id, its pools, the providers that it owns, and heartbeats.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use slipway_model::paths::znode_name;
use slipway_model::records::{Component, Heartbeat, PoolKey, Registration, SiteOrigin};
use slipway_model::{Entry, Key};

use crate::decision::Decision;
use crate::input::HEARTBEAT_TIMEOUT;
use crate::registry::LocalPool;
use crate::snapshot::Snapshot;
use crate::state::ProviderHealth;
use crate::step::Step;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(60);

/// Gives the tree an id if it has none, or a new one after a restore or a copy, and then stores how far node ids
/// have got. Nothing else may happen until then.
pub fn site(snapshot: &Snapshot) -> Option<Step> {
    let site = snapshot.mirror.site();
    let id = site.map(|site| site.id.clone()).unwrap_or_default();
    let origin = match site {
        Some(site) if site.is_copy(snapshot.config.zookeeper.root()) => SiteOrigin::Copied,
        _ if snapshot.state.restored_site == Some(id) => SiteOrigin::Restored,
        None => SiteOrigin::New,
        Some(site) => return site.with_baseline(snapshot.mirror.baseline).map(Step::StoreBaseline),
    };
    Some(Step::NewSite(origin))
}

/// Makes the registry show our pools as they are.
pub fn pools(snapshot: &Snapshot) -> Vec<Step> {
    let mut unwanted = snapshot.registry.registered.clone();
    let mut steps = Vec::new();
    for local in snapshot.registry.local.iter().filter(|_| !snapshot.state.is_stopping) {
        let current = unwanted.remove(local.id);
        if current.is_some_and(|(_, current)| describes(current, local)) {
            continue;
        }
        let pool = Registration {
            component: Component::running("pool", &snapshot.state.hostname),
            id: local.id.clone(),
            name: local.key.pool.clone(),
            provider_name: local.key.provider.clone(),
            supported_labels: local.config.labels.keys().cloned().collect(),
            priority: local.priority(),
            paused: current.is_some_and(|(_, current)| current.paused),
            needs_room: current.and_then(|(_, current)| current.needs_room),
            heartbeat: Default::default(),
        };
        steps.push(Step::Register { znode: current.map(|(znode, _)| znode.clone()), pool });
    }
    steps.extend(unwanted.into_values().map(|(znode, _)| Step::Unregister { znode: znode.clone() }));
    steps
}

/// Compares the two things that a reload can change under a pool's id.
fn describes(registration: &Registration, local: &LocalPool) -> bool {
    registration.priority == local.priority()
        && registration.supported_labels.iter().eq(local.config.labels.keys())
}

/// Tells pools of a worse priority to go ahead while one of ours is `paused` by a waiting request, is down or is
/// drained. Launchers with backing nodes also learn whether it is `short_of_room`.
pub fn pauses(
    snapshot: &Snapshot,
    paused: &BTreeSet<PoolKey>,
    short_of_room: &BTreeSet<PoolKey>,
) -> Vec<Step> {
    let update = |local: &LocalPool| {
        let paused = paused.contains(local.key)
            || matches!(local.health, ProviderHealth::Down { .. })
            || snapshot.if_active(local.drain).is_some();
        let needs_room = paused.then(|| short_of_room.contains(local.key));
        let registered = snapshot.registry.registered.get(local.id);
        let &(znode, current) =
            registered.filter(|(_, it)| (it.paused, it.needs_room) != (paused, needs_room))?;
        let pool = Registration { paused, needs_room, ..current.clone() };
        Some(Step::Register { znode: Some(znode.clone()), pool })
    };
    snapshot.registry.local.iter().filter_map(update).collect()
}

/// Takes each of our providers of slots that has no owner, and gives up those that have left the file.
pub fn providers(snapshot: &Snapshot) -> Vec<Step> {
    let pools = snapshot.registry.local.iter().chain(&snapshot.registry.standby);
    let providers = pools.filter(|it| it.config.has_slots()).map(|it| &it.key.provider);
    let wanted = BTreeMap::from_iter(providers.map(|provider| (znode_name(&[provider]), provider)));
    let owners = snapshot.mirror.owners();
    let unwanted = owners.iter().filter(|(znode, entry)| entry.ours && !wanted.contains_key(*znode));
    let vacant = wanted.iter().filter(|(znode, _)| !owners.contains_key(*znode));
    let releases = unwanted.map(|(znode, _)| Step::Erase(Key::Owner(znode.clone())));
    releases.chain(vacant.map(|(_, provider)| Step::Own { provider: (*provider).clone() })).collect()
}

/// Renews the heartbeat of every registered pool, Nodepool's too, and removes those that have expired. A drained
/// pool keeps its own, so that requests wait for it while its launcher is switched off too.
///
/// A heartbeat ages from when we read it, not from the time in it: after an outage of all launchers, the first one
/// back gives the others their full time.
pub fn heartbeats(snapshot: &Snapshot) -> Decision {
    let (stored, now) = (snapshot.mirror.heartbeats(), snapshot.now);
    let renew = |(pool, registration): (&PoolKey, &&Registration)| {
        let labels = &registration.supported_labels;
        let known = stored.get(&registration.heartbeat).filter(|entry| entry.record().is_some());
        match known.map(|entry| entry.changed + HEARTBEAT_INTERVAL) {
            Some(due) if now < due => Decision::recheck([due]),
            _ => Step::Heartbeat(Heartbeat { pool: pool.clone(), labels: labels.clone(), seen: now }).into(),
        }
    };
    let present =
        snapshot.registry.present.iter().flat_map(|(pool, all)| all.iter().map(move |it| (pool, it)));
    let is_drained =
        |entry: &Entry<Heartbeat>| entry.record().is_some_and(|it| snapshot.pool_drain(&it.pool).is_some());
    let expiries = stored.iter().filter(|(_, entry)| !is_drained(entry)).map(|(znode, entry)| {
        Decision::from(Step::Erase(Key::Heartbeat(znode.clone())))
            .not_before(entry.changed + HEARTBEAT_TIMEOUT, now)
    });
    present.map(renew).chain(expiries).collect()
}
