//! Comparing a provider's resources with the tree, to find leaks, strangers and a restore from a snapshot.
//!
//! A record is made before its resource and removed after it, so a resource with this site's id and no record is a
//! leak at first sight.

use std::collections::{BTreeMap, BTreeSet};

use slipway_model::records::Node;
use slipway_model::time::Time;
use slipway_model::{Baseline, Mirror, ReadResult};
use slipway_types::{Error, ErrorKind, ExternalKind, ExternalObject, NodeId, ProviderName, SiteId};

use crate::state::{Check, LauncherState};

/// The resources of one provider that have no record.
#[derive(Debug, Default, PartialEq)]
pub struct Audit {
    /// The tree's id when the records were read.
    pub site: Option<SiteId>,
    /// The resources that this site made. The sweep deletes them.
    pub leaks: Vec<ExternalObject>,
    /// The resources of another site, of Nodepool, of a release without stamps, or from before a loss of data.
    pub unclaimed: Vec<ExternalObject>,
    /// The resources whose deletion is stuck. Only `slipway leaks` looks for them.
    pub stuck: Vec<ExternalObject>,
    /// The name of a resource that this site made later than the tree can account for.
    pub proof_of_restore: Option<String>,
}

/// The resources for which the mirror shows no record. It may lag, so their records have to be read again.
pub fn suspects(provider: &ProviderName, listing: &[ExternalObject], mirror: &Mirror) -> Vec<ExternalObject> {
    let is_recorded =
        |it: &ExternalObject| mirror.node(&it.node).is_some_and(|node| belongs_to(it, provider, node));
    listing.iter().filter(|it| !is_recorded(it)).cloned().collect()
}

fn belongs_to(resource: &ExternalObject, provider: &ProviderName, node: &Node) -> bool {
    node.provider == *provider && node.claim(None).covers(resource.stamp.as_ref())
}

impl Audit {
    /// Drops the leaks and unclaimed resources that a later listing lacks.
    pub fn keep_only(&mut self, listing: &[ExternalObject]) {
        let remaining = BTreeSet::from_iter(listing.iter().map(|it| it.external_id.to_string()));
        for found in [&mut self.leaks, &mut self.unclaimed] {
            found.retain(|it| remaining.contains(&it.external_id.to_string()));
        }
    }

    /// Sorts the suspects, each with what a read of its node's record found. `site` and `next_node` are the tree's.
    ///
    /// `baselines` are for a launcher's first audit after a connect. They compare times from different hosts, which in later
    /// audits could mistake a peer's node that has just been deleted for a forgotten one.
    pub fn of(
        provider: &ProviderName,
        suspects: impl Iterator<Item = (ExternalObject, ReadResult)>,
        site: Option<SiteId>,
        next_node: u64,
        baselines: &[Baseline],
    ) -> Audit {
        let mut audit = Audit { site, ..Audit::default() };
        for (resource, record) in suspects {
            let was_issued = match record.parse::<Node>() {
                Some(node) if belongs_to(&resource, provider, &node) => continue,
                // The tree has given its id to another node.
                Some(_) => false,
                None if record == ReadResult::Missing => {
                    let later = baselines
                        .iter()
                        .filter(|it| made_at(&resource).is_some_and(|made| made < it.at.micros()));
                    let next_node = later.map(|it| it.next_node).fold(next_node, u64::min);
                    resource.node.sequence().is_some_and(|number| number < next_node)
                }
                // A record that cannot be read may be this resource's.
                None => continue,
            };
            if resource.stamp.as_ref().is_none_or(|stamp| Some(&stamp.site) != audit.site.as_ref()) {
                audit.unclaimed.push(resource);
                continue;
            }
            if !was_issued && resource.job_can_edit_mark {
                audit.unclaimed.push(resource);
                continue;
            }
            if !was_issued {
                audit.proof_of_restore = Some(resource.external_id.to_string());
            }
            audit.leaks.push(resource);
        }
        if audit.proof_of_restore.is_some() {
            audit.unclaimed.append(&mut audit.leaks);
        }
        audit
    }
}

/// When the resource's record was made, in microseconds.
fn made_at(resource: &ExternalObject) -> Option<i64> {
    resource.stamp.as_ref()?.record.parse().ok()
}

