//! The pull secret for OpenShift's integrated registry.
//!
//! A pod inherits its account's pull secrets when it is created, and never later. In a new project the account
//! gets its secret after a moment, or never if the cluster runs without that registry.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use k8s_openapi::api::core::v1::ServiceAccount;
use serde_json::Value;
use slipway_driver::{Error, ErrorKind, Progress, Result};
use slipway_kube::cluster::{Cluster, STOCK_ACCOUNTS};
use slipway_kube::object::{Collection, Manifest};
use slipway_kube::polling;

const HOST: &str = "image-registry.openshift-image-registry.svc";
/// How long to wait on a cluster that has never been seen to issue one.
const DOUBT: Duration = Duration::from_secs(10);
/// How long to wait at most. The registry may have been switched off since it last issued one.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// What launches have shown of the cluster so far.
#[derive(Default)]
pub(crate) struct Registry {
    has_issued: AtomicBool,
    has_let_us_wait: AtomicBool,
}

impl Registry {
    pub(crate) async fn await_pull_secret(
        &self,
        cluster: &Cluster,
        pod: &Manifest,
        progress: &Progress,
    ) -> Result<()> {
        let spec = &pod.body["spec"];
        // A pod that names any inherits none.
        if has_pull_secrets(spec) {
            return Ok(());
        }
        let (project, name) = (pod.namespace(), spec["serviceAccountName"].as_str().unwrap_or("default"));
        let accounts = Collection::within::<ServiceAccount>(project);
        let mut retries = polling::retries();
        loop {
            let account = match cluster.get(&accounts, name).await {
                // One of several API servers may not know of our rights yet.
                Err(fault) if fault.is_denied() => None,
                // Creating the pod will say so.
                Ok(None) if !STOCK_ACCOUNTS.contains(&name) => return Ok(()),
                found => found.map_err(|fault| fault.during(format!("reading account {project}/{name}")))?,
            };
            let account = account.map(|account| account.data).unwrap_or_default();
            if has_issued_secret(&account, name) {
                self.has_issued.store(true, Relaxed);
                return Ok(());
            }
            // A secret of the admin's own shows nothing of the registry.
            if has_pull_secrets(&account) && !uses_registry(spec) {
                return Ok(());
            }
            let lack = format!("account {project}/{name} has no pull secret yet");
            if !self.is_worth_waiting(spec, retries.paused()) {
                self.give_up(retries.paused());
                // A pod inherits pull secrets only when it is made, so this one could never pull its image.
                return if uses_registry(spec) { Err(Error::new(ErrorKind::Outage, lack)) } else { Ok(()) };
            }
            progress.waiting(lack);
            retries.pause().await;
        }
    }

    fn is_worth_waiting(&self, spec: &Value, waited: Duration) -> bool {
        let is_expected = self.has_issued.load(Relaxed) || uses_registry(spec);
        waited <= LONGEST_WAIT && (is_expected || (waited <= DOUBT && !self.has_let_us_wait.load(Relaxed)))
    }

    /// Remembers a wait that was in vain, so that the next pods are spared it.
    fn give_up(&self, waited: Duration) {
        if waited > LONGEST_WAIT {
            self.has_issued.store(false, Relaxed);
        }
        if !self.has_let_us_wait.swap(true, Relaxed) {
            tracing::info!("The cluster gives accounts no pull secret, so pods no longer wait for one");
        }
    }
}

fn has_pull_secrets(object: &Value) -> bool {
    object["imagePullSecrets"].get(0).is_some()
}

fn has_issued_secret(account: &Value, name: &str) -> bool {
    let (secrets, prefix) = (account["imagePullSecrets"].as_array(), format!("{name}-dockercfg-"));
    secrets.into_iter().flatten().any(|it| it["name"].as_str().is_some_and(|it| it.starts_with(&prefix)))
}

fn uses_registry(spec: &Value) -> bool {
    let containers = ["initContainers", "containers"].into_iter().filter_map(|key| spec[key].as_array());
    containers.flatten().filter_map(|it| it["image"].as_str()).any(|image| image.starts_with(HOST))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_cluster_that_never_issued_one_is_given_up_on() {
        let outside = json!({"containers": [{"image": "registry.example/lint"}]});
        let inside = json!({"initContainers": [{"image": format!("{HOST}:5000/ci/lint")}]});
        let registry = Registry::default();
        assert!(registry.is_worth_waiting(&outside, DOUBT / 2));
        assert!(!registry.is_worth_waiting(&outside, DOUBT * 2));
        registry.give_up(DOUBT * 2);
        assert!(!registry.is_worth_waiting(&outside, Duration::ZERO));
        assert!(registry.is_worth_waiting(&inside, DOUBT * 2));

        registry.has_issued.store(true, Relaxed);
        assert!(registry.is_worth_waiting(&outside, DOUBT * 2));
    }

    #[test]
    fn no_pod_waits_longer_than_a_minute_and_the_next_does_not_wait_at_all() {
        let registry = Registry { has_issued: true.into(), ..Registry::default() };
        assert!(!registry.is_worth_waiting(&json!({"containers": [{"image": HOST}]}), LONGEST_WAIT * 2));
        registry.give_up(LONGEST_WAIT * 2);
        assert!(!registry.is_worth_waiting(&json!({}), Duration::ZERO));
    }

    #[test]
    fn only_the_registrys_own_secret_shows_that_it_issues_them() {
        let has = |secret| has_issued_secret(&json!({"imagePullSecrets": [{"name": secret}]}), "ci");
        assert_eq!(["ci-dockercfg-x7k2p", "quay", "other-dockercfg-x7k2p"].map(has), [true, false, false]);
    }
}
