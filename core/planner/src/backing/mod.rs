//! Slots on backing nodes, for the `metastatic` driver.
//!
//! A backing node is requested like any other, from any launcher, and then leased. An accepted request's node waits
//! until it is assigned a slot on one, and is launched only then. All of it is read from the mirror, and each step is
//! one transaction, so no crash leaves anything half done.

mod assignment;
mod attempts;
mod node;
mod requests;
mod scarcity;
mod upkeep;

pub use attempts::{SlotSetback, deadline, setback};
pub use node::may_serve;
pub use scarcity::{calls_for_room, is_scarce};

use crate::ledger::Ledger;
use crate::snapshot::Snapshot;

/// The order matters: a backing node that has just been ruled out gets no slot, and one that gets a slot is kept.
pub fn reconcile(snapshot: &Snapshot, ledger: &mut Ledger) {
    let index = snapshot.mirror.index();
    let has_pool = snapshot.registry.local.iter().any(|pool| pool.config.backing.is_some());
    if !has_pool && index.backing_nodes.is_empty() && index.backing_requests.is_empty() {
        return;
    }
    upkeep::retire(snapshot, ledger);
    upkeep::discard_spares(snapshot, ledger);
    let awaited = assignment::assign(snapshot, ledger);
    requests::collect(snapshot, ledger, &awaited);
    scarcity::make_room(snapshot, ledger, &awaited.requests);
    ledger.apply(scarcity::recheck(snapshot));
    upkeep::give_back(snapshot, ledger, &awaited.nodes);
}