impl LauncherState {
    /// Enters a provider's audit, and returns the leaks to delete.
    pub fn on_audit(&mut self, provider: &ProviderName, audit: Audit) -> Vec<ExternalObject> {
        let Audit { site, leaks, unclaimed, proof_of_restore, .. } = audit;
        if let Some(name) = proof_of_restore {
            tracing::warn!(
                "ZooKeeper has gone back in time: it knows nothing yet of {name}, which this site made"
            );
            self.restored_site = site;
        }
        if !unclaimed.is_empty() && self.unclaimed.get(provider).is_none_or(Vec::is_empty) {
            tracing::warn!(
                "Provider {provider} has unclaimed resources ({}), which are left alone: another site may have made \
                 them. `slipway leaks` lists them",
                unclaimed.len()
            );
        }
        self.unaudited.remove(provider);
        self.unclaimed.insert(provider.clone(), unclaimed);
        leaks
    }

    /// Enters the stuck resources of a provider's listing, and warns of each once.
    pub fn on_stuck(&mut self, provider: &ProviderName, stuck: Vec<ExternalObject>) {
        let known = self.stuck.entry(provider.clone()).or_default();
        for new in stuck.iter().filter(|it| known.iter().all(|known| known.external_id != it.external_id)) {
            tracing::warn!(
                "Provider {provider} has a stuck deletion: {}",
                new.stuck.as_deref().unwrap_or_default()
            );
        }
        *known = stuck;
    }

    /// Stops waiting for a provider's first audit, and has its spare nodes replaced instead.
    pub fn abandon_audit(&mut self, provider: &ProviderName, mirror: &Mirror, now: Time) {
        for (_, node) in mirror.index().spares_of(provider).flat_map(|(_, spares)| spares) {
            self.condemn(node, "its provider's resources cannot be listed, so it may have been used", now);
        }
        self.unaudited.remove(provider);
    }

    /// Rules out each spare or backing node that a late create has given a second resource. Both resources go when the
    /// node does, which for such a node might be never.
    pub fn condemn_twins(
        &mut self,
        provider: &ProviderName,
        listing: &[ExternalObject],
        mirror: &Mirror,
        now: Time,
    ) {
        let mut seen = BTreeSet::new();
        for resource in listing.iter().filter(|it| it.kind == ExternalKind::Node) {
            let may_stay = |node: &Node| node.is_spare() || mirror.lease(&resource.node).is_some();
            if mirror
                .node(&resource.node)
                .is_some_and(|node| may_stay(node) && belongs_to(resource, provider, node))
                && !seen.insert(&resource.node)
            {
                self.condemn(&resource.node, "a second resource carries its id", now);
            }
        }
    }

    /// Has the planner delete a spare node, or retire a backing node, as if it had failed a check.
    fn condemn(&mut self, node: &NodeId, why: &str, now: Time) {
        let outcome = Some((now, Err(Error::new(ErrorKind::Gone, why))));
        self.checks.insert(node.clone(), Check { began: now, outcome });
    }
}

/// The node records when the connection was lost. Within one tree, neither a version nor the next id ever falls, so
/// these show a restore even if no resource does.
pub struct LastSeen {
    site: SiteId,
    at: Time,
    versions: BTreeMap<NodeId, i32>,
}

impl LastSeen {
    /// What the mirror shows. `None` if the tree has no id yet.
    pub fn of(mirror: &Mirror, at: Time) -> Option<Self> {
        let records = mirror.nodes().iter().filter(|(_, entry)| entry.record().is_some());
        let versions = records.map(|(id, entry)| (id.clone(), entry.version)).collect();
        Some(Self { site: mirror.site()?.id.clone(), at, versions })
    }

