//! One backing node, and whose jobs it may get.

use slipway_model::records::{Lease, Node, NodeState};
use slipway_model::time::Time;
use slipway_types::{Backing, NodeId, ProviderName, TenantName};

use crate::reasons::RetireReason;
use crate::snapshot::Snapshot;

#[derive(Clone, Copy)]
pub struct BackingNode<'a> {
    pub id: &'a NodeId,
    pub node: &'a Node,
    pub lease: &'a Lease,
    /// When its record last changed.
    pub changed: Time,
    /// The settings of its slots' label. `None` if our file lacks that, or now names another backing label.
    pub config: Option<&'a Backing>,
}

impl<'a> BackingNode<'a> {
    /// `None` if the node is gone, or has lost its lock.
    pub fn get(snapshot: &Snapshot<'a>, id: &NodeId) -> Option<Self> {
        let (id, entry) = snapshot.mirror.nodes().get_key_value(id)?;
        let (node, lease) = entry.record().zip(entry.lease())?;
        let config = snapshot.config.backing(&lease.provider, &lease.label);
        let config = config.filter(|it| node.labels.contains(&it.label));
        Some(Self { id, node, lease, changed: entry.changed, config })
    }

    pub fn all(snapshot: &Snapshot<'a>) -> impl Iterator<Item = Self> {
        snapshot.mirror.index().backing_nodes.values().flatten().filter_map(|id| Self::get(snapshot, id))
    }

    /// Whether this launcher runs the provider of its slots.
    pub fn is_ours(&self, snapshot: &Snapshot) -> bool {
        let mut pools = snapshot.registry.local.iter();
        pools.any(|pool| pool.key.provider == self.lease.provider && pool.config.backing.is_some())
    }

    /// The backing nodes of a provider's slots, the oldest first.
    pub fn of_provider(snapshot: &Snapshot<'a>, provider: &ProviderName) -> Vec<Self> {
        let ids = snapshot.mirror.index().backing_nodes.get(provider).into_iter().flatten();
        let mut all = Vec::from_iter(ids.filter_map(|id| Self::get(snapshot, id)));
        all.sort_by_key(|it| it.lease.launched);
        all
    }

    /// Its slots, in whatever state.
    pub fn slots(
        &self,
        snapshot: &Snapshot<'a>,
    ) -> impl Iterator<Item = (&'a NodeId, &'a Node)> + Clone + use<'a> {
        let mirror = snapshot.mirror;
        mirror
            .index()
            .backed_slots
            .get(self.id)
            .into_iter()
            .flatten()
            .filter_map(|id| Some((id, mirror.node(id)?)))
    }

    /// When it reaches `max-age`.
    pub fn expires(&self) -> Option<Time> {
        Some(self.lease.launched + self.config?.max_age?)
    }

    /// Why it gets no new slot. The reasons that bar its present slots come first.
    pub fn flaw(&self, snapshot: &Snapshot) -> Option<RetireReason> {
        let Self { id, node, lease, config, .. } = self;
        // Nodepool ignores a drain, and would boot the next node for each that is given back.
        let is_drained = || {
            let mut launchers = snapshot.registry.present.get(&node.pool_key()).into_iter().flatten();
            snapshot.mirror.drains().any(|it| it.is_active(snapshot.now) && it.target.has_node(node))
                && launchers.all(|it| it.component.is_slipway())
        };
        let is_stranded =
            || !snapshot.is_run(&node.provider) && config.is_some_and(|it| snapshot.mirror.offers(&it.label));
        Some(match snapshot.defect(id) {
            Some(why) => RetireReason::Dead(why.to_owned()),
            None if node.state != NodeState::InUse || (lease.failed && !lease.retired) => {
                RetireReason::Failed
            }
            None if is_drained() => RetireReason::Drained,
            None if lease.failed => RetireReason::Retired,
            None if is_stranded() => RetireReason::Stranded,
            None if config.is_none() => RetireReason::NoSuchLabel,
            None if self.expires().is_some_and(|end| snapshot.has_passed(end)) => RetireReason::MaxAge,
            None => return None,
        })
    }

    /// The tenants to which it is tied. Nodepool's lease names none, so the slots tell too.
    pub fn tenants(&self, snapshot: &Snapshot<'a>) -> Vec<&'a TenantName> {
        if self.config.is_some_and(|it| it.is_shared) {
            return Vec::new();
        }
        let of_slots = self.slots(snapshot).filter_map(|(_, slot)| slot.charged_tenant());
        let mut tenants = Vec::from_iter(self.lease.tenant.iter().chain(of_slots));
        tenants.dedup();
        tenants
    }
}

/// Whether a backing node that is tied to these `tenants` may run a job of `tenant`. Its jobs share a login, and can
/// read what the others have, or have left.
pub fn admits(tenants: &[&TenantName], tenant: Option<&TenantName>) -> bool {
    tenant.is_none_or(|tenant| tenants.iter().all(|other| *other == tenant))
}

/// Whether the node may run the tenant's job. Only a slot may not: if its backing node has gone, gets no more jobs, or
/// is another tenant's.
pub fn may_serve(snapshot: &Snapshot, node: &Node, tenant: Option<&TenantName>) -> bool {
    node.backed_slot.as_ref().is_none_or(|slot| {
        BackingNode::get(snapshot, &slot.backing_node)
            .is_some_and(|it| it.flaw(snapshot).is_none() && admits(&it.tenants(snapshot), tenant))
    })
}
