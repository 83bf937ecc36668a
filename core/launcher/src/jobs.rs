//! Following nodes that jobs have. The launcher decides nothing about them, but the log and the history tell of them.

use std::collections::BTreeSet;

use slipway_driver::{Alert, Inventory, Mishap, MishapKind, NodeId, ProviderName, Stamp};
use slipway_model::config::Config;
use slipway_model::records::{Node, NodeState};
use slipway_model::{Mirror, Revision};

use crate::backends::Running;
use crate::calls::bounded;
use crate::event::Event;
use crate::tasks::{TaskKey, Tasks};

/// Logs each node of our providers that a job has begun to use.
pub fn log_starts(revisions: &[Revision], config: &Config) {
    for revision in revisions {
        let Revision::Node { id, was: Some(was), node: Some(node) } = revision else { continue };
        if node.state != NodeState::InUse
            || *was == node.state
            || !config.providers.contains_key(&node.provider)
        {
            continue;
        }
        let (name, event) = node.job().map(|job| (job.name, job.event)).unwrap_or_default();
        let whose = crate::log::whose(name.as_deref(), node.project().as_deref(), node.tenant.as_deref());
        let (event, request) = (event.as_deref(), node.allocated_to.as_deref());
        tracing::info!(event, request, node = id.as_str(), "Node {id} is in use{whose}");
    }
}

/// The nodes in use that a mishap of the resource with this stamp befalls: its own, and the slots on that.
pub fn hit_by_mishap(
    id: &NodeId,
    provider: &ProviderName,
    stamp: Option<&Stamp>,
    mirror: &Mirror,
) -> Vec<NodeId> {
    let is_it = |node: &Node| node.provider == *provider && node.claim(None).covers(stamp);
    // A record that has changed is no longer in use, and another launcher may be deleting its resource.
    let is_in_use = |id: &NodeId| {
        mirror.node(id).is_some_and(|node| node.state == NodeState::InUse) && !mirror.is_stale(&id.into())
    };
    if !is_in_use(id) || !mirror.node(id).is_some_and(is_it) {
        return Vec::new();
    }
    let slots = mirror.index().backed_slots.get(id).into_iter().flatten().filter(|slot| is_in_use(slot));
    slots.chain([id]).cloned().collect()
}

/// Asks about each node in use that the listing lacks. Absence from a listing proves nothing.
pub fn look_for_missing(
    provider: &ProviderName,
    listing: &Inventory,
    mirror: &Mirror,
    running: &Running,
    tasks: &mut Tasks,
) {
    if !listing.failures.is_empty() || running.backend.launching().is_none() {
        return;
    }
    let listed = BTreeSet::from_iter(listing.objects.iter().map(|it| &it.node));
    for (id, entry) in mirror.nodes() {
        let is_missing = |node: &&Node| {
            node.state == NodeState::InUse && node.provider == *provider && !listed.contains(id)
        };
        let Some(node) = entry.record().filter(is_missing) else { continue };
        let (provider, backend, resource) =
            (provider.clone(), running.backend.clone(), node.external_ref(id));
        tasks.start(TaskKey::Search(id.clone()), |_| async move {
            bounded(backend.checking()?.is_deleted(&resource)).await.ok().filter(|is_deleted| *is_deleted)?;
            let mishap =
                Mishap { kind: MishapKind::Deleted, detail: "its resource no longer exists".to_owned() };
            let (node, stamp) = (resource.node, Some(resource.claim.stamp));
            Some(Event::Alerted { provider, alert: Alert::Mishap { node, stamp, mishap } })
        });
    }
}
