//! Reading what an audit needs from ZooKeeper's leader, since the mirror may lag.

use slipway_driver::{ExternalObject, ProviderName};
use slipway_model::records::Site;
use slipway_model::{Baseline, Key, Op, Read, ReadResult, ZkError, paths};
use slipway_planner::audit::Audit;
use slipway_zookeeper::Session;

const RECORDS_PER_READ: usize = 200;

/// Changes nothing. The `suspects` must have been listed before this call. `baseline` is the launcher's own, for
/// its first audit after a connect. The stored ones then count too.
pub async fn run(
    session: &dyn Session,
    provider: &ProviderName,
    suspects: Vec<ExternalObject>,
    baseline: Option<Baseline>,
) -> Result<Audit, ZkError> {
    // A write is answered by the leader even if it fails, and later reads show all that came before it.
    if let Err(lost @ ZkError::Lost(_)) =
        session.write(&[Op::Check { path: Key::site().path(), version: None }]).await
    {
        return Err(lost);
    }
    // The id comes from a label in the backend, and is about to become a path.
    let (numbered, odd): (Vec<_>, Vec<_>) = suspects.into_iter().partition(|it| it.node.sequence().is_some());
    let mut records = Vec::new();
    for batch in numbered.chunks(RECORDS_PER_READ) {
        records.extend(
            session.read(batch.iter().map(|it| Read::Data(Key::from(&it.node).path())).collect()).await?,
        );
    }
    // The site and the next id are read last, so that a tree which is wiped meanwhile makes no leaks of the site's nodes.
    let found =
        session.read(vec![Read::Data(Key::site().path()), Read::NextSequence(paths::NODES.into())]).await?;
    let site = found.first().and_then(ReadResult::parse::<Site>);
    let stored = site.iter().filter(|_| baseline.is_some()).flat_map(|site| &site.baselines);
    let baselines = Vec::from_iter(stored.copied().chain(baseline));
    let next_node = if let Some(ReadResult::NextSequence(next)) = found.last() { *next } else { 0 };
    let mut audit = Audit::of(
        provider,
        numbered.into_iter().zip(records),
        site.map(|site| site.id),
        next_node,
        &baselines,
    );
    audit.unclaimed.extend(odd);
    Ok(audit)
}
