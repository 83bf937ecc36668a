//! Fixed hosts.

use std::sync::Arc;

use serde_json::{Value, json};
use slipway_model::{Key, ReadResult};
use slipway_types::{Connection, Error, ErrorKind, NodeInfo, ProviderStatus};

use super::scene::{Held, NOTHING, Scene, host_id};
use crate::ProviderHealth;

const HOSTS: &str = "hosts: [{name: both, labels: ab}, {name: wide, labels: a, slots: 2}]";

fn scene(top: &str, pool: &str) -> Scene {
    let mut scene = Scene::with(top, &[("p", &format!("{HOSTS}, {pool}"))]);
    let well = |name: &str| {
        let (hostname, username) = (Some(name.to_owned()), Some("zuul".to_owned()));
        let info = NodeInfo {
            hostname,
            username,
            connection_port: Some(Connection::Port(22)),
            ..NodeInfo::default()
        };
        (host_id(name), Ok(Arc::new(info)))
    };
    let status = ProviderStatus { hosts: ["both", "wide"].map(well).into(), ..ProviderStatus::default() };
    scene.state.providers.insert("p".into(), ProviderHealth::Up(status));
    scene.state.hosts_to_review.insert("p".into(), ["both", "wide", "old"].map(host_id).into());
    scene
}

fn full_scene(top: &str, pool: &str) -> Scene {
    let mut scene = scene(top, pool);
    scene.slot("1", "both", json!({})).slot("2", "wide", json!({})).slot("3", "wide", json!({"slot": 1}));
    scene
}

impl Scene {
    fn slot(&mut self, id: &str, host: &str, mut changes: Value) -> &mut Self {
        let keys = json!({
            "launcher": "static driver", "hostname": host, "username": "zuul", "connection_port": 22, "ssh_port": 22,
            "slot": 0, "host_keys": [], "type": if host == "both" { json!(["a", "b"]) } else { json!(["a"]) },
            "resources": {"instances": 1, "cores": 1, "ram": 0},
        });
        for (key, value) in keys.as_object().unwrap() {
            changes.as_object_mut().unwrap().entry(key).or_insert(value.clone());
        }
        let held = if changes["state"] == "in-use" { Held::ByThem } else { Held::No };
        self.node(id, "a", "ready", held, changes)
    }

    fn probe(&mut self) -> &mut ProviderStatus {
        let Some(ProviderHealth::Up(status)) = self.state.providers.get_mut("p") else {
            panic!("p is not up")
        };
        status
    }
}

#[test]
fn vacant_slots_get_records_and_whole_hosts_leave_the_review() {
    let mut scene = scene("", "");
    assert_eq!(scene.steps(), ["register both: 0", "register wide: 0 1"]);
    scene.slot("1", "both", json!({})).slot("2", "wide", json!({"state": "in-use"}));
    assert_eq!(scene.steps(), ["register wide: 1"]);
    assert_eq!(scene.plan().reviewed, ["both", "old"].map(|name| ("p".into(), host_id(name))));
}

#[test]
fn free_records_follow_the_configuration_and_busy_ones_are_left() {
    let surplus = "[the configuration has no slot for it]";
    for (host, changes, expected) in [
        ("old", json!({}), format!("delete 3 {surplus}, register wide: 1")),
        ("old", json!({"state": "in-use"}), "register wide: 1".to_owned()),
        ("wide", json!({"slot": null}), "renew 3 as 1".to_owned()),
        ("wide", json!({"slot": 0}), "renew 3 as 1".to_owned()),
        ("wide", json!({"slot": 1, "attributes": {"zone": "west"}}), "renew 3 as 1".to_owned()),
        ("wide", json!({"slot": 7, "state": "in-use"}), String::new()),
        ("both", json!({"slot": 1}), format!("delete 3 {surplus}, register wide: 1")),
        ("both", json!({"slot": 1, "state": "in-use"}), format!("delete 1 {surplus}, register wide: 1")),
        ("both", json!({"state": "in-use"}), format!("delete 1 {surplus}, register wide: 1")),
    ] {
        assert_eq!(
            full_scene("", "").slot("3", host, changes.clone()).steps().join(", "),
            expected,
            "{changes}"
        );
    }
}

