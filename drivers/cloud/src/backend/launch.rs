//! From a launch's spec to an instance that answers.

use std::sync::Arc;
use std::time::Duration;

use slipway_driver::{Awaited, Backoff, Error, ErrorKind, LaunchSpec, NodeInfo, Progress, Result, Retries};
use slipway_http::reply::one_line;
use tokio::time::Instant;

use super::CloudBackend;
use crate::access;
use crate::cloud::{Cloud, CreateError, Creation, Instance, State};
use crate::mark::Mark;
use crate::tracker::{Observation, Tracker};

/// A cloud may store an instance's fault after its state, so a call can fall between the two.
const LISTINGS_FOR_A_REASON: u32 = 3;
/// After this long the request is better off in the queue, where other pools can take it.
const KEPT_THROUGH_OUTAGE: Duration = Duration::from_secs(5 * 60);
const WHILE_DOWN: Backoff = Backoff::seconds(1, 10);

impl<C: Cloud> CloudBackend<C> {
    pub(super) async fn attempt(&self, launch: &LaunchSpec, progress: &Progress) -> Result<NodeInfo> {
        progress
            .waiting_for(Awaited::Backend, format!("{} has not accepted the {} yet", C::SERVICE, C::NOUN));
        // Only an adopted launch can have an instance already, and is worth a listing.
        let begun = if launch.adopted { self.find(launch).await? } else { None };
        let id = match begun {
            Some(id) => id,
            None => self.create(launch).await?,
        };
        progress.created(&*id);
        let result = self.until_usable(&id, launch, progress).await;
        if result.is_err() {
            self.cloud.log_failure(&id, launch).await;
        }
        result.map_err(|error| error.during(format!("{} {id}", C::NOUN)))
    }

    /// The id of the instance that an earlier call or launcher has made for the launch.
    async fn find(&self, launch: &LaunchSpec) -> Result<Option<String>> {
        let cache = self.instances().await?;
        let mut marked = cache.marked(self.cloud.provider());
        Ok(marked
            .find(|(it, mark)| mark.suits(launch) && !it.state().is_leaving())
            .map(|(it, _)| it.id().to_owned()))
    }

    async fn create(&self, launch: &LaunchSpec) -> Result<String> {
        let result = match self.cloud.create(launch, &Mark::new(self.cloud.provider(), launch)).await {
            Ok(id) => Ok(id),
            Err(CreateError::Refused(error)) => Err(error),
            Err(CreateError::Stale(error)) => {
                let _ = self.cloud.catalog().await;
                self.changed.notify_one();
                Err(error)
            }
            // An instance that shows only later goes with the attempt, or in the sweep.
            Err(CreateError::Uncertain(error)) => self.find(launch).await.ok().flatten().ok_or(error),
        };
        result.map_err(|error| error.during(format!("creating the {}", C::NOUN)))
    }

    async fn until_usable(&self, id: &str, launch: &LaunchSpec, progress: &Progress) -> Result<NodeInfo> {
        let instance = self.until_running(id, progress).await?;
        let info = self.connect(&instance, launch, progress).await?;
        let host_keys = match self.cloud.boot_timeout(launch) {
            Some(timeout) => access::scan(&self.scanner, &info, timeout, progress).await?,
            None => Vec::new(),
        };
        Ok(NodeInfo {
            external_id: info.external_id.clone().or(Some(id.into())),
            host_keys: Some(host_keys),
            ..info
        })
    }

    /// An instance that has booted is paid for, so it is kept through an outage of what it still needs.
    async fn connect(
        &self,
        instance: &C::Instance,
        launch: &LaunchSpec,
        progress: &Progress,
    ) -> Result<NodeInfo> {
        let (mut retries, began) = (Retries::new(WHILE_DOWN), Instant::now());
        loop {
            match self.cloud.connect(instance, launch, progress).await {
                Err(error) if error.kind == ErrorKind::Outage && began.elapsed() < KEPT_THROUGH_OUTAGE => {
                    progress.waiting_for(Awaited::Backend, error.message);
                }
                outcome => return outcome,
            }
            retries.pause().await;
        }
    }

    async fn until_running(&self, id: &str, progress: &Progress) -> Result<Arc<C::Instance>> {
        let failed = |why: &str| Err(Error::new(ErrorKind::TryAgain, one_line(why)));
        let (mut tracker, mut without_reason) = (Tracker::starting(id), 0);
        progress.waiting(format!("{} {id} is not listed yet", C::NOUN));
        loop {
            let instance = match self.observe(&mut tracker).await {
                Ok(Observation::Seen(instance)) => Some(instance),
                Ok(Observation::Gone) => None,
                Ok(Observation::Unknown) => continue,
                // The instance is none the worse for a failed listing.
                Err(error) => {
                    progress.waiting_for(Awaited::Backend, error.message);
                    continue;
                }
            };
            if instance.as_ref().is_none_or(|it| matches!(it.state(), State::Failed(_))) {
                match self.cloud.creation(id).await {
                    Ok(Creation::Failed(mut error)) => {
                        if let Some(State::Failed(Some(reason))) = instance.map(|it| it.state())
                            && !reason.contains(&error.message)
                            && !error.message.contains(&reason)
                        {
                            error.message = one_line(&format!("{reason}; {error}"));
                        }
                        return Err(error);
                    }
                    Ok(Creation::UnderWay) | Err(_) if instance.is_none() => continue,
                    _ => {}
                }
            }
            match instance.map(|it| (it.state(), it)) {
                Some((State::Running, instance)) => return Ok(instance),
                Some((State::Starting(lack), _)) => {
                    progress.waiting(one_line(&format!("{} {id} {lack}", C::NOUN)))
                }
                Some((State::Failed(Some(reason)), _)) => return failed(&reason),
                Some((State::Failed(None), _)) if without_reason < LISTINGS_FOR_A_REASON => {
                    without_reason += 1
                }
                Some((State::Failed(None), _)) => {
                    return failed(&format!("it has failed, and {} gives no reason", C::SERVICE));
                }
                _ => {
                    let why = self.last_instances().await.and_then(|cache| cache.get(id)?.why_ended());
                    return failed(why.as_deref().unwrap_or("it was deleted while it was starting"));
                }
            }
        }
    }

    async fn observe(&self, tracker: &mut Tracker) -> Result<Observation<C::Instance>> {
        match tracker.observe(&*self.instances().await?, &*self.cloud).await? {
            // Nova's listings lack the fault of a server that never got a host.
            Observation::Seen(it) if it.is_summary() || it.state() == State::Failed(None) => {
                tracker.ask(&*self.cloud).await
            }
            observation => Ok(observation),
        }
    }
}
