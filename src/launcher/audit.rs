//! Compares a provider's resources with the tree, to find those that have no record.
//!
//! A record is made before its resource and removed after it, so a resource with this site's id and no record is a
//! leak at first sight. The mirror may lag, though, so the records are read again behind ZooKeeper's leader.

use slipway_driver::{Listed, Name, SiteId};

use crate::store::records::{Node, Record, Site};
use crate::store::{Baseline, Document, Fault, Found, Key, Mirror, Op, Read, Session, paths};

const RECORDS_PER_READ: usize = 200;

/// The resources of one provider that have no record.
#[derive(Debug, Default, PartialEq)]
pub struct Audit {
    pub site: Option<SiteId>,
    /// Made by this site. The sweep deletes them.
    pub leaks: Vec<Listed>,
    /// Made by another site, by Nodepool, by a release without stamps, or before a loss of ZooKeeper's data.
    pub unclaimed: Vec<Listed>,
    /// The name of a resource that this site made later than the tree can account for.
    pub proof_of_restore: Option<String>,
}

pub fn belongs_to(resource: &Listed, provider: &str, node: &Node) -> bool {
    *node.provider == *provider && node.claim(None).covers(resource.stamp.as_ref())
}

/// The resources for which the mirror shows no record.
pub fn suspects(provider: &str, mut listing: Vec<Listed>, mirror: &Mirror) -> Vec<Listed> {
    listing.retain(|it| !mirror.node(&it.node).is_some_and(|node| belongs_to(it, provider, node)));
    listing
}

/// Changes nothing. The `suspects` must have been listed before this call.
///
/// `baseline` is for a launcher's first audit after a connect. It compares times from different hosts, which in later
/// audits could mistake a peer's node that has just been deleted for a forgotten one.
pub async fn run(
    session: &dyn Session,
    provider: &Name,
    suspects: Vec<Listed>,
    baseline: Option<Baseline>,
) -> Result<Audit, Fault> {
    // A write is answered by the leader even if it fails, and later reads show all that came before it.
    if let Err(lost @ Fault::Lost(_)) =
        session.write(&[Op::Check { path: Key::site().path(), version: None }]).await
    {
        return Err(lost);
    }
    // The id comes from a label in the backend, and is about to become a path.
    let (numbered, odd): (Vec<_>, Vec<_>) = suspects.into_iter().partition(|it| it.node.sequence().is_some());
    let mut records = Vec::new();
    for batch in numbered.chunks(RECORDS_PER_READ) {
        records.extend(
            session.read(batch.iter().map(|it| Read::Data(Key::from(&it.node).path())).collect()).await?,
        );
    }
    // These come last, so that a tree which is wiped meanwhile makes no leaks of the site's nodes.
    let found =
        session.read(vec![Read::Data(Key::site().path()), Read::NextSequence(paths::NODES.into())]).await?;
    let site = found.first().and_then(parse::<Site>).map(|site| site.id);
    let next_node = if let Some(Found::NextSequence(next)) = found.last() { *next } else { 0 };
    let mut audit = sort(provider, numbered.into_iter().zip(records), site, next_node, baseline);
    audit.unclaimed.extend(odd);
    Ok(audit)
}

fn sort(
    provider: &str,
    suspects: impl Iterator<Item = (Listed, Found)>,
    site: Option<SiteId>,
    next_node: u64,
    baseline: Option<Baseline>,
) -> Audit {
    let mut audit = Audit { site, ..Audit::default() };
    for (resource, record) in suspects {
        let was_issued = match parse::<Node>(&record) {
            Some(node) if belongs_to(&resource, provider, &node) => continue,
            // The tree has given its id to another node.
            Some(_) => false,
            None if record == Found::Missing => {
                let earlier =
                    baseline.filter(|it| made_at(&resource).is_some_and(|made| made <= it.at.micros()));
                let next_node = earlier.map_or(next_node, |it| it.next_node);
                resource.node.sequence().is_some_and(|number| number < next_node)
            }
            // A record that cannot be read may be this resource's.
            None => continue,
        };
        if resource.stamp.as_ref().is_none_or(|stamp| Some(&stamp.site) != audit.site.as_ref()) {
            audit.unclaimed.push(resource);
            continue;
        }
        if !was_issued {
            audit.proof_of_restore = Some(resource.external_id.clone());
        }
        audit.leaks.push(resource);
    }
    if audit.proof_of_restore.is_some() {
        audit.unclaimed.append(&mut audit.leaks);
    }
    audit
}

/// When the resource's record was made, in microseconds.
fn made_at(resource: &Listed) -> Option<i64> {
    resource.stamp.as_ref()?.record.parse().ok()
}

fn parse<T: Record>(found: &Found) -> Option<T> {
    let Found::Data { bytes, .. } = found else { return None };
    T::parse("", Document::new(bytes).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use slipway_driver::Stamp;

    use super::*;
    use crate::time::Time;

    /// Where a resource of node 5 ends up, when the tree has the id `us` and has issued `issued` node ids.
    fn verdict(
        stamp: Option<(&str, &str)>,
        record: Option<Value>,
        issued: u64,
        baseline: Option<Baseline>,
    ) -> &'static str {
        let stamp = stamp.map(|(site, record)| Stamp { site: site.into(), record: record.into() });
        let resource = Listed { node: "0000000005".into(), stamp, ..Listed::default() };
        let data = |record: Value| Found::Data { bytes: record.to_string().into(), version: 0, ours: false };
        let suspect = (resource, record.map_or(Found::Missing, data));
        let audit = sort("p", [suspect].into_iter(), Some("us".into()), issued, baseline);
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
}
