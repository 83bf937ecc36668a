//! What servers use, from Nova's diagnostics. By default only an admin may read them.
//!
//! There is no figure for memory: Nova's is what the guest was given.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use slipway_driver::{Calls, Error, ErrorKind, NodeId, ReadyNode, Result, Sample, Sampler, Samples, lock};
use tokio::time::Instant;

use crate::config::{Kind, Provider};
use crate::session::{Call, Service, Session};

/// Each call reaches a hypervisor.
const INTERVAL: Duration = Duration::from_secs(60);
/// A round makes no further call after this long. The next begins with the servers that it left out.
const MAX_ROUND: Duration = Duration::from_secs(30);
/// From this microversion all hypervisors answer in one format.
const STANDARD_FORMAT: (u8, u8) = (2, 48);

pub struct Diagnostics {
    provider: Arc<Provider>,
    session: Session,
    /// When each node was last asked about, and the processor seconds that it had used by then.
    readings: Mutex<BTreeMap<NodeId, (Instant, Option<f64>)>>,
}

impl Diagnostics {
    pub fn new(provider: Arc<Provider>, calls: Calls) -> Self {
        let session = Session::new(provider.cloud.clone(), provider.region.clone(), calls);
        Self { provider, session, readings: Mutex::default() }
    }

    fn server_of<'a>(&self, node: &'a ReadyNode) -> Option<(&'a NodeId, &'a str)> {
        let label = self.provider.pools.get(&node.resource.pool)?.labels.get(&node.label)?;
        matches!(label.kind, Kind::Server(_)).then_some((&node.resource.node, node.resource.text_id()?))
    }

    /// Null for a server that is gone or not running.
    async fn read(&self, server: &str) -> Result<Value> {
        if self.session.max_microversion(Service::Compute).await? < Some(STANDARD_FORMAT) {
            return Err(Error::new(ErrorKind::Never, "Nova is too old for diagnostics of microversion 2.48"));
        }
        let call = Call::get(Service::Compute, &["servers", server, "diagnostics"]);
        match self.session.send(call.microversion(STANDARD_FORMAT.0, STANDARD_FORMAT.1)).await {
            Err(fault) if matches!(fault.code(), Some(404 | 409)) => Ok(Value::Null),
            Err(fault) => {
                let kind = if matches!(fault.code(), Some(403 | 501)) {
                    ErrorKind::Never
                } else {
                    ErrorKind::Outage
                };
                Err(fault.during("reading a server's diagnostics").with_kind(kind))
            }
            Ok(reply) => Ok(reply),
        }
    }
}

/// The sum of one key over a list. `None` if the list is empty, or any item lacks the key.
fn total(list: &Value, key: &str) -> Option<f64> {
    list.as_array().filter(|items| !items.is_empty())?.iter().map(|item| item[key].as_f64()).sum()
}

/// The busy cores between two readings. A counter starts again at a reboot or a migration.
fn cores((then, before): (Instant, Option<f64>), (now, after): (Instant, Option<f64>)) -> Option<f64> {
    Some((after? - before?) / (now - then).as_secs_f64()).filter(|cores| cores.is_finite() && *cores >= 0.0)
}

#[async_trait]
impl Sampler for Diagnostics {
    fn interval(&self) -> Duration {
        INTERVAL
    }

    async fn sample(&self, nodes: &[ReadyNode]) -> Samples {
        let mut servers = Vec::from_iter(nodes.iter().filter_map(|node| self.server_of(node)));
        {
            let mut readings = lock(&self.readings);
            *readings = servers.iter().filter_map(|(node, _)| readings.remove_entry(*node)).collect();
            servers.sort_by_key(|(node, _)| readings.get(*node).map(|(time, _)| *time));
        }
        let (mut samples, began) = (Samples::default(), Instant::now());
        for (asked, (node, server)) in servers.iter().copied().enumerate() {
            if began.elapsed() > MAX_ROUND {
                let why = format!("{} servers were not reached within {MAX_ROUND:?}", servers.len() - asked);
                samples.failure = Some(Error::new(ErrorKind::TryAgain, why));
                break;
            }
            let reply = self.read(server).await.unwrap_or_else(|error| {
                samples.failure = Some(error);
                Value::Null
            });
            let reading =
                (Instant::now(), total(&reply["cpu_details"], "time").map(|nanoseconds| nanoseconds / 1e9));
            let last = lock(&self.readings).insert(node.clone(), reading);
            let sample = Sample {
                cores: last.and_then(|last| cores(last, reading)),
                ram: None,
                received_bytes: total(&reply["nic_details"], "rx_octets"),
                sent_bytes: total(&reply["nic_details"], "tx_octets"),
            };
            samples.by_node.extend((!reply.is_null()).then(|| (node.clone(), sample)));
            if samples.failure.as_ref().is_some_and(|it| it.kind == ErrorKind::Never) {
                break;
            }
        }
        samples
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_needs_two_readings_of_one_counter() {
        let then = Instant::now();
        let after = |before, after| cores((then, before), (then + INTERVAL, after));
        assert_eq!(after(Some(10.0), Some(100.0)), Some(1.5));
        assert_eq!([after(Some(10.0), Some(2.0)), after(None, Some(2.0)), after(Some(1.0), None)], [None; 3]);
    }
}
