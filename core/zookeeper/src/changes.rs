//! What watches have reported, and is still to be read.

use std::collections::BTreeMap;

use slipway_model::paths::Key;
use slipway_model::{Mirror, Op, OpResult, written_path};

/// How many events each key has had since a read of it was last sent.
#[derive(Default)]
pub(super) struct Changes(BTreeMap<Key, u32>);

impl Changes {
    pub fn note(&mut self, key: Key, mirror: &mut Mirror) {
        let events = self.0.entry(key.clone()).or_default();
        if *events == 0 {
            mirror.owe_read(key);
        }
        *events = events.saturating_add(1);
    }

    /// The caller now owes the mirror a read of each.
    pub fn take(&mut self) -> Vec<Key> {
        std::mem::take(&mut self.0).into_keys().collect()
    }

    /// Spares the reading of what a transaction of ours has just written. Each operation causes one event, which
    /// comes before the reply. So if a key has had no more than those, nobody else has changed it.
    pub fn discount(&mut self, ops: &[Op], results: &[OpResult], mirror: &mut Mirror) {
        let paths = ops.iter().zip(results).filter_map(|(op, done)| written_path(op, done));
        for (key, _) in paths.filter_map(Key::parse) {
            // A read that is under way has used up some events, and we cannot tell whose.
            if let Some(events) = self.0.get_mut(&key).filter(|_| mirror.reads_owed(&key) == 1) {
                *events -= 1;
                if *events == 0 {
                    self.0.remove(&key);
                    mirror.settle_read(&key);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use slipway_model::Contender;

    use super::*;

    #[test]
    fn only_the_events_of_our_own_write_go_unread() {
        let key = Key::Node("1".into());
        let set = Op::Set { path: key.path(), bytes: Vec::new(), version: 0 };
        let check = Op::Check { path: key.path(), version: None };
        let ops = [set, check, Op::delete("/nodepool/nodes/1/lock/us")];
        for (events_read, events_since, reads) in [(0, 2, 0), (0, 3, 1), (1, 2, 1), (2, 1, 1), (2, 0, 0)] {
            let (mut changes, mut mirror) =
                (Changes::default(), Mirror::new(Contender::new(uuid::Uuid::nil())));
            (0..events_read).for_each(|_| changes.note(key.clone(), &mut mirror));
            changes.take();
            (0..events_since).for_each(|_| changes.note(key.clone(), &mut mirror));
            changes.discount(&ops, &[OpResult::Other, OpResult::Other, OpResult::Other], &mut mirror);
            assert_eq!(changes.take().len(), reads, "{events_read}, {events_since}");
            assert_eq!(mirror.is_stale(&key), events_read + reads > 0);
        }
    }
}
