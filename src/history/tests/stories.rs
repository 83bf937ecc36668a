//! The stories of nodes and requests, and the search for them.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use slipway_driver::{Mishap, MishapKind};
use slipway_launcher::News;
use slipway_model::time::Time;
use slipway_planner::DeleteReason;
use slipway_planner::explain::{Search, Term};

use super::site::*;
use crate::history::usage::By;
use crate::history::*;

#[test]
fn a_nodes_story_has_its_job_and_its_times_and_the_file_has_no_token() {
    let mut site = Site::new();
    site.at(100.0).start_job(1, json!({})).at(170.0).end_job("1");
    let keys =
        "job project tenant event fate was_spare wait_seconds boot_seconds idle_seconds run_seconds gaps";
    let expected = json!(["unit", "web", "acme", "5be1c0de", "used", false, 10.0, 10.0, 0.0, 60.0, []]);
    assert_eq!(pick(&site.node_story("1"), keys), expected);
    assert_eq!(
        pick(&site.request_story("200-1"), "answer project"),
        json!(["It was fulfilled by p/ci after 10.0 s", "web"])
    );

    assert!(!String::from_utf8_lossy(&std::fs::read(site.path()).unwrap()).contains("s3cret"));
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&site.path()), mode(site.path().parent().unwrap())), (0o600, 0o700));
}

#[test]
fn a_story_outlasts_a_restart_and_shows_the_gap() {
    let mut site = Site::new();
    site.start_job(1, json!({})).start_job(2, json!({})).request("200-3", json!({}));
    let mishap = Mishap { kind: MishapKind::Evicted, detail: "low on memory".into() };
    site.at(50.0).sample("1", Some(1.0), 100.0).pass(vec![News::Mishap { node: "1".into(), mishap }]);
    site.restart_at(500.0).node("2", Value::Null).request("200-3", Value::Null);
    site.at(510.0).sample("1", None, 300.0).end_job("1");

    let story = site.node_story("1");
    let expected = json!(["unit", "It was evicted under its job: low on memory", 10.0, 500.0, [{"from": 50.0, "to": 500.0}]]);
    assert_eq!(pick(&story, "job answer wait_seconds run_seconds gaps"), expected);
    assert_eq!(
        pick(&story, "cores ram"),
        json!([{"asked": 2.0, "mean": 1.0, "peak": 1.0}, {"asked": 4096.0, "mean": 200.0, "peak": 300.0}])
    );
    let lost = json!({"time": 50.0, "what": "Its job lost it, or a part of it: low on memory"});
    assert!(story["steps"].as_array().unwrap().contains(&lost), "{story}");
    let by_mishap = Filter::Term { term: &Term::new("evicted"), details: false };
    assert_eq!(site.read().nodes(by_mishap, Time::EPOCH, 0..9).unwrap().total, 1);
    assert_eq!(pick(&site.node_story("2"), "fate ended run_seconds"), json!(["used", 50.0, 30.0]));
    assert_eq!(site.request_story("200-3")["answer"], "It ended while no launcher was recording");
}

#[test]
fn a_launcher_that_stood_still_leaves_a_gap() {
    let mut site = Site::new();
    site.at(10.0).now = 100.0;
    assert_eq!(site.at(110.0).usage(By::Tenant, 0.0)["gaps"], json!([{"from": 10.0, "to": 100.0}]));
}

#[test]
fn a_request_that_zuul_deleted_before_it_was_read_is_fulfilled_if_its_node_is_used() {
    let mut site = Site::new();
    site.at(1.0)
        .request("200-1", json!({}))
        .request("200-2", json!({}))
        .node("1", json!({"state": "ready"}))
        .at(5.0);
    site.request("200-1", Value::Null).request("200-2", Value::Null).pass(Vec::new());
    site.node("1", json!({"state": "in-use", "allocated_to": "200-1"})).pass(Vec::new());
    assert_eq!(
        ["200-1", "200-2"].map(|id| site.request_story(id)["state"].clone()),
        ["fulfilled", "cancelled"]
    );
    assert_eq!(pick(&site.node_story("1"), "job was_spare wait_seconds"), json!(["unit", true, 4.0]));
}

#[test]
fn later_requests_like_a_waiting_one_have_its_reason() {
    let mut site = Site::new();
    site.at(1.0)
        .request("200-1", json!({}))
        .request("200-2", json!({}))
        .request("200-3", json!({"tenant_name": "other"}));
    site.pass(vec![News::Waits {
        request: "200-1".into(),
        kind: "tenant-limit",
        reason: "acme is full".into(),
    }])
    .at(9.0);
    ["200-1", "200-2", "200-3"]
        .iter()
        .for_each(|id| _ = site.request(id, json!({"state": "fulfilled"})).pass(Vec::new()));
    let kinds = ["200-1", "200-2", "200-3"].map(|id| site.request_story(id)["wait_kind"].clone());
    assert_eq!(json!(kinds), json!(["tenant-limit", "tenant-limit", null]));
}

#[test]
fn each_end_of_a_node_has_its_fate() {
    let mut site = Site::new();
    site.start_job(1, json!({}))
        .start_job(2, json!({}))
        .node("3", json!({"state": "ready"}))
        .node("4", json!({}));
    site.node("1", json!({"state": "hold"})).at(100.0).pass(vec![
        News::Deleting { node: "2".into(), reason: DeleteReason::Abandoned },
        News::Deleting { node: "3".into(), reason: DeleteReason::ReadyAge },
        News::LaunchFailed { node: "4".into(), error: "no such image".into() },
    ]);
    ["1", "2", "3", "4"].iter().for_each(|id| {
        _ = site.node(id, json!({"state": "deleting"})).node(id, Value::Null).pass(Vec::new())
    });
    assert_eq!(
        ["1", "2", "3", "4"].map(|id| site.node_story(id)["fate"].clone()),
        ["held", "abandoned", "unused", "never-ready"]
    );
    assert_eq!(site.node_story("4")["answer"], "It never became ready: no such image");
}

#[test]
fn a_node_that_another_request_takes_forgets_the_first_ones_job() {
    let mut site = Site::new();
    site.at(1.0)
        .request("200-1", json!({}))
        .node("1", json!({"allocated_to": "200-1"}))
        .at(2.0)
        .restart_at(3.0);
    site.request("200-2", json!({"requestor_data": null}))
        .node("1", json!({"allocated_to": "200-2"}))
        .pass(Vec::new());
    assert_eq!(pick(&site.node_story("1"), "request job"), json!(["200-2", null]));
}

#[test]
fn a_search_takes_its_text_as_text_and_jobs_only_with_details() {
    let mut site = Site::new();
    site.start_job(1, json!({"requestor_data": {"job_name": "50%' OR 1"}}))
        .end_job("1")
        .start_job(2, json!({}))
        .end_job("2");
    site.request("200-0", json!({"state": "failed", "created_time": 0})).pass(Vec::new());
    let reader = site.read();
    let ids = |filter| {
        Vec::from_iter(
            reader.requests(filter, Time::EPOCH, 0..9).unwrap().rows.iter().map(|it| it.id.to_string()),
        )
        .join(" ")
    };
    let (term, search) = (
        Term::new("%' or"),
        Search { event: Some("5be1".into()), tenant: Some("acme".into()), ..Search::default() },
    );
    assert_eq!([true, false].map(|details| ids(Filter::Term { term: &term, details })), ["200-1", ""]);
    assert_eq!(ids(Filter::Search(&search)), "200-0 200-2 200-1");
}
