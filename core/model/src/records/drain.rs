//! An admin's pause of a provider, a pool or a static host.

use std::fmt;

use serde::{Deserialize, Serialize};
use slipway_types::{Name, PoolName, ProviderName};

use super::{Node, PoolKey, Record};
use crate::paths::znode_name;
use crate::time::Time;
use crate::{Document, Key};

/// What a drain pauses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum DrainTarget {
    /// One pool.
    Pool {
        /// The pool's provider.
        provider: ProviderName,
        /// The pool's name.
        pool: PoolName,
    },
    /// All of a provider's pools.
    Provider {
        /// The provider's name.
        provider: ProviderName,
    },
    /// All static hosts of one name, whatever their provider, user and port.
    Host {
        /// The host's name, as the configuration has it.
        host: Name,
    },
}

impl DrainTarget {
    /// The key of the target's record. A target has one drain at most.
    pub fn key(&self) -> Key {
        Key::Drain(match self {
            Self::Pool { provider, pool } => znode_name(&["pool", provider, pool]),
            Self::Provider { provider } => znode_name(&["provider", provider]),
            Self::Host { host } => znode_name(&["host", host]),
        })
    }

    /// Whether all of the pool is within the target.
    pub fn has_pool(&self, key: &PoolKey) -> bool {
        match self {
            Self::Pool { provider, pool } => key.provider == *provider && key.pool == *pool,
            Self::Provider { provider } => key.provider == *provider,
            Self::Host { .. } => false,
        }
    }

    /// Whether the target is the host of this name.
    pub fn is_host(&self, name: &str) -> bool {
        matches!(self, Self::Host { host } if **host == *name)
    }

    /// Whether the node is within the target.
    pub fn has_node(&self, node: &Node) -> bool {
        self.has_pool(&node.pool_key()) || node.host.as_ref().is_some_and(|host| self.is_host(&host.name))
    }
}

impl fmt::Display for DrainTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pool { provider, pool } => write!(f, "pool {provider}/{pool}"),
            Self::Provider { provider } => write!(f, "provider {provider}"),
            Self::Host { host } => write!(f, "host {host}"),
        }
    }
}

/// A drain's record. It outlasts the drain by a while, so that launchers know how lately that has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drain {
    /// What is paused.
    #[serde(flatten)]
    pub target: DrainTarget,
    /// The admin's words.
    pub reason: String,
    /// The admin's account and host.
    pub by: String,
    /// When the drain began.
    pub since: Time,
    /// When it ends or has ended. `None` until it is resumed.
    pub until: Option<Time>,
}

impl Drain {
    /// Whether the drain has yet to end.
    pub fn is_active(&self, now: Time) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

impl fmt::Display for Drain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { target, reason, by, until, .. } = self;
        let until = until.map_or_else(|| "it is resumed".to_owned(), Time::with_date);
        write!(f, "{target} is drained by {by} until {until}: {reason}")
    }
}

impl Record for Drain {
    fn parse(_name: &str, document: Document) -> Result<Self, String> {
        document.view()
    }
}
