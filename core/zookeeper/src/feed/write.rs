//! Sending transactions, with the quota guards that they raise, and taking in their outcomes.

use futures::FutureExt;
use slipway_model::paths::Key;
use slipway_model::{Mode, Op, OpResult, Txn, ZkError};
use slipway_types::Name;

use super::{Reply, Store, StoreEvent, Ticket};

impl Store {
    /// Whether guarded transactions may be sent. They form a chain, so after one fails the rest of it must fail first.
    pub fn guards_are_open(&self) -> bool {
        self.broken_links == 0
    }

    /// Sends the transaction at once. Its outcome comes as [`StoreEvent::Committed`].
    pub fn commit(&mut self, mut txn: Txn) -> Ticket {
        // Guarded transactions are sent without waiting for one another, each expecting the versions that
        // those before it will leave. If one fails, a peer's write could make up the number, so they also
        // pass a guard that only this session raises: after one failure, the rest fail too.
        let chain: Name = self.mirror.contender().as_str().into();
        txn.guards.extend((!txn.guards.is_empty()).then(|| chain.clone()));
        for guard in &txn.guards {
            let (path, bytes) = (Key::Guard(guard.clone()).path(), Vec::new());
            let raises = self.raises.entry(guard.clone()).or_default();
            let mode = if *guard == chain { Mode::Ephemeral } else { Mode::Persistent };
            txn.ops.push(match self.mirror.guard(guard).unwrap_or(-1).wrapping_add(*raises) {
                -1 => Op::Create { path, bytes, mode },
                version => Op::Set { path, bytes, version },
            });
            *raises += 1;
        }
        self.tickets += 1;
        let ticket = Ticket(self.tickets);
        self.push(self.session.write(&txn.ops).map(move |result| Reply::Written { ticket, txn, result }));
        ticket
    }

    pub(super) fn on_written(
        &mut self,
        ticket: Ticket,
        txn: &Txn,
        result: Result<Vec<OpResult>, ZkError>,
        current: bool,
    ) {
        self.answered = ticket;
        for guard in &txn.guards {
            self.raises.entry(guard.clone()).and_modify(|raises| *raises -= 1);
        }
        match &result {
            Ok(results) => {
                self.mirror.apply(&txn.ops, results, (self.clock)());
                if current {
                    self.changes.discount(&txn.ops, results, &mut self.mirror);
                }
            }
            Err(fault @ ZkError::Lost(_)) if current => self.on_lost(fault),
            Err(ZkError::Lost(_)) => {}
            Err(fault @ ZkError::Rejected { .. }) => {
                txn.ops
                    .iter()
                    .filter_map(|op| Key::parse(op.path()))
                    .for_each(|(key, _)| self.changes.note(key, &mut self.mirror));
                let guarded = !txn.guards.is_empty();
                self.broken_links += usize::from(guarded);
                return self.barrier(Reply::Refused { ticket, guarded, fault: fault.clone(), again: true });
            }
        }
        self.outbox.push_back(StoreEvent::Committed(ticket, result));
    }
}
