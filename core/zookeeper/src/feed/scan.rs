//! Reading everything: at the start, after a reconnect, and now and then as a safety net.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::FutureExt;
use slipway_model::paths::{self, Key};
use slipway_model::time::Time;
use slipway_model::{Baseline, Op, Read, ReadResult, Rejection, ZkError};
use tokio::time::Instant;

use super::{AccessMode, KEYS_PER_READ, Reply, Store};
use crate::{Session, images};

/// Few enough that a large scan neither delays a transaction for long nor starves the session's pings.
const SCAN_READS_IN_FLIGHT: usize = 2;
/// Everything is read again this often, and less often where there is much to read.
pub(super) const POLL: Duration = Duration::from_secs(60);
const POLL_PER_KEY: Duration = Duration::from_millis(10);

impl Store {
    pub(super) fn scan_in(&mut self, delay: Duration) {
        self.next_scan.as_mut().reset(Instant::now() + delay);
    }

    /// Watches first, so that nothing can change unseen between the scan and the watch. The client's watches
    /// are dead after a reconnect, and nothing that happened meanwhile is replayed.
    pub(super) fn begin_scan(&mut self) {
        self.scan_in(POLL);
        let (session, access, watching) =
            (self.session.clone(), self.access, self.mirror.synced_since().is_some());
        if watching {
            return self.list();
        }
        self.push(async move {
            if access == AccessMode::ReadWrite
                && let Err(fault) = make_directories(&*session).await
            {
                return Reply::Watching(Err(fault));
            }
            Reply::Watching(session.watch(paths::WATCHED).await)
        });
    }

    pub(super) fn list(&mut self) {
        let children = paths::MIRRORED.into_iter().map(|dir| Read::Children(dir.to_owned()));
        let listings = self.session.read(children.chain([Read::NextSequence(paths::NODES.into())]).collect());
        let asked = (self.clock)();
        self.push(listings.map(move |listings| Reply::Listed(listings, asked)));
        self.read_images();
    }

    pub(super) fn read_images(&mut self) {
        (self.images_changed, self.image_reads) = (false, self.image_reads + 1);
        self.push(images::read(self.session.clone()).map(Reply::Uploads));
    }

    pub(super) fn plan_scan(&mut self, listings: &[ReadResult], asked: Time) {
        if let (None, Some(&ReadResult::NextSequence(next_node))) =
            (self.mirror.synced_since(), listings.last())
        {
            self.mirror.baseline = Baseline { next_node, at: asked };
        }
        let mut keys: BTreeSet<Key> = self.mirror.keys().collect();
        for (dir, listing) in paths::MIRRORED.iter().zip(listings) {
            match listing {
                ReadResult::Children(names) => {
                    if paths::outgrows_a_packet(names) {
                        tracing::warn!(
                            "{dir} has {} children, too many for ZooKeeper's own tools to list",
                            names.len()
                        );
                    }
                    keys.extend(
                        names.iter().filter_map(|name| Some(Key::parse(&format!("{dir}/{name}"))?.0)),
                    );
                }
                ReadResult::Missing if self.access == AccessMode::ReadOnly => {}
                _ => return self.on_lost(&ZkError::Lost(format!("cannot list {dir}"))),
            }
        }
        self.scan_in(POLL.max(POLL_PER_KEY.saturating_mul(keys.len().try_into().unwrap_or(u32::MAX))));
        // Taken from the end, so the guards come last.
        self.scan = Some(keys.into_iter().rev().collect());
    }

    pub(super) fn continue_scan(&mut self) {
        while self.scan_reads < SCAN_READS_IN_FLIGHT
            && let Some(keys) = &mut self.scan
        {
            if keys.is_empty() {
                // Guards that the last reads find set barriers, and the scan ends behind those.
                if self.scan_reads == 0 {
                    self.scan = None;
                    self.barrier(Reply::Scanned);
                }
                return;
            }
            let batch = keys.drain(keys.len().saturating_sub(KEYS_PER_READ)..).rev().collect();
            self.scan_reads += 1;
            self.read(batch, false);
        }
    }
}

pub async fn make_directories(session: &dyn Session) -> Result<(), ZkError> {
    let with_ancestors =
        |dir: &'static str| dir.match_indices('/').skip(1).map(|(end, _)| &dir[..end]).chain([dir]);
    let dirs: BTreeSet<_> =
        paths::MIRRORED.into_iter().chain([paths::LAUNCHERS]).flat_map(with_ancestors).collect();
    let found = session.read(dirs.iter().map(|dir| Read::Data((*dir).to_owned())).collect()).await?;
    let missing = dirs.into_iter().zip(found).filter(|(_, found)| *found == ReadResult::Missing);
    for made in Vec::from_iter(missing.map(|(dir, _)| session.write(&[Op::mkdir(dir)]))) {
        match made.await {
            Ok(_) | Err(ZkError::Rejected { rejection: Rejection::Exists, .. }) => {}
            Err(fault) => return Err(fault),
        }
    }
    Ok(())
}
