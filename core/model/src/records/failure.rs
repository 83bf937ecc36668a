//! Why pools declined a request. It outlasts the request, which Zuul deletes at once.

use serde::{Deserialize, Serialize};
use slipway_types::{LabelName, Name, RequestId, TenantName};

use super::{PoolKey, Record, Request};
use crate::Document;
use crate::text::short;
use crate::time::Time;

const MAX_LABELS: usize = 100;

/// The declines of one request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// The request.
    #[serde(flatten)]
    pub about: About,
    /// The time of the last decline.
    pub time: Time,
    /// The request has failed. If not, other pools were still to answer, and one may have served it.
    pub failed: bool,
    /// Each pool's reason.
    pub declined: Vec<Decline>,
}

/// What people know a request by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct About {
    /// The request's id.
    pub request: RequestId,
    /// The labels that it asks for.
    pub labels: Vec<LabelName>,
    /// The tenant that is charged.
    pub tenant: Option<TenantName>,
    /// The name of Zuul's job.
    pub job: Option<Name>,
    /// The id of Zuul's event.
    pub event: Option<Name>,
    /// When the request was made, by the requestor's clock.
    pub created: Option<Time>,
}

impl About {
    /// Describes a request, cutting overlong texts short.
    pub fn new(id: &RequestId, request: &Request) -> Self {
        Self {
            request: id.clone(),
            labels: request.labels.iter().take(MAX_LABELS).map(|label| short(label).into()).collect(),
            tenant: request.tenant.as_deref().map(|tenant| short(tenant).into()),
            job: request.job(),
            event: request.event_id.as_deref().map(short),
            created: request.created,
        }
    }
}

/// One pool's reason for declining.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decline {
    /// The pool.
    #[serde(flatten)]
    pub pool: PoolKey,
    /// The reason's kind, such as `missing-label`.
    pub kind: Name,
    /// The reason, with the backend's words.
    pub reason: String,
    /// The reason without the backend's words.
    pub summary: String,
}

impl Record for Failure {
    fn parse(_name: &str, document: Document) -> Result<Self, String> {
        document.view()
    }
}

impl Decline {
    /// A decline that is known only from the request's record.
    pub fn by_another(pool: PoolKey, reason: String) -> Self {
        Self { pool, kind: "declined".into(), reason, summary: "it has declined".to_owned() }
    }

    /// Keeps the first decline of each pool.
    pub fn merge(known: &mut Vec<Self>, more: impl IntoIterator<Item = Self>) {
        for decline in more {
            if !known.iter().any(|it| it.pool == decline.pool) {
                known.push(decline);
            }
        }
    }
}
