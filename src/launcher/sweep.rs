//! Lists each provider's resources once a minute, has them audited, and deletes the leaks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use slipway_driver::{Backend, Error, ErrorKind, Listed, Name, NodeId, ResourceKind};
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info_span};

use super::Event;
use super::audit::{self, Audit, belongs_to};
use super::providers::Providers;
use super::tasks::{bounded, delete, spawn};
use crate::observe::Meter;
use crate::plan::{Check, Health, Own};
use crate::store::{Baseline, Mirror, Store};
use crate::time::{Backoff, Time};

const EVERY: Duration = Duration::from_secs(60);
const AFTER_FAILURE: Backoff = Backoff { first: Duration::from_secs(1), longest: EVERY };
/// Ready nodes wait for their provider's first audit. After so many failed listings of a backend that is otherwise
/// up, they are replaced instead.
const MAX_FAILED_LISTINGS: u32 = 3;

pub struct Sweep {
    events: UnboundedSender<Event>,
    /// By provider, until its audit has ended.
    listings: BTreeMap<Name, Vec<Listed>>,
    audits: BTreeMap<Name, (u64, Baseline, AbortOnDropHandle<()>)>,
    serials: u64,
    /// By provider, the connect after which it was last audited.
    audited: BTreeMap<Name, Baseline>,
    /// By provider that awaits its first audit.
    failed_listings: BTreeMap<Name, u32>,
    /// By provider and external id.
    deletions: BTreeMap<(Name, String), AbortOnDropHandle<()>>,
}

/// `now` asks for a listing out of turn.
pub(super) async fn list_now_and_then(
    provider: Name,
    backend: Arc<dyn Backend>,
    now: Arc<Notify>,
    events: UnboundedSender<Event>,
) {
    let (mut reported, mut failures) = (None, 0_u32);
    loop {
        let result = bounded(backend.list()).await;
        let mut trouble = result.as_ref().err().cloned();
        failures = if trouble.is_some() { failures.saturating_add(1) } else { 0 };
        let _ = events.send(Event::Listed { provider: provider.clone(), result });
        match bounded(backend.tidy()).await {
            Ok(counts) => {
                for (kind, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
                    let _ = events.send(Event::Tidied { provider: provider.clone(), kind, count });
                }
            }
            Err(error) => trouble = trouble.or(Some(error)),
        }
        // The survey reports an outage.
        trouble.take_if(|error| error.kind == ErrorKind::Unreachable);
        if let Some(error) = trouble.as_ref().filter(|_| trouble != reported) {
            tracing::warn!("Cannot look for leaks in provider {provider}: {error}");
        }
        reported = trouble;
        let _ =
            timeout(if failures == 0 { EVERY } else { AFTER_FAILURE.after(failures) }, now.notified()).await;
    }
}

impl Sweep {
    pub(super) fn new(events: UnboundedSender<Event>) -> Self {
        Self {
            events,
            listings: BTreeMap::new(),
            audits: BTreeMap::new(),
            serials: 0,
            audited: BTreeMap::new(),
            failed_listings: BTreeMap::new(),
            deletions: BTreeMap::new(),
        }
    }

    pub fn on_listing(&mut self, provider: Name, listing: Vec<Listed>) {
        self.deletions.retain(|_, task| !task.is_finished());
        self.failed_listings.remove(&provider);
        self.audits.remove(&provider);
        self.listings.insert(provider, listing);
    }

    pub fn on_failed_listing(&mut self, provider: &Name, own: &Own) {
        if own.unaudited.contains(provider) && matches!(own.providers.get(provider), Some(Health::Up(_))) {
            *self.failed_listings.entry(provider.clone()).or_default() += 1;
        }
    }

    /// Also lets go of the session, which cannot be closed while an audit has it.
    pub fn forget_session(&mut self) {
        self.audits.clear();
        self.listings.clear();
    }

    pub fn start_audits(&mut self, store: &Store, own: &mut Own, now: Time) {
        let mirror = store.mirror();
        for (provider, _) in self.failed_listings.extract_if(.., |_, count| *count >= MAX_FAILED_LISTINGS) {
            let spares = mirror.index().spares.iter().filter(|((pool, _), _)| pool.provider == provider);
            for (_, node) in spares.flat_map(|(_, spares)| spares) {
                condemn(
                    node,
                    "its provider's resources cannot be listed, so it may have been used",
                    own,
                    now,
                );
            }
            own.unaudited.remove(&provider);
        }
        for (provider, listing) in &self.listings {
            if self.audits.contains_key(provider) {
                continue;
            }
            condemn_twins(provider, listing, mirror, own, now);
            let suspects = audit::suspects(provider, listing.clone(), mirror);
            let baseline = Some(mirror.baseline).filter(|it| self.audited.get(provider) != Some(it));
            self.serials += 1;
            let (name, serial, session, events) =
                (provider.clone(), self.serials, store.shared_session(), self.events.clone());
            let task = spawn(async move {
                let audit = match suspects.is_empty() {
                    true => Some(Audit::default()),
                    false => audit::run(&*session, &name, suspects, baseline).await.ok(),
                };
                if audit.is_none() {
                    tokio::time::sleep(AFTER_FAILURE.first).await;
                }
                let _ = events.send(Event::Audited { provider: name, serial, audit });
            });
            self.audits.insert(provider.clone(), (serial, mirror.baseline, task));
        }
    }

