//! Booking a floating IP before its server boots. Neutron refuses one only afterwards, when the server is paid for.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use slipway_cloud::addresses::is_private;
use slipway_cloud::listing::Source;
use slipway_driver::{Error, ErrorKind, ErrorScope, LaunchSpec, NodeId, Result, lock};

use super::Attachments;
use crate::session::{Call, Service, Session};

/// Keeps one floating IP of the quota for a node, until it is dropped.
pub struct Booking<'a> {
    booked: &'a Mutex<BTreeSet<NodeId>>,
    node: NodeId,
}

impl Drop for Booking<'_> {
    fn drop(&mut self) {
        lock(self.booked).remove(&self.node);
    }
}

/// The project's limit on floating IPs. `None` if there is none, or Neutron does not tell it.
pub struct FloatingIpLimit(pub Arc<Session>);

impl Source for FloatingIpLimit {
    type Contents = Option<u64>;

    async fn list(&self, _: Option<&Option<u64>>) -> Result<Option<u64>> {
        match self.0.send(Call::get(Service::Network, &["quotas", &self.0.project().await?])).await {
            Ok(reply) => Ok(reply["quota"]["floatingip"].as_u64()),
            Err(fault) if matches!(fault.code(), Some(400..500)) => Ok(None),
            Err(fault) => Err(fault.during("reading Neutron's quota")),
        }
    }
}

impl Attachments {
    /// Fails if the quota has no floating IP left for a server on these `networks`.
    pub async fn book_floating_ip(
        &self,
        launch: &LaunchSpec,
        networks: &[&str],
    ) -> Result<Option<Booking<'_>>> {
        let node = &launch.node;
        if networks.is_empty() || !self.are_offered().await? {
            return Ok(None);
        }
        let (limit, existing) = tokio::try_join!(self.floating_ip_limit.next(), self.floating_ips.next())?;
        let Some(limit) = *limit else { return Ok(None) };
        let served =
            BTreeSet::from_iter(existing.iter().filter_map(|it| Some(it.mark(&self.provider.name)?.node)));
        let used = {
            let mut booked = lock(&self.booked);
            let used = (existing.len() + booked.difference(&served).count()) as u64;
            if used < limit {
                booked.insert(node.clone());
                return Ok(Some(Booking { booked: &self.booked, node: node.clone() }));
            }
            used
        };
        if !self.are_private(networks).await? {
            return Ok(None);
        }
        // No deletion will ever make room in a quota that is smaller than the request.
        let kind = if limit < launch.request.labels.len().max(1) as u64 {
            ErrorKind::Outage
        } else {
            ErrorKind::NoRoom
        };
        let why =
            format!("the server needs a floating IP, and Neutron's quota of them is at {used} of {limit}");
        Err(Error::new(kind, why).with_scope(ErrorScope::Label))
    }

    /// Whether the networks give only private IPv4 addresses. A project's own network can have public ones.
    async fn are_private(&self, networks: &[&str]) -> Result<bool> {
        let subnets = self.everything("subnets").await?;
        let theirs =
            subnets.iter().filter(|it| it["network_id"].as_str().is_some_and(|id| networks.contains(&id)));
        let addresses =
            Vec::from_iter(theirs.filter_map(|it| it["cidr"].as_str()?.split('/').next()?.parse().ok()));
        Ok(!addresses.is_empty() && addresses.into_iter().all(is_private))
    }
}
