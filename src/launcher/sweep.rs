//! Finds and deletes resources that carry a provider's name and have no node record.
//!
//! A record is made before its resource and removed after it, so such a resource is a leak at first sight.
//! The mirror may lag, though, so ZooKeeper's leader is asked before anything is deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use slipway_driver::{Backend, Error, ErrorKind, Name, NodeId, Resource};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info_span};

use super::Event;
use super::providers::Providers;
use super::tasks::{bounded, delete, spawn};
use crate::observe::Meter;
use crate::plan::{Check, Own};
use crate::store::{Done, Fault, Mirror, Refusal, Store, Ticket, Txn};
use crate::time::Time;

const EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Sweep {
    /// By provider, not yet compared with the mirror.
    listings: BTreeMap<Name, Vec<Resource>>,
    suspects: BTreeMap<Ticket, (Name, Resource)>,
    deletions: BTreeMap<(NodeId, Option<String>), AbortOnDropHandle<()>>,
}

pub(super) async fn list_now_and_then(
    provider: Name,
    backend: Arc<dyn Backend>,
    events: UnboundedSender<Event>,
) {
    let mut reported = None;
    loop {
        let round = async {
            let listed = backend.list().await.map(|resources| {
                let _ = events.send(Event::Listed { provider: provider.clone(), resources });
            });
            for (kind, count) in backend.tidy().await?.into_iter().filter(|(_, count)| *count > 0) {
                let _ = events.send(Event::Tidied { provider: provider.clone(), kind, count });
            }
            listed
        };
        match bounded(round).await {
            Ok(()) => reported = None,
            // The survey reports an outage.
            Err(error) if error.kind == ErrorKind::Unreachable || reported.as_ref() == Some(&error) => {}
            Err(error) => {
                tracing::warn!("Cannot look for leaks in provider {provider}: {error}");
                reported = Some(error);
            }
        }
        sleep(EVERY).await;
    }
}

impl Sweep {
    pub fn on_listing(&mut self, provider: Name, resources: Vec<Resource>) {
        self.deletions.retain(|_, task| !task.is_finished());
        self.listings.insert(provider, resources);
    }

    pub fn forget_session(&mut self) {
        self.suspects.clear();
    }

    pub fn question_suspects(&mut self, store: &mut Store, own: &mut Own, now: Time) {
        for (provider, resources) in std::mem::take(&mut self.listings) {
            condemn_twins(&provider, &resources, store.mirror(), own, now);
            for resource in resources {
                // The id comes from a label in the backend, and is about to become a path.
                let id = resource.node.as_str();
                let is_id = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_digit());
                if is_id && !store.mirror().nodes().contains_key(&resource.node) {
                    let mut txn = Txn::default();
                    txn.require(&resource.node);
                    self.suspects.insert(store.commit(txn), (provider.clone(), resource));
                }
            }
        }
    }

    pub fn on_answer(
        &mut self,
        ticket: Ticket,
        answer: &Result<Vec<Done>, Fault>,
        providers: &Providers,
        meter: &Meter,
    ) {
        let Some((provider, resource)) = self.suspects.remove(&ticket) else { return };
        let Err(Fault::Refused { refusal: Refusal::Missing, .. }) = answer else { return };
        let Some(backend) = providers.backend(&provider).cloned() else { return };
        let (kind, meter) = (providers.config(&provider).map_or("", |it| it.resource_kind), meter.clone());
        let span = info_span!("sweep", node = resource.node.as_str());
        let key = (resource.node.clone(), resource.external_id.clone());
        let deletion = async move {
            let name = resource.external_id.as_deref().unwrap_or("a resource");
            match delete(&*backend, &resource).await {
                Ok(()) => {
                    tracing::info!("Deleted {name}, a leak of provider {provider}");
                    meter.swept(&provider, kind, 1);
                }
                Err(error) => tracing::warn!("Cannot delete {name}, a leak of provider {provider}: {error}"),
            }
        };
        self.deletions.entry(key).or_insert_with(|| spawn(deletion.instrument(span)));
    }
}

/// A create that arrives late can give a node a second resource. Both go when the node does, which for a spare
/// one might be never.
fn condemn_twins(provider: &Name, resources: &[Resource], mirror: &Mirror, own: &mut Own, now: Time) {
    let mut seen = BTreeSet::new();
    for Resource { node, .. } in resources.iter().filter(|it| !seen.insert(&it.node)) {
        if mirror.node(node).is_some_and(|it| it.is_spare() && it.provider == *provider) {
            let why = Error::new(ErrorKind::Gone, "a second resource carries its id");
            own.checks.insert(node.clone(), Check { began: now, outcome: Some((now, Err(why))) });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::scene::Scene;

    #[test]
    fn only_a_spare_node_goes_for_having_a_second_resource() {
        let mut scene = Scene::pool("");
        scene.spare("1", "a").spare("2", "a").in_use("3", "a", "t");
        let resource = |node: &str| Resource { node: node.into(), pool: "x".into(), external_id: None };
        let listing = ["1", "2", "3", "2", "3"].map(resource);
        condemn_twins(&"p".into(), &listing, &scene.mirror, &mut scene.own, scene.now);
        assert_eq!(scene.steps(), ["delete 2 [it cannot be used: a second resource carries its id]"]);
    }
}
