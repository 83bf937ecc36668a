//! Deletions that the cluster has accepted and does not finish.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::Value;
use slipway_driver::{Calls, Error, ErrorKind, Result, STUCK_AFTER};
use slipway_http::reply::one_line;

use crate::cluster::Fault;
use crate::object::{Object, is_terminating};
use crate::readiness;

/// The most objects that a message names.
const MAX_NAMED: usize = 3;

/// Gives a deletion its time. After that, `left` reads what it has not removed.
pub async fn bounded(
    step: &str,
    deletion: impl Future<Output = Result<(), Fault>>,
    left: impl Future<Output = Result<Vec<Object>, Fault>>,
) -> Result<()> {
    if let Some(outcome) = Calls::within(STUCK_AFTER, deletion).await {
        return outcome.map_err(|fault| fault.during(step));
    }
    let left = Box::pin(left).await.map_err(|fault| fault.during(step))?;
    let error = match left.iter().any(is_terminating) {
        _ if left.is_empty() => return Ok(()),
        true => Error::new(ErrorKind::Stuck, describe(&left)),
        false => Error::new(ErrorKind::Outage, "the cluster has not accepted it"),
    };
    Err(error.during(step))
}

/// Whether the object should have been gone for [`STUCK_AFTER`].
pub fn is_stuck(object: &Object) -> bool {
    let grace = object.metadata.deletion_grace_period_seconds.and_then(|it| it.try_into().ok());
    // A pod's timestamp is the end of its grace period.
    let timeout = STUCK_AFTER.saturating_sub(Duration::from_secs(grace.unwrap_or_default()));
    object.metadata.deletion_timestamp.as_ref().is_some_and(|time| time.0 < Timestamp::now() - timeout)
}

/// Names the first objects, each with its machine, its finalizers and what the cluster says it is waiting for.
pub fn describe(objects: &[Object]) -> String {
    let describe = |object: &Object| {
        let mut text = format!("{} is still terminating", readiness::name(object));
        text.extend(object.data["spec"]["nodeName"].as_str().map(|machine| format!(" on machine {machine}")));
        if !object.finalizers().is_empty() {
            text += &format!(", with finalizers {}", object.finalizers().join(", "));
        }
        let conditions = object.data["status"]["conditions"].as_array().into_iter().flatten();
        let is_obstacle = |it: &&Value| {
            it["status"] == "True" && it["type"].as_str().is_some_and(|it| it.starts_with("Namespace"))
        };
        text.extend(
            conditions.filter(is_obstacle).filter_map(|it| Some(format!(": {}", it["message"].as_str()?))),
        );
        text
    };
    one_line(&Vec::from_iter(objects.iter().take(MAX_NAMED).map(describe)).join("; "))
}
