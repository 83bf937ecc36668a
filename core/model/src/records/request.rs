//! A node request.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::json;
use slipway_types::{LabelName, Name, NodeId, PoolId, ProviderName, RequestFacts, RequestId, TenantName};

use super::{BackingOrder, Record, Report, identity, if_fitting, null_as_default, odd_request};
use crate::text::short;
use crate::time::Time;
use crate::{Document, Draft};

/// The largest request that is served. What we add to it must not make it too large to read.
pub const MAX_REQUEST_BYTES: usize = crate::MAX_RECORD_BYTES / 2;
/// The `requestor` of the requests that launchers make for `min-ready`.
pub const MIN_READY_REQUESTOR: &str = "NodePool:min-ready";

/// The stage of a request's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RequestState {
    /// The request waits for a pool.
    Requested,
    /// A pool has accepted the request, and is gathering its nodes.
    Pending,
    /// The request's nodes are ready.
    Fulfilled,
    /// Every pool has declined the request.
    Failed,
}

impl fmt::Display for RequestState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A node request's record.
#[derive(Clone, Debug, Deserialize)]
pub struct Request {
    /// The stage of its life.
    pub state: RequestState,
    /// The labels, one for each node. Zuul pairs them with `nodes` by position.
    #[serde(rename = "node_types")]
    pub labels: Vec<LabelName>,
    /// The nodes of a fulfilled request.
    #[serde(default, deserialize_with = "null_as_default")]
    pub nodes: Vec<NodeId>,
    /// The pools that have declined the request.
    #[serde(default, deserialize_with = "null_as_default")]
    pub declined_by: Vec<PoolId>,
    reuse: Option<bool>,
    /// Who made the request.
    pub requestor: Option<Name>,
    /// The provider that is preferred. Any other may serve the request too.
    pub provider: Option<ProviderName>,
    /// Orders requests of the same priority. Lower comes first.
    #[serde(default, deserialize_with = "null_as_default")]
    pub relative_priority: i64,
    /// The id of Zuul's event, for logs.
    pub event_id: Option<Name>,
    /// When the request was made, by the requestor's clock.
    #[serde(rename = "created_time", default, deserialize_with = "if_fitting")]
    pub created: Option<Time>,
    /// The tenant that is charged.
    #[serde(rename = "tenant_name")]
    pub tenant: Option<TenantName>,
    /// A field whose meaning is not clear. Such a request has no labels here, and fails.
    #[serde(skip)]
    pub flaw: Option<String>,
    /// Set if Slipway has made the request for a backing node.
    #[serde(skip)]
    pub order: Option<Box<BackingOrder>>,
    /// The whole record.
    #[serde(skip)]
    pub document: Document,
}

impl Record for Request {
    fn parse(name: &str, document: Document) -> Result<Self, String> {
        if !matches!(name.split_once('-'), Some((priority, rest)) if priority.len() == 3 && !rest.contains('-'))
        {
            return Err("its name is not a priority of three characters, a hyphen and a number".to_owned());
        }
        let request: Self = document.view().or_else(|error| Self::parse_odd(&document).ok_or(error))?;
        Ok(Self { order: BackingOrder::of(request.requestor.as_deref(), &document), document, ..request })
    }
}

impl Request {
    fn parse_odd(document: &Document) -> Option<Self> {
        let mut draft = document.edit();
        let flaw = odd_request::mend(&mut draft);
        let request: Self = Document::new(&draft.to_bytes()).ok()?.view().ok()?;
        match (&flaw, request.state) {
            (None, _) => Some(request),
            (_, RequestState::Requested | RequestState::Failed) => {
                Some(Self { flaw, labels: Vec::new(), ..request })
            }
            // Nodes may depend on it, in ways that cannot be read.
            _ => None,
        }
    }

    /// Whether spare nodes will do.
    pub fn may_reuse(&self) -> bool {
        self.reuse.unwrap_or(true)
    }

    /// Whether a launcher made the request, for `min-ready`.
    pub fn is_min_ready(&self) -> bool {
        self.requestor.as_deref() == Some(MIN_READY_REQUESTOR)
    }

    /// Whether the record leaves too little room for what launchers add to it.
    pub fn is_too_large(&self) -> bool {
        self.document.size() > MAX_REQUEST_BYTES
    }

    /// Whether the request is neither fulfilled nor failed.
    pub fn is_open(&self) -> bool {
        matches!(self.state, RequestState::Requested | RequestState::Pending)
    }

    /// The request as a driver's templates see it.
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

    /// The name of Zuul's job, cut short if it is overlong.
    pub fn job(&self) -> Option<Name> {
        self.document.get("requestor_data")["job_name"].as_str().map(short)
    }

    /// When the state was set, by the writer's clock.
    pub fn state_time(&self) -> Option<Time> {
        self.document.get("state_time").as_f64().map(Time::from_seconds)
    }

    /// Since when it has been open, given when it was first `seen`. A min-ready request has no `created_time`, and
    /// each hand-back renews the time of its state.
    pub fn open_since(&self, seen: Time) -> Time {
        self.created.unwrap_or_else(|| self.state_time().map_or(seen, |written| written.min(seen)))
    }

    /// The request's `report`, if it has one. Nodepool drops the key when it rewrites a request.
    pub fn report(&self) -> Option<Report> {
        serde_json::from_value(self.document.edit().get("report")).ok()
    }

    /// A copy of the record in a new state.
    pub fn edit(&self, state: RequestState, now: Time) -> RequestDraft {
        RequestDraft::complete(self.document.edit(), state, now)
    }
}

/// A request on its way into ZooKeeper.
pub struct RequestDraft(pub Draft);

impl RequestDraft {
    /// A new request in state `requested`.
    pub fn new(labels: &[LabelName], requestor: &str, now: Time) -> Self {
        let mut draft = Draft::default();
        draft.set("node_types", labels).set("requestor", requestor);
        draft.set("event_id", uuid::Uuid::new_v4().simple().to_string());
        Self::complete(draft, RequestState::Requested, now)
    }

    /// A new request for a backing node with this label.
    pub fn for_backing(label: &LabelName, order: &BackingOrder, now: Time) -> Self {
        let mut request = Self::new(std::slice::from_ref(label), &identity(&order.provider), now);
        request.0.set("requestor_data", order).set("created_time", now);
        request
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

    /// Sets the pools that have declined, and their reasons.
    pub fn declined_by(mut self, pools: &[PoolId], report: &Report) -> Self {
        self.0.set("declined_by", pools).set("report", report);
        self
    }

    /// Sets the request's nodes, and the report on them.
    pub fn answered_by(mut self, nodes: &[NodeId], report: &Report) -> Self {
        self.0.set("nodes", nodes).set("report", report);
        self
    }
}
