//! Whether each host could take a job.

use slipway_driver::Diagnosis;

use crate::board::Board;
use crate::config::Provider;

/// The lookouts must be running, and nothing else may be waiting for the board to change.
pub(crate) async fn run(provider: &Provider, board: &Board) -> Vec<Diagnosis> {
    while board.count_probed() < provider.hosts.len() {
        board.changed.notified().await;
    }
    let fix =
        "check that the host is up and listens on that port, and compare host-key with ssh-keyscan's answer";
    let mut found = Vec::new();
    for (id, verdict) in &board.verdicts() {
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
