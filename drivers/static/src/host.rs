//! One entry of `nodes`, and what a probe's result means for it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use slipway_driver::{Connection, HostId, NodeInfo, PoolName, Result};
use slipway_keyscan::{Answer, Depth, Target};

use crate::trust::Trust;
use crate::unusable::unusable_host;

#[derive(Debug)]
pub(crate) struct Host {
    pub id: HostId,
    pub pool: PoolName,
    pub common: slipway_driver::Host,
    pub connection_type: String,
    pub depth: Depth,
    pub trust: Trust,
    pub timeout: Duration,
    pub python_path: String,
    pub shell_type: Option<String>,
}

/// What goes into the records of a host's slots, or why it should have none.
pub(crate) type Verdict = Result<Arc<NodeInfo>>;

pub(crate) type Probed = Result<Answer, slipway_keyscan::Error>;

impl Host {
    pub fn target(&self) -> Target {
        Target { host: self.id.name.clone(), port: self.id.port, depth: self.depth }
    }

    pub fn is_probed(&self) -> bool {
        self.depth != Depth::Address
    }

    /// `known` has the keys that the site remembers for it. `None` if it needs some, and there are none yet.
    pub fn judge(&self, probed: &Probed, known: Option<&[String]>) -> Option<Verdict> {
        let Answer { address, keys } = match probed {
            Ok(answer) => answer,
            Err(error) => return Some(Err(unusable_host(error.to_string()))),
        };
        let keys = match self.depth {
            Depth::Address => Ok(self.trust.as_written()),
            Depth::Port => Ok(Vec::new()),
            Depth::Keys => self.trust.verify(&self.id.address(), keys, known)?,
        };
        Some(keys.map(|keys| Arc::new(self.info(*address, keys))))
    }

    fn info(&self, address: IpAddr, keys: Vec<String>) -> NodeInfo {
        let name = Some(self.id.name.to_string());
        NodeInfo {
            external_id: name.clone().map(Into::into),
            hostname: name.clone(),
            interface_ip: name,
            public_ipv4: address.is_ipv4().then(|| address.to_string()),
            public_ipv6: address.is_ipv6().then(|| address.to_string()),
            username: Some(self.id.username.to_string()),
            host_keys: Some(keys),
            connection_type: Some(self.connection_type.clone()),
            connection_port: Some(Connection::Port(self.id.port)),
            python_path: Some(self.python_path.clone()),
            shell_type: self.shell_type.clone(),
            ..NodeInfo::default()
        }
    }
}