    /// `audit` is `None` if ZooKeeper gave no answer. The next pass then asks again.
    pub fn on_audit(
        &mut self,
        (provider, serial): (Name, u64),
        audit: Option<Audit>,
        own: &mut Own,
        providers: &Providers,
        meter: &Meter,
    ) {
        let Some(&(_, baseline, _)) = self.audits.get(&provider).filter(|(current, ..)| *current == serial)
        else {
            return;
        };
        self.audits.remove(&provider);
        let Some(Audit { site, leaks, unclaimed, proof_of_restore }) = audit else { return };
        self.listings.remove(&provider);
        self.audited.insert(provider.clone(), baseline);
        own.unaudited.remove(&provider);
        if let Some(name) = proof_of_restore {
            tracing::warn!(
                "ZooKeeper has gone back in time: it knows nothing yet of {name}, which this site made"
            );
            own.restored_site = site;
        }
        if !unclaimed.is_empty() && own.unclaimed.get(&provider).is_none_or(Vec::is_empty) {
            tracing::warn!(
                "Provider {provider} has unclaimed resources ({}), which are left alone: another site may have made \
                 them. `slipway leaks` lists them",
                unclaimed.len()
            );
        }
        own.unclaimed.insert(provider.clone(), unclaimed);
        for leak in leaks {
            self.delete(&provider, leak, providers, meter);
        }
    }

    fn delete(&mut self, provider: &Name, leak: Listed, providers: &Providers, meter: &Meter) -> Option<()> {
        let (backend, provider, meter) =
            (providers.backend(provider)?.clone(), provider.clone(), meter.clone());
        let kind = providers.config(&provider)?.plural_of(&leak.kind);
        let span = info_span!("sweep", node = leak.node.as_str());
        let key = (provider.clone(), leak.external_id.clone());
        let deletion = async move {
            let name = &leak.external_id;
            tracing::info!("Deleting {name} of provider {provider}: this site made it, and it has no record");
            match delete(&*backend, &leak.resource()).await {
                Ok(()) => {
                    tracing::info!("Deleted {name}, a leak of provider {provider}");
                    meter.swept(&provider, &kind, 1);
                }
                Err(error) => tracing::warn!("Cannot delete {name}, a leak of provider {provider}: {error}"),
            }
        };
        self.deletions.entry(key).or_insert_with(|| spawn(deletion.instrument(span)));
        Some(())
    }
}

/// A create that arrives late can give a node a second resource. Both go when the node does, which for a spare
/// one might be never.
fn condemn_twins(provider: &Name, listing: &[Listed], mirror: &Mirror, own: &mut Own, now: Time) {
    let mut seen = BTreeSet::new();
    for resource in listing.iter().filter(|it| it.kind == ResourceKind::Node) {
        let node = mirror.node(&resource.node);
        if node.is_some_and(|node| node.is_spare() && belongs_to(resource, provider, node))
            && !seen.insert(&resource.node)
        {
            condemn(&resource.node, "a second resource carries its id", own, now);
        }
    }
}

/// Has the planner delete a spare node, as if it had failed a check.
fn condemn(node: &NodeId, why: &str, own: &mut Own, now: Time) {
    let outcome = Some((now, Err(Error::new(ErrorKind::Gone, why))));
    own.checks.insert(node.clone(), Check { began: now, outcome });
}

#[cfg(test)]
mod tests {
    use slipway_driver::Stamp;

    use super::*;
    use crate::plan::tests::scene::Scene;

    #[test]
    fn only_a_spare_node_goes_for_having_a_second_resource() {
        let mut scene = Scene::pool("");
        scene.spare("1", "a").spare("2", "a").in_use("3", "a", "t");
        let resource = |node: &str| Listed { node: node.into(), ..Listed::default() };
        let mut listing = ["1", "2", "3", "2", "3"].map(resource).to_vec();
        listing.push(Listed { kind: ResourceKind::Attachment("volumes".into()), ..resource("1") });
        listing.push(Listed {
            stamp: Some(Stamp { site: "other".into(), record: "1".into() }),
            ..resource("1")
        });
        condemn_twins(&"p".into(), &listing, &scene.mirror, &mut scene.own, scene.now);
        assert_eq!(scene.steps(), ["delete 2 [it cannot be used: a second resource carries its id]"]);
    }
}