#[test]
fn a_bad_host_loses_its_free_records_and_an_unknown_one_keeps_them() {
    let mut scene = full_scene("", "");
    scene.probe().hosts = [(host_id("both"), Err(Error::new(ErrorKind::TryAgain, "silent")))].into();
    assert_eq!(scene.steps(), ["delete 1 [it cannot be used: silent]"]);
}

#[test]
fn a_host_with_several_labels_goes_to_the_label_that_needs_it() {
    assert_eq!(full_scene("", "").request("200-1", "ab", json!({})).steps(), ["fulfil 200-1: 2 1"]);
}

#[test]
fn a_request_waits_for_slots_that_exist_and_is_declined_otherwise() {
    let mut scene = full_scene("", "");
    scene.slot("1", "both", json!({"state": "in-use"})).request("200-1", "aaa", json!({}));
    assert_eq!(scene.steps(), ["pause p/x"]);
    assert_eq!(scene.waits(), ["200-1 p/x: too few slots with label a are free"]);
    assert_eq!(scene.request("200-2", "a", json!({})).steps(), ["fulfil 200-2: 2", "pause p/x"]);
    assert_eq!(scene.after(30).steps(), ["pause p/x"]);

    let declined = "fail 200-1 [p/x: its hosts have too few slots with label b for this request]";
    assert_eq!(full_scene("", "").request("200-1", "bb", json!({})).steps(), [declined]);
}

#[test]
fn no_slot_is_kept_for_a_request_that_needs_a_held_or_a_dead_one() {
    let mut held = full_scene("", "");
    held.slot("3", "wide", json!({"slot": 1, "state": "hold"}));
    let mut dead = scene("", "");
    dead.slot("2", "wide", json!({})).slot("3", "wide", json!({"slot": 1}));
    dead.probe().hosts.insert(host_id("both"), Err(Error::new(ErrorKind::TryAgain, "silent")));
    for (mut scene, node) in [(held, 1), (dead, 2)] {
        scene.request("200-1", "aaa", json!({})).after(30).request("200-2", "a", json!({}));
        assert_eq!(scene.steps(), [&*format!("fulfil 200-2: {node}"), "pause p/x"]);
    }
}

#[test]
fn only_allocated_slots_count_towards_limits_and_none_is_evicted() {
    let tenant = "tenant-resource-limits: [{tenant-name: t, max-servers: 2}]";
    for (top, pool, full) in [(tenant, "", "tenant t"), ("", "max-servers: 2", "pool p/x")] {
        let mut scene = full_scene(top, pool);
        scene.slot("1", "both", json!({"state": "in-use", "tenant_name": "t"}));
        scene.request("200-1", "a", json!({"tenant_name": "t"})).request(
            "200-2",
            "a",
            json!({"tenant_name": "t"}),
        );
        assert_eq!(
            Vec::from_iter(scene.steps().into_iter().filter(|it| it != "pause p/x")),
            ["fulfil 200-1: 2"]
        );
        assert_eq!(
            scene.waits(),
            [format!("200-2 p/x: {full} is full: max-servers is at 2 of 2, and the request needs 1")]
        );
    }
}

#[test]
fn only_the_owner_touches_a_providers_slots() {
    let others: [fn(&mut Scene) -> &mut Scene; 2] = [
        |scene| scene.put(Key::Owner("p".into()), json!({"hostname": "them"}), Held::No, false),
        |scene| scene.peer("p", json!({"hostname": "them"})),
    ];
    for other in others {
        let mut scene = scene("", "");
        other(&mut scene).slot("1", "both", json!({"state": "used"}));
        assert_eq!(scene.steps(), ["unregister"]);
        assert_eq!(scene.plan().standby, [("p".into(), "them".into())].into());
        scene.put_found(Key::Pool("us-PoolWorker.p-x-".into()), &ReadResult::Missing, Held::No);
        assert_eq!(scene.request("200-1", "a", json!({})).steps(), NOTHING);
    }
    let mut scene = full_scene("", "");
    assert_eq!(
        scene.put_found(Key::Owner("p".into()), &ReadResult::Missing, Held::No).steps(),
        ["unregister", "own p"]
    );
}

#[test]
fn another_providers_free_slot_does_not_make_up_a_request() {
    let mut scene = full_scene("", "");
    scene.slot("1", "both", json!({"state": "in-use"})).slot("4", "far", json!({"provider": "n"}));
    assert_eq!(scene.request("200-1", "aaa", json!({})).steps(), ["pause p/x"]);
}
