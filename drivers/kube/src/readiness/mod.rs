//! When a job can use a pod or a token.

pub(crate) mod creating;
mod pod;
#[cfg(test)]
mod tests;
pub(crate) mod workload;

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::ResourceExt;
use slipway_driver::{Awaited, Error, ErrorKind, Progress, Result, Secret};

pub use self::pod::pod;
pub(crate) use self::pod::{Pulls, awaited, is_creating, mishap, restarted_since, restarts};
use crate::cluster::Fault;
use crate::object::Object;
use crate::watch::Follower;

/// The texts are the cluster's own words.
#[derive(Clone, Debug, PartialEq)]
pub enum Readiness<T> {
    Ready(T),
    Waiting(String),
    /// This object will never be ready, but another like it may.
    Ended(String),
    /// No object like it will be ready.
    Hopeless(String),
}

impl<T> Readiness<T> {
    /// Gives the result, or reports the reason for waiting. `None` means more waiting.
    pub(crate) fn settle(self, what: &str, awaited: Awaited, progress: &Progress) -> Result<Option<T>> {
        match self {
            Self::Ready(found) => return Ok(Some(found)),
            Self::Waiting(why) => progress.waiting_for(awaited, format!("{what}: {why}")),
            Self::Ended(why) => return Err(Error::new(ErrorKind::TryAgain, why).during(what)),
            Self::Hopeless(why) => return Err(Error::new(ErrorKind::Never, why).during(what)),
        }
        Ok(None)
    }
}

pub(crate) const DELETED: &str = "it was deleted";

/// Follows a service account's Secret until the cluster has put the token in.
pub async fn issued_token(object: Object, mut follower: Follower, progress: &Progress) -> Result<Secret> {
    let what = name(&object);
    let mut object = Arc::new(object);
    loop {
        if let Some(found) = token(&object).settle(&what, Awaited::Backend, progress)? {
            return Ok(found);
        }
        object = still_there(follower.next(&object, progress).await, &what)?;
    }
}

pub(crate) fn still_there(seen: Result<Option<Arc<Object>>, Fault>, what: &str) -> Result<Arc<Object>> {
    let found = seen.map_err(|fault| fault.during(format!("reading {what}")))?;
    found.ok_or_else(|| Error::new(ErrorKind::TryAgain, DELETED).during(what))
}

/// The object in words, such as "pod ci/lint".
pub(crate) fn name(object: &Object) -> String {
    let kind = object.types.as_ref().map_or("object", |types| &types.kind).to_lowercase();
    let within = object.namespace().map(|namespace| format!("{namespace}/")).unwrap_or_default();
    format!("{kind} {within}{}", object.name_any())
}

/// A service account's Secret is ready once the cluster has filled it in.
pub(crate) fn token(secret: &Object) -> Readiness<Secret> {
    let Some(encoded) = secret.data["data"]["token"].as_str().filter(|encoded| !encoded.is_empty()) else {
        return Readiness::Waiting("the cluster has not issued the token yet".to_owned());
    };
    match BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok()) {
        Some(bearer) => Readiness::Ready(bearer.into()),
        None => Readiness::Ended("the token is not text".to_owned()),
    }
}
