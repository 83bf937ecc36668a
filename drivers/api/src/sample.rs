//! What previews and checks use in place of a real request.

use std::sync::Arc;

use serde_json::json;
use slipway_types::{Claim, LabelName, PoolName, RequestFacts, Stamp};

use crate::launch::LaunchSpec;

impl LaunchSpec {
    /// The launch of the first node of a request such as Zuul makes.
    pub fn sample(pool: &PoolName, label: &LabelName) -> Self {
        let request = RequestFacts {
            id: "200-0000000000".into(),
            labels: vec![label.clone()],
            requestor: Some("zuul-scheduler".into()),
            requestor_data: json!({
                "build_set_uuid": "0".repeat(32),
                "tenant_name": "example",
                "pipeline_name": "check",
                "job_uuid": "1".repeat(32),
                "job_name": "example-job",
                "span_info": null,
            }),
            relative_priority: 0,
            event_id: Some("2".repeat(32)),
            created_time: Some(1_700_000_000.0),
            tenant_name: Some("example".into()),
        };
        Self {
            node: "0000000000".into(),
            pool: pool.clone(),
            label: label.clone(),
            request: Arc::new(request),
            zone: None,
            image: None,
            adopted: false,
            slot: None,
            location: Default::default(),
            claim: Claim {
                stamp: Stamp { site: "0".repeat(32).as_str().into(), record: "1700000000000000".into() },
                is_legacy: false,
            },
        }
    }
}
