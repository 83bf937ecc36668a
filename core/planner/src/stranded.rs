//! The nodes of providers that no launcher has. Nobody deletes them, so they must not use up their tenants' limits.

use slipway_model::Scope;
use slipway_model::records::{Node, NodeState};
use slipway_types::ProviderName;

use crate::input::PlanningInput;

impl<'a> PlanningInput<'a> {
    /// Whether a launcher has the provider, or may only be restarting.
    pub fn is_run(&self, provider: &ProviderName) -> bool {
        self.config.providers.contains_key(provider)
            || self.recent_heartbeats().any(|it| it.pool.provider == *provider)
            || self.registrations().any(|(.., it)| it.provider_name == *provider)
    }

    /// The nodes that a tenant's `scope` does not count: their jobs have ended, and no launcher has their provider.
    pub(crate) fn stranded_in(&self, scope: &Scope) -> Vec<&'a Node> {
        let Scope::Tenant(tenant) = scope else { return Vec::new() };
        let mirror = self.mirror;
        let ids = mirror.index().unlocked.iter().filter(|(provider, _)| !self.is_run(provider));
        let awaits_its_job = |node: &Node| {
            node.state == NodeState::Ready && node.allocated_to.as_ref().is_some_and(|it| !mirror.is_gone(it))
        };
        let nodes = ids.flat_map(|(_, ids)| ids).filter_map(|id| mirror.node(id));
        nodes.filter(|node| node.charged_tenant() == Some(tenant) && !awaits_its_job(node)).collect()
    }
}
