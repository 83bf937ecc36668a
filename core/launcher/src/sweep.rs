//! Has each listing of a provider's resources audited, and deletes the leaks.

use std::collections::BTreeMap;
use std::time::Duration;

use slipway_driver::{ExternalObject, Inventory, ProviderName};
use slipway_model::Baseline;
use slipway_model::time::Time;
use slipway_planner::LauncherState;
use slipway_planner::audit::{Audit, suspects};
use slipway_zookeeper::Store;
use tracing::{Instrument, info_span};

use crate::audit;
use crate::backends::Running;
use crate::calls::delete;
use crate::event::Event;
use crate::tasks::{TaskKey, Tasks};

const AFTER_FAILED_AUDIT: Duration = Duration::from_secs(1);
/// Ready nodes wait for their provider's first audit. After so many failed listings of a backend that is otherwise
/// up, they are replaced instead.
const MAX_FAILED_LISTINGS: u32 = 3;

#[derive(Default)]
pub struct Sweep {
    /// The listings whose audit has yet to end.
    listings: BTreeMap<ProviderName, Inventory>,
    /// The connect after which each provider was last audited.
    audited: BTreeMap<ProviderName, Baseline>,
    /// The counts for providers that await their first audit.
    failed_listings: BTreeMap<ProviderName, u32>,
}

impl Sweep {
    pub fn on_listing(&mut self, provider: ProviderName, listing: Inventory, tasks: &mut Tasks) {
        self.failed_listings.remove(&provider);
        tasks.stop(&TaskKey::Audit(provider.clone()));
        self.listings.insert(provider, listing);
    }

    pub fn on_failed_listing(&mut self, provider: &ProviderName, state: &LauncherState) {
        if state.unaudited.contains(provider) && state.is_up(provider) {
            *self.failed_listings.entry(provider.clone()).or_default() += 1;
        }
    }

    /// Drops the audits under way. They hold the session, which could not be closed otherwise.
    pub fn end_session(&mut self, tasks: &mut Tasks) {
        tasks.stop_where(|key| matches!(key, TaskKey::Audit(_)));
        self.listings.clear();
    }

    pub fn start_audits(&mut self, store: &Store, state: &mut LauncherState, tasks: &mut Tasks, now: Time) {
        let mirror = store.mirror();
        for (provider, _) in self.failed_listings.extract_if(.., |_, count| *count >= MAX_FAILED_LISTINGS) {
            state.abandon_audit(&provider, mirror, now);
        }
        for (provider, listing) in &self.listings {
            let key = TaskKey::Audit(provider.clone());
            if tasks.is_running(&key) {
                continue;
            }
            state.condemn_twins(provider, &listing.objects, mirror, now);
            let (suspects, baseline) = (suspects(provider, &listing.objects, mirror), mirror.baseline);
            // Only the first audit after a connect can tell a restore by the baseline.
            let unaudited_baseline = Some(baseline).filter(|it| self.audited.get(provider) != Some(it));
            let (provider, session) = (provider.clone(), store.shared_session());
            tasks.start(key, |_| async move {
                let audit = match suspects.is_empty() {
                    true => Some(Audit::default()),
                    false => audit::run(&*session, &provider, suspects, unaudited_baseline).await.ok(),
                };
                // The next pass asks again.
                if audit.is_none() {
                    tokio::time::sleep(AFTER_FAILED_AUDIT).await;
                }
                Some(Event::Audited { provider, baseline, audit })
            });
        }
    }

    pub fn on_audit(&mut self, provider: &ProviderName, baseline: Baseline) {
        // What a partial listing has missed may still show a restore.
        if self.listings.remove(provider).is_some_and(|listing| listing.failures.is_empty()) {
            self.audited.insert(provider.clone(), baseline);
        }
    }
}

/// Starts the deletion of a leak, unless it is under way.
pub fn delete_leak(provider: &ProviderName, leak: ExternalObject, running: &Running, tasks: &mut Tasks) {
    let key = TaskKey::Leak(provider.clone(), leak.external_id.to_string());
    if tasks.is_running(&key) {
        return;
    }
    let (provider, backend, kind) =
        (provider.clone(), running.backend.clone(), running.config.plural_of(&leak.kind));
    let span = info_span!("sweep", node = leak.node.as_str());
    let deletion = async move {
        let name = &leak.external_id;
        tracing::info!("Deleting {name} of provider {provider}: this site made it, and it has no record");
        if let Err(error) = delete(&*backend, &leak.resource()).await {
            tracing::warn!("Cannot delete {name}, a leak of provider {provider}: {error}");
            return None;
        }
        tracing::info!("Deleted {name}, a leak of provider {provider}");
        Some(Event::Swept { provider, kind, count: 1 })
    };
    tasks.start(key, |_| deletion.instrument(span));
}
