//! Deleting a node's instances, and waiting until they are gone.

use std::time::Duration;

use slipway_driver::{Calls, Error, ErrorKind, ExternalRef, Result};
use slipway_http::reply::one_line;
use tokio::time::Instant;

use super::CloudBackend;
use crate::cloud::{Cloud, Instance, State};
use crate::tracker::{Observation, Tracker};

/// How long a deletion waits for an instance that [`Instance::is_unsettled`].
const SETTLE_TIMEOUT: Duration = Duration::from_secs(30);

struct Deletion {
    id: String,
    tracker: Tracker,
    is_purged: bool,
}

impl<C: Cloud> CloudBackend<C> {
    /// Deletes the instance that the record names and those that are marked with its node, since a record can lag
    /// behind its launch. Returns their ids, or `None` if the cloud knows nothing of the node.
    pub async fn delete_instances(&self, resource: &ExternalRef) -> Result<Option<Vec<String>>> {
        let (mut deletions, mut ids, mut is_known) = (Vec::new(), Vec::new(), false);
        if let Some(id) = C::instance_id(resource).filter(|id| !id.is_empty())
            && let Observation::Seen(instance) = Tracker::leaving(id).ask(&*self.cloud).await?
        {
            is_known = true;
            if self.is_claimed(&instance, resource) {
                deletions.push(self.start_deletion(&instance).await?);
                ids.push(instance.id().to_owned());
            } else {
                tracing::warn!(
                    "The {} {id} is left alone: it lacks the stamp of node {}",
                    C::NOUN,
                    resource.node
                );
            }
        }
        let began = Instant::now();
        loop {
            let cache = self.instances().await?;
            let mut unfinished = Vec::new();
            for mut deletion in deletions {
                let observation = deletion.tracker.observe(&cache, &*self.cloud).await?;
                if !self.advance(&mut deletion, observation).await? {
                    unfinished.push(deletion);
                }
            }
            for (instance, mark) in cache.marked(self.cloud.provider()) {
                if mark.goes_with(resource, instance.id()) && !ids.iter().any(|id| id == instance.id()) {
                    unfinished.push(self.start_deletion(instance).await?);
                    ids.push(instance.id().to_owned());
                }
            }
            if unfinished.is_empty() {
                return Ok((is_known || !ids.is_empty()).then_some(ids));
            }
            if began.elapsed() >= C::DELETION_TIME {
                let left =
                    unfinished.iter().map(|it| stuck::<C>(&it.id, cache.get(&it.id).map(|it| it.state())));
                return Err(Error::new(ErrorKind::Stuck, Vec::from_iter(left).join("; ")));
            }
            deletions = unfinished;
        }
    }

    async fn start_deletion(&self, instance: &C::Instance) -> Result<Deletion> {
        let id = instance.id();
        if instance.is_unsettled() {
            let settled = async {
                while self.instances().await.is_ok_and(|all| all.get(id).is_some_and(|it| it.is_unsettled()))
                {
                }
            };
            Calls::within(SETTLE_TIMEOUT, settled).await;
        }
        tracing::info!("Deleting {} {id}", C::NOUN);
        self.cloud
            .destroy(instance)
            .await
            .map_err(|error| error.during(format!("deleting {} {id}", C::NOUN)))?;
        Ok(Deletion { id: id.to_owned(), tracker: Tracker::leaving(id), is_purged: false })
    }

    /// Purges the instance if the cloud has only soft-deleted it. Returns whether the deletion is over.
    async fn advance(&self, deletion: &mut Deletion, observation: Observation<C::Instance>) -> Result<bool> {
        match observation {
            Observation::Seen(it) if it.state() == State::SoftDeleted && !deletion.is_purged => {
                deletion.is_purged = true;
                Ok(!self.cloud.purge(it.id()).await?)
            }
            observation => Ok(matches!(observation, Observation::Gone)),
        }
    }
}

/// Says what has become of an instance that does not go.
pub(super) fn stuck<C: Cloud>(id: &str, state: Option<State>) -> String {
    let how = match state {
        Some(State::Failed(Some(reason))) => format!(": {}", one_line(&reason)),
        Some(State::Starting(lack)) => format!(": it {}", one_line(&lack)),
        _ => String::new(),
    };
    format!("{} has not finished deleting {} {id}{how}", C::SERVICE, C::NOUN)
}
