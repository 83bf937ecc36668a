//! What a launcher knows and the records don't show, published so that anyone can work out its decisions.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use slipway_driver::{Name, Resources};

use super::Record;
use crate::store::Document;
use crate::time::Time;

/// A launcher posts one with its tenants, and one for each provider. Each ends with its session.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bulletin {
    /// What its locks are called.
    pub launcher: Name,
    pub hostname: Name,
    pub tenants: BTreeMap<Name, Resources>,
    pub providers: BTreeMap<Name, ProviderFacts>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProviderFacts {
    pub driver: Name,
    pub max_concurrency: Option<u32>,
    pub starting: bool,
    pub outage: Option<Outage>,
    /// The backend's own, less what others use.
    pub limits: Resources,
    /// Recent values of `limits`, each with the time at which it ended.
    pub earlier_limits: Vec<(Time, Resources)>,
    pub pools: BTreeMap<Name, PoolFacts>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    pub since: Time,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolFacts {
    pub id: Name,
    pub priority: i64,
    pub limits: Resources,
    pub ignores_backend_limits: bool,
    pub labels: BTreeMap<Name, LabelFacts>,
    /// For a pool of fixed hosts: how many slots answer to each set of labels.
    pub slots: Option<Vec<(Vec<Name>, u32)>>,
    pub backoffs: Vec<Backoff>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LabelFacts {
    pub cost: Resources,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unmetered: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diskimage: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unusable: Option<Unusable>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unusable {
    pub reason: String,
    pub may_recover: bool,
    #[serde(default)]
    pub since: Time,
}

/// The backend has had no room for a request with these labels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backoff {
    pub labels: Vec<Name>,
    pub reason: String,
    /// How many requests may launch before `until`.
    pub allowance: u32,
    pub until: Time,
    pub refusals: u32,
    pub right_of_way_until: Time,
}

/// A bulletin as the mirror holds it. Few are ever read, so it is parsed only then.
#[derive(Clone, Debug)]
pub struct Posted(pub Document, OnceLock<Option<Bulletin>>);

impl Posted {
    pub fn bulletin(&self) -> Option<&Bulletin> {
        self.1.get_or_init(|| self.0.view().ok()).as_ref()
    }
}

impl Record for Posted {
    fn parse(_name: &str, document: Document) -> Result<Self, String> {
        Ok(Self(document, OnceLock::new()))
    }
}

/// Why a node is still building, in its backend's words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaunchNote {
    pub reason: String,
}

impl Record for LaunchNote {
    fn parse(_name: &str, document: Document) -> Result<Self, String> {
        document.view()
    }
}
