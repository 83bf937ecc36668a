//! Ready nodes that may have died.

use serde_json::json;
use slipway_types::{Error, ErrorKind};

use super::scene::{Held, NOTHING, Scene};
use crate::{Check, NodeWork};

fn scene(top: &str) -> Scene {
    let mut scene = Scene::with(top, &[("p", "labels: [{name: a, checked: true}]")]);
    scene.spare("1", "a").spare("2", "a").spare("3", "a");
    scene
}

impl Scene {
    fn checking(&mut self, id: &str) -> &mut Self {
        self.state.checks.insert(id.into(), Check { began: self.now, outcome: None });
        self
    }

    fn checked(&mut self, id: &str, error: Option<ErrorKind>) -> &mut Self {
        let result = error.map_or(Ok(Box::default()), |kind| Err(Error::new(kind, "oops")));
        let began = self.state.checks.get(id).map_or(self.now, |check| check.began);
        self.state.checks.insert(id.into(), Check { began, outcome: Some((self.now, result)) });
        self
    }
}

#[test]
fn a_node_is_handed_over_only_after_a_check_that_began_after_the_request() {
    let mut scene = scene("");
    scene.checked("1", None).after(1).request("200-1", "a", json!({})).request("200-2", "a", json!({}));
    assert_eq!(scene.steps(), ["check 1", "check 2"]);
    assert_eq!(scene.checking("1").checking("2").steps(), NOTHING);
    assert_eq!(scene.checked("2", None).steps(), ["fulfil 200-2: 2"]);
    assert_eq!(scene.waits(), ["200-1 p/x: its ready nodes are being checked"]);
    assert_eq!(scene.checked("1", None).after(2).steps(), ["check 1", "check 2"]);
}

#[test]
fn a_dead_node_is_deleted_and_the_next_is_tried() {
    let mut scene = scene("");
    scene.request("200-1", "a", json!({})).checked("1", Some(ErrorKind::Gone));
    assert_eq!(scene.steps(), ["delete 1 [it cannot be used: oops]", "check 2"]);
}

#[test]
fn an_unreachable_backend_costs_no_node() {
    let mut scene = scene("");
    assert_eq!(
        scene.request("200-1", "a", json!({})).checked("1", Some(ErrorKind::Outage)).steps(),
        ["check 2"]
    );
    assert_eq!(scene.after(2).steps(), ["check 1", "check 2"]);
}

#[test]
fn a_slow_check_brings_in_all_other_spares() {
    let mut scene = scene("");
    assert_eq!(scene.request("200-1", "a", json!({})).checking("1").after(1).steps(), ["check 2", "check 3"]);
    assert_eq!(scene.checking("2").checking("3").checked("3", None).after(1).steps(), ["fulfil 200-1: 3"]);
}

#[test]
fn checks_that_end_far_apart_still_add_up() {
    let mut scene = Scene::pool("labels: [{name: a, checked: true}]");
    scene.pending("200-1", "aa", Held::ByUs);
    for id in ["1", "2"] {
        scene.node(id, "a", "ready", Held::ByUs, json!({"allocated_to": "200-1"})).checking(id);
    }
    assert_eq!(scene.checked("1", None).after(60).steps(), NOTHING);
    assert_eq!(scene.checked("2", None).steps(), ["fulfil 200-1: 1 2"]);
}

#[test]
fn a_request_under_check_keeps_its_tenants_room() {
    let mut scene = scene("tenant-resource-limits: [{tenant-name: t, max-servers: 1}]");
    scene.request("200-1", "a", json!({"tenant_name": "t"})).request(
        "200-2",
        "a",
        json!({"tenant_name": "t"}),
    );
    assert_eq!(scene.steps(), ["check 1"]);
}

#[test]
fn a_node_that_waited_for_its_sibling_is_checked_last() {
    let mut scene = Scene::pool("labels: [{name: a, checked: true}]");
    scene.pending("200-1", "aa", Held::ByUs).node(
        "1",
        "a",
        "ready",
        Held::ByUs,
        json!({"allocated_to": "200-1"}),
    );
    assert_eq!(
        scene.building("2", Some("200-1"), Some(NodeWork::Launched(Box::default()))).steps(),
        ["check 1"]
    );
    assert_eq!(scene.checked("1", None).steps(), ["fulfil 200-1: 1 2"]);
    assert_eq!(
        scene.checked("1", Some(ErrorKind::Gone)).steps(),
        ["hand back 200-1 [oops], release 1, release 2"]
    );
}

#[test]
fn only_spare_suspects_are_checked() {
    let mut scene = scene("");
    scene.in_use("4", "a", "t").state.suspects = ["2".into(), "4".into(), "5".into()].into();
    assert_eq!(scene.steps(), ["check 2"]);
}
