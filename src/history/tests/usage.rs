//! Sums of use, and suggested sizes.

use serde_json::json;
use slipway_driver::{Mishap, MishapKind};
use slipway_launcher::News;

use super::site::*;
use crate::history::usage::By;

#[test]
fn usage_counts_the_part_of_each_node_that_is_within_the_window() {
    let mut site = Site::new();
    site.start_job(1, json!({}))
        .at(HOUR - 10.0)
        .node("9", json!({"state": "ready"}))
        .start_job(2, json!({"tenant_name": "other"}));
    site.request("200-3", json!({"state": "failed", "node_types": ["lint", "lint", "typo"]}));
    site.at(1.5 * HOUR).node("2", json!({"state": "hold"})).at(2.0 * HOUR).end_job("1").at(3.0 * HOUR);

    let keys = "nodes node_hours core_hours ram_gib_hours held_hours wait_median_seconds failures";
    let report = site.usage(By::Tenant, HOUR);
    let rows = Vec::from_iter(
        report["rows"].as_array().unwrap().iter().map(|row| (row["tenant"].clone(), pick(row, keys))),
    );
    let acme = json!([1, 1.0, 2.0, 4.0, 0.0, null, 1]);
    assert_eq!(json!(rows), json!([["acme", acme], ["other", [1, 0.5, 1.0, 2.0, 1.5, 10.0, 0]]]));
    let labels = site.usage(By::Label, HOUR)["rows"].take();
    assert_eq!(
        pick(&labels[0], "label failures idle_hours spare_share cores_peak"),
        json!(["lint", 1, 2.0, 0.0, null])
    );
    assert_eq!(pick(&labels[1], "label failures nodes core_hours"), json!(["typo", 1, 0, null]));
    // Nothing is known of the time since the launcher stopped.
    site.now = 10.0 * HOUR;
    assert_eq!(site.usage(By::Label, HOUR)["rows"][0]["idle_hours"], 2.0);
}

#[test]
fn a_size_is_suggested_from_ten_sampled_jobs_on_and_never_below_what_was_too_little() {
    let mut site = Site::new();
    let mut suggestion_after = |numbers: std::ops::Range<u32>, kind: Option<MishapKind>| {
        for number in numbers {
            let node = number.to_string();
            site.start_job(number, json!({}));
            [0.2, 0.31, 0.1].iter().for_each(|cores| _ = site.sample(&node, Some(*cores), 400.0));
            let mishap = |kind| News::Mishap {
                node: node.as_str().into(),
                mishap: Mishap { kind, detail: String::new() },
            };
            site.pass(kind.map(mishap).into_iter().collect()).end_job(&node);
        }
        pick(&site.usage(By::Label, 0.0)["rows"][0], "cores_suggested ram_suggested")
    };
    assert_eq!(suggestion_after(0..9, None), json!([null, null]));
    assert_eq!(suggestion_after(9..10, None), json!([0.4, 512.0]));
    assert_eq!(suggestion_after(10..11, Some(MishapKind::OutOfMemory)), json!([0.4, 5120.0]));
}
