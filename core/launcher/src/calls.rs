//! Calling a driver: each call has a deadline, and its panic fails only that call.

use std::time::Duration;

use futures::FutureExt;
use slipway_driver::{
    Awaited, Backend, Calls, Error, ErrorKind, ExternalRef, LaunchSpec, LaunchTimeout, Progress, Result,
};
use slipway_planner::Attempt;

use crate::panics;

/// The deadline for all work of a driver but a launch. It is generous, because each call has a deadline of its own.
const WORK_TIMEOUT: Duration = Duration::from_secs(600);
/// How long an attempt waits for what the last one has left. After that the request gets a new node, and a new name.
const LEFTOVERS_TIMEOUT: Duration = Duration::from_secs(30);

/// Makes one launch attempt, after deleting the `leftovers` of the last. `spent` is the time of the earlier ones.
pub async fn launch(
    backend: &dyn Backend,
    spec: &LaunchSpec,
    progress: &Progress,
    leftovers: Option<&ExternalRef>,
    timeout: LaunchTimeout,
    spent: Duration,
) -> Attempt {
    let (limit, mut left, out_of_time) = match timeout {
        LaunchTimeout::EachAttempt(limit) => (limit, limit, ErrorKind::TryAgain),
        LaunchTimeout::AllAttempts(limit) => (limit, limit.saturating_sub(spent), ErrorKind::Never),
    };
    let work = async {
        if let Some(resource) = leftovers {
            tracing::info!("Deleting what the last attempt has left");
            progress.waiting("the last attempt is being removed");
            let late = || {
                Err(Error::new(
                    ErrorKind::Stuck,
                    format!("not done within {} s", LEFTOVERS_TIMEOUT.as_secs()),
                ))
            };
            let deleted = Calls::within(LEFTOVERS_TIMEOUT, Box::pin(delete(backend, resource)))
                .await
                .unwrap_or_else(late);
            deleted.map_err(|error| error.during("removing the last attempt"))?;
            progress.waiting("");
        }
        backend.launch(spec, progress).await
    };
    let outcome = Calls::spend(&mut left, without_panics(work)).await;
    let has_timed_out = outcome.is_none();
    let result = outcome.unwrap_or_else(|| {
        let (seconds, reason) = (limit.as_secs_f64(), progress.reasons().borrow().clone());
        let separator = if reason.is_empty() { "" } else { ": " };
        Err(Error::new(
            if progress.awaited() == Awaited::Backend { ErrorKind::Outage } else { out_of_time },
            format!("not ready within the launch-timeout of {seconds} s{separator}{reason}"),
        ))
    });
    Attempt { result: result.map(Box::new), spent: limit - left, has_timed_out }
}

/// Deletes a resource. One that is gone already counts as deleted.
pub async fn delete(backend: &dyn Backend, resource: &ExternalRef) -> Result<()> {
    match bounded(backend.delete(resource)).await {
        Err(error) if error.kind == ErrorKind::Gone => Ok(()),
        result => result,
    }
}

/// Makes errors of a driver's running out of time, and of its panics.
pub async fn bounded<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late =
        || Err(Error::new(ErrorKind::TryAgain, format!("not done within {} s", WORK_TIMEOUT.as_secs())));
    Calls::within(WORK_TIMEOUT, without_panics(work)).await.unwrap_or_else(late)
}

/// The work is boxed, as each `async fn` that takes a future holds it twice, and a burst has hundreds of tasks.
fn without_panics<T>(work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
    let panicked = || Err(Error::new(ErrorKind::TryAgain, "the driver panicked"));
    Box::pin(panics::contained(Box::pin(work)).map(move |result| result.unwrap_or_else(panicked)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_and_a_deletion_take_little_memory() {
        fn any<T>() -> T {
            unreachable!("only the type is wanted")
        }
        fn size<F>(_: fn() -> F) -> usize {
            size_of::<F>()
        }
        let sizes =
            [size(|| launch(any(), any(), any(), any(), any(), any())), size(|| delete(any(), any()))];
        assert!(sizes.iter().all(|size| *size < 2048), "{sizes:?}");
    }
}
