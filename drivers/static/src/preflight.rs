//! Whether each host could take a job.

use slipway_driver::Diagnosis;

use crate::config::Provider;
use crate::health::HostHealth;

/// The probers must be running, and nothing else may be waiting for the health to change.
pub(crate) async fn run(provider: &Provider, health: &HostHealth) -> Vec<Diagnosis> {
    while health.count_probed() < provider.hosts.len() {
        health.changed.notified().await;
    }
    let fix =
        "check that the host is up and listens on that port, and compare host-key with ssh-keyscan's answer";
    let mut found = Vec::new();
    for (id, verdict) in &health.verdicts() {
        let (subject, is_probed) =
            (format!("host {id}"), provider.hosts.get(id).is_some_and(|it| it.is_probed()));
        found.push(match verdict {
            None => {
                Diagnosis::ok(subject, "it answers; a launcher will remember the keys that it sees first")
            }
            Some(Ok(_)) if is_probed => Diagnosis::ok(subject, "it answers"),
            Some(Ok(_)) => Diagnosis::ok(subject, "it has an address, and is configured not to be probed"),
            Some(Err(error)) => Diagnosis::fault(subject, error, fix),
        });
    }
    found
}