    /// The tree's id, if the mirror shows an older state and no other launcher has dealt with that. The id is empty
    /// if the snapshot has none.
    pub fn restored_site(self, mirror: &Mirror) -> Option<SiteId> {
        if mirror.site().is_some_and(|site| site.id != self.site && site.restored >= Some(self.at)) {
            return None;
        }
        let went_back = |(id, seen): &(&NodeId, &i32)| match mirror.nodes().get(*id) {
            Some(entry) if entry.record().is_some() => entry.version < **seen,
            _ => id.sequence().is_some_and(|number| number >= mirror.baseline.next_node),
        };
        let (node, _) = self.versions.iter().find(went_back)?;
        tracing::warn!("ZooKeeper has gone back in time: it knows less of node {node} than it did");
        Some(mirror.site().map(|site| site.id.clone()).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use slipway_types::Stamp;

    use super::*;
    use crate::tests::scene::Scene;

    /// Where a resource of node 5 ends up, when the tree has the id `us` and has issued `issued` node ids.
    fn verdict(
        stamp: Option<(&str, &str)>,
        record: Option<Value>,
        issued: u64,
        baseline: Option<Baseline>,
    ) -> &'static str {
        let stamp = stamp.map(|(site, record)| Stamp { site: site.into(), record: record.into() });
        let resource = ExternalObject { node: "0000000005".into(), stamp, ..ExternalObject::default() };
        let data =
            |record: Value| ReadResult::Data { bytes: record.to_string().into(), version: 0, ours: false };
        let suspect = (resource, record.map_or(ReadResult::Missing, data));
        let audit =
            Audit::of(&"p".into(), [suspect].into_iter(), Some("us".into()), issued, baseline.as_slice());
        match (audit.leaks.len(), audit.unclaimed.len(), audit.proof_of_restore.is_some()) {
            (0, 0, false) => "recorded",
            (1, 0, false) => "leak",
            (0, 1, false) => "unclaimed",
            (0, 1, true) => "restored",
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn only_this_sites_resources_without_a_record_are_leaks() {
        let record = |provider: &str, site: Option<&str>| {
            Some(json!({
                "state": "ready", "state_time": 1, "created_time": 1.5, "provider": provider, "slipway_site": site,
            }))
        };
        let (ours, theirs) = (Some(("us", "1500000")), Some(("them", "1500000")));
        for (stamp, record, issued, expected) in [
            (ours, None, 6, "leak"),
            (ours, None, 5, "restored"),
            (theirs, None, 6, "unclaimed"),
            (theirs, None, 0, "unclaimed"),
            (None, None, 6, "unclaimed"),
            (ours, record("p", Some("us")), 6, "recorded"),
            (ours, record("p", None), 6, "recorded"),
            (None, record("p", None), 6, "recorded"),
            (None, record("q", None), 6, "unclaimed"),
            (None, record("p", Some("us")), 6, "unclaimed"),
            (theirs, record("p", Some("us")), 6, "unclaimed"),
            (Some(("us", "7")), record("p", Some("us")), 6, "restored"),
            (ours, Some(json!({"state": "odd"})), 6, "recorded"),
        ] {
            assert_eq!(
                verdict(stamp, record.clone(), issued, None),
                expected,
                "{stamp:?} {record:?} {issued}"
            );
        }
    }

    #[test]
    fn an_id_that_was_issued_again_after_a_restore_makes_no_leak_of_the_forgotten_node() {
        let connect = |next_node| Some(Baseline { next_node, at: Time::from_seconds(2.0) });
        assert_eq!(verdict(Some(("us", "1500000")), None, 9, connect(5)), "restored");
        assert_eq!(verdict(Some(("us", "1500000")), None, 9, connect(6)), "leak");
        assert_eq!(verdict(Some(("us", "2500000")), None, 9, connect(5)), "leak");
    }

    #[test]
    fn a_mark_that_a_job_can_edit_proves_no_restore() {
        let stamp = Some(Stamp { site: "us".into(), record: "1".into() });
        let forged = ExternalObject {
            node: "0000000005".into(),
            stamp,
            job_can_edit_mark: true,
            ..Default::default()
        };
        let audit =
            Audit::of(&"p".into(), [(forged, ReadResult::Missing)].into_iter(), Some("us".into()), 0, &[]);
        assert_eq!((audit.proof_of_restore, audit.unclaimed.len()), (None, 1));
    }

    #[test]
    fn a_spare_node_goes_for_having_a_second_resource_and_one_with_a_job_does_not() {
        let mut scene = Scene::pool("");
        scene.spare("1", "a").spare("2", "a").in_use("3", "a", "t");
        let resource = |node: &str| ExternalObject { node: node.into(), ..ExternalObject::default() };
        let mut listing = ["1", "2", "3", "2", "3"].map(resource).to_vec();
        listing.push(ExternalObject { kind: ExternalKind::Attachment("volumes".into()), ..resource("1") });
        listing.push(ExternalObject {
            stamp: Some(Stamp { site: "other".into(), record: "1".into() }),
            ..resource("1")
        });
        scene.state.condemn_twins(&"p".into(), &listing, &scene.mirror, scene.now);
        assert_eq!(scene.steps(), ["delete 2 [it cannot be used: a second resource carries its id]"]);
    }
}
