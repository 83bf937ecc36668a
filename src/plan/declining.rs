//! Declining a request, and failing it once every registered pool has.

use slipway_driver::{NodeId, RequestId};

use super::pass::Pass;
use super::registry::{Local, covers};
use super::{NodeStep, Refusal, Step, Wait};
use crate::store::records::{Declined, PoolKey, Report, Request};

impl<'a> Pass<'a> {
    /// Writes the refusals. When they leave no candidate, our pools that lack the labels decline in the same
    /// write. `held` has the steps for the nodes of a request that we had accepted.
    ///
    /// If there is nothing to write, this returns the pools that keep the request from failing.
    pub fn decline(
        &mut self,
        id: &RequestId,
        request: &Request,
        mut refusals: Vec<(Local<'a>, Refusal)>,
        held: Option<Vec<(NodeId, NodeStep)>>,
    ) -> Option<Vec<(PoolKey, Wait)>> {
        let undecided =
            |id| !request.declined_by.contains(id) && !refusals.iter().any(|(local, _)| local.id == id);
        let local: Vec<_> = self.registry.local.iter().copied().filter(|local| undecided(local.id)).collect();
        let peers: Vec<_> = self.registry.peers.iter().copied().filter(|peer| undecided(&peer.id)).collect();
        let has_candidate = local.iter().any(|local| local.missing_label(&request.labels).is_none())
            || peers.iter().any(|peer| covers(&peer.supported_labels, request));

        let (mut fail, mut is_doomed, mut awaited) = (false, false, Vec::new());
        if !has_candidate {
            awaited
                .extend(self.departed_pools(request).into_iter().map(|pool| (pool.clone(), Wait::Departed)));
            if awaited.is_empty() {
                let lacking = |local: Local<'a>| Some((local, local.missing_label(&request.labels)?.clone()));
                refusals.extend(
                    local
                        .into_iter()
                        .filter_map(lacking)
                        .map(|(it, label)| (it, Refusal::MissingLabel(label))),
                );
                awaited.extend(peers.iter().map(|peer| (peer.key(), Wait::Undecided)));
                // The peers that are left lack the labels. If one of Nodepool's has the last word, it keeps no record.
                is_doomed = true;
                fail = peers.is_empty() && !(refusals.is_empty() && request.declined_by.is_empty());
            } else if held.is_none() {
                // While we have not declined, no Nodepool launcher can fail the request either.
                refusals.clear();
            }
        }
        if refusals.is_empty() && !fail {
            return Some(awaited);
        }
        let report = self.report(request, &refusals);
        self.add(Step::Decline {
            failure: self.failure((id, request), &refusals, &report, is_doomed).map(Box::new),
            request: id.clone(),
            declined_by: request
                .declined_by
                .iter()
                .chain(refusals.iter().map(|(it, _)| it.id))
                .cloned()
                .collect(),
            report,
            refusals: refusals.into_iter().map(|(local, refusal)| (local.key.clone(), refusal)).collect(),
            fail,
            nodes: held.unwrap_or_default(),
        });
        None
    }

    /// Each decline adds to the report, so that whoever fails the request has everyone's reasons.
    fn report(&self, request: &Request, refusals: &[(Local, Refusal)]) -> Report {
        let mut declined = match request.report() {
            Some(Report::Declined { declined }) => declined,
            _ => Vec::new(),
        };
        let ours = self.registry.local.iter().map(|local| (local.id, local.key.clone()));
        for (id, pool) in ours.chain(self.registry.peers.iter().map(|peer| (&peer.id, peer.key()))) {
            if request.declined_by.contains(id) && !declined.iter().any(|known| known.pool == pool) {
                declined.push(Declined { pool, reason: "its launcher's log has the reason".to_owned() });
            }
        }
        declined.extend(
            refusals.iter().map(|(local, why)| Declined { pool: local.key.clone(), reason: why.to_string() }),
        );
        Report::Declined { declined }
    }
}
