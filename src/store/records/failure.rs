//! Why pools declined a request. It outlasts the request, which Zuul deletes at once.

use serde::{Deserialize, Serialize};
use slipway_driver::{Name, RequestId};

use super::{PoolKey, Record, Request};
use crate::store::Document;
use crate::time::Time;

/// Text from a request can be of any length.
const LONGEST_NAME: usize = 256;
const MOST_LABELS: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    #[serde(flatten)]
    pub about: About,
    /// Of the last decline.
    pub time: Time,
    /// If not, pools that offer its labels were still to answer, and one may have served it.
    pub failed: bool,
    pub declined: Vec<Decline>,
}

/// What people know a request by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct About {
    pub request: RequestId,
    pub labels: Vec<Name>,
    pub tenant: Option<Name>,
    pub job: Option<Name>,
    pub event: Option<Name>,
    pub created: Option<Time>,
}

impl About {
    pub fn new(id: &RequestId, request: &Request) -> Self {
        let short = |text: &str| Name::from(String::from_iter(text.chars().take(LONGEST_NAME)));
        Self {
            request: id.clone(),
            labels: request.labels.iter().take(MOST_LABELS).map(|label| short(label)).collect(),
            tenant: request.tenant.as_deref().map(short),
            job: request.document.edit().get("requestor_data")["job_name"].as_str().map(short),
            event: request.event_id.as_deref().map(short),
            created: request.created,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decline {
    #[serde(flatten)]
    pub pool: PoolKey,
    pub kind: Name,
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
    /// One that is known only from the request.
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
