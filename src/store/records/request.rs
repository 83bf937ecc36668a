use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::json;
use slipway_driver::{Name, NodeId, RequestFacts, RequestId};

use super::{Record, Report, if_fitting, null_as_default};
use crate::store::{Document, Draft};
use crate::time::Time;

pub const MIN_READY_REQUESTOR: &str = "NodePool:min-ready";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RequestState {
    Requested,
    Pending,
    Fulfilled,
    Failed,
}

impl fmt::Display for RequestState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Request {
    pub state: RequestState,
    /// One for each node. Zuul pairs them with `nodes` by position.
    #[serde(rename = "node_types")]
    pub labels: Vec<Name>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub nodes: Vec<NodeId>,
    /// Pool ids.
    #[serde(default, deserialize_with = "null_as_default")]
    pub declined_by: Vec<Name>,
    reuse: Option<bool>,
    pub requestor: Option<Name>,
    /// A preference, not a constraint.
    pub provider: Option<Name>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub relative_priority: i64,
    pub event_id: Option<Name>,
    /// By the requestor's clock.
    #[serde(rename = "created_time", default, deserialize_with = "if_fitting")]
    pub created: Option<Time>,
    #[serde(rename = "tenant_name")]
    pub tenant: Option<Name>,
    #[serde(skip)]
    pub document: Document,
}

impl Record for Request {
    fn parse(name: &str, document: Document) -> Result<Self, String> {
        if !matches!(name.split_once('-'), Some((priority, rest)) if priority.len() == 3 && !rest.contains('-'))
        {
            return Err("its name is not a priority of three characters, a hyphen and a number".to_owned());
        }
        Ok(Self { document: document.clone(), ..document.view()? })
    }
}

impl Request {
    pub fn may_reuse(&self) -> bool {
        self.reuse.unwrap_or(true)
    }

    pub fn is_min_ready(&self) -> bool {
        self.requestor.as_deref() == Some(MIN_READY_REQUESTOR)
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, RequestState::Requested | RequestState::Pending)
    }

    pub fn facts(&self, id: &RequestId) -> RequestFacts {
        let all = self.document.edit();
        RequestFacts {
            id: id.clone(),
            labels: self.labels.clone(),
            requestor: self.requestor.clone(),
            requestor_data: all.get("requestor_data"),
            relative_priority: self.relative_priority,
            event_id: self.event_id.as_deref().map(str::to_owned),
            created_time: all.get("created_time").as_f64(),
            tenant_name: self.tenant.clone(),
        }
    }

    /// `None` also if a Nodepool launcher has rewritten the request since, because it drops the key.
    pub fn report(&self) -> Option<Report> {
        serde_json::from_value(self.document.edit().get("report")).ok()
    }

    pub fn edit(&self, state: RequestState, now: Time) -> RequestDraft {
        RequestDraft::complete(self.document.edit(), state, now)
    }
}

/// A request on its way into ZooKeeper.
pub struct RequestDraft(pub Draft);

impl RequestDraft {
    pub fn new(labels: &[Name], requestor: &str, now: Time) -> Self {
        let mut draft = Draft::default();
        draft.set("node_types", labels).set("requestor", requestor);
        draft.set("event_id", uuid::Uuid::new_v4().simple().to_string());
        Self::complete(draft, RequestState::Requested, now)
    }

    /// Zuul reads every request, and raises an error on one that lacks a key.
    fn complete(mut draft: Draft, state: RequestState, now: Time) -> Self {
        for key in ["requestor", "requestor_data", "provider", "event_id", "created_time", "tenant_name"] {
            if !draft.has(key) {
                draft.set(key, ());
            }
        }
        for (key, default) in
            [("declined_by", json!([])), ("reuse", json!(true)), ("relative_priority", json!(0))]
        {
            if draft.get(key).is_null() {
                draft.set(key, default);
            }
        }
        draft.set("state", state).set("state_time", now).set("nodes", [(); 0]);
        Self(draft)
    }

    pub fn declined_by(mut self, pools: &[Name], report: &Report) -> Self {
        self.0.set("declined_by", pools).set("report", report);
        self
    }

    pub fn answered_by(mut self, nodes: &[NodeId], report: &Report) -> Self {
        self.0.set("nodes", nodes).set("report", report);
        self
    }
}
