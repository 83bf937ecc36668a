//! The site's id, restores of ZooKeeper, and names that a stranger has taken.

use std::time::Duration;

use serde_json::json;
use slipway_model::time::Time;
use slipway_model::{Baseline, Key, ReadResult};
use slipway_types::{Error, ErrorKind};

use super::scene::{Held, NOTHING, Scene};
use crate::audit::LastSeen;
use crate::{NodeWork, ProviderHealth, Step};

const DISCARD: &str =
    "it cannot be used: it dates from before a restore of ZooKeeper, and a job may have used it";

fn restored(scene: &mut Scene) -> &mut Scene {
    let site = json!({"id": "new", "restored": scene.now});
    scene.put(Key::site(), site, Held::No, false)
}

#[test]
fn nothing_is_launched_until_the_tree_has_an_id_that_can_be_trusted() {
    let mut scene = Scene::pool("");
    scene.request("200-1", "a", json!({})).state.restored_site = Some("site".into());
    assert_eq!(scene.steps(), ["new site, restored: true"]);
    assert_eq!(
        scene.put_found(Key::site(), &ReadResult::Missing, Held::No).steps(),
        ["new site, restored: false"]
    );
    assert_eq!(restored(&mut scene).steps(), ["accept 200-1 in p/x: +a"]);
}

#[test]
fn only_spares_from_before_a_restore_are_discarded() {
    let mut scene = Scene::pool("");
    let made = |scene: &Scene, site| json!({"created_time": scene.now, "slipway_site": site});
    scene.node("1", "a", "ready", Held::No, made(&scene, Some("site")));
    scene.node("2", "a", "ready", Held::No, made(&scene, None));
    restored(scene.after(60)).after(60);
    // Nodepool names no site.
    scene.node("3", "a", "ready", Held::No, made(&scene, None));
    scene.node("4", "a", "ready", Held::No, made(&scene, Some("new")));
    assert_eq!(
        scene.request("200-1", "aaa", json!({})).steps(),
        [
            format!("delete 1 [{DISCARD}]"),
            format!("delete 2 [{DISCARD}]"),
            "accept 200-1 in p/x: 3 4 +a".to_owned()
        ]
    );
}

#[test]
fn a_spare_is_not_handed_out_before_its_providers_resources_have_been_audited() {
    let mut scene = Scene::pool("");
    scene.spare("1", "a").request("200-1", "a", json!({})).state.unaudited.insert("p".into());
    assert_eq!(scene.steps(), NOTHING);
    scene.state.unaudited.clear();
    assert_eq!(scene.steps(), ["fulfil 200-1: 1"]);
}

#[test]
fn a_name_that_is_taken_costs_no_attempt_and_deletes_nothing() {
    let mut scene = Scene::pool("");
    let error = Error::new(ErrorKind::NameTaken, "taken");
    let failed = NodeWork::LaunchFailed { error, failures: Default::default(), spent: Duration::ZERO };
    scene.pending("200-1", "a", Held::ByUs).building("1", Some("200-1"), Some(failed));
    assert_eq!(scene.steps(), ["hand back 200-1 [taken], remove 1"]);
}

#[test]
fn a_spare_is_passed_over_while_another_providers_audit_could_still_show_a_restore() {
    let mut scene = Scene::with("", &[("p", ""), ("q", "labels: []")]);
    scene.spare("1", "a").request("200-1", "a", json!({})).state.unaudited.insert("q".into());
    assert_eq!(scene.after(60).steps(), ["accept 200-1 in p/x: +a"]);
    scene.state.providers.insert(
        "q".into(),
        ProviderHealth::Down { since: scene.now, message: String::new(), is_overdue: false },
    );
    assert_eq!(scene.steps(), ["fulfil 200-1: 1", "pause q/x"]);
}

#[test]
fn a_restore_is_noticed_whichever_id_the_snapshot_has_unless_a_peer_was_first() {
    let steps = |site: Option<serde_json::Value>| {
        let mut scene = Scene::pool("");
        let seen = LastSeen::of(&scene.spare("1", "a").mirror, Time::from_seconds(50.0)).unwrap();
        scene.put_found(Key::Node("1".into()), &ReadResult::Missing, Held::No);
        match site {
            Some(site) => scene.put(Key::site(), site, Held::No, false),
            None => scene.put_found(Key::site(), &ReadResult::Missing, Held::No),
        };
        scene.state.restored_site = seen.restored_site(&scene.mirror);
        scene.steps()
    };
    for site in [Some(json!({"id": "site"})), Some(json!({"id": "older", "restored": 40})), None] {
        assert_eq!(steps(site), ["new site, restored: true"]);
    }
    assert_eq!(steps(Some(json!({"id": "newer", "restored": 60}))), NOTHING);
}

#[test]
fn a_copy_under_another_chroot_gets_its_own_id_and_deletes_none_of_the_originals_resources() {
    let mut scene = Scene::pool("");
    scene.node("1", "a", "deleting", Held::ByUs, json!({"created_time": scene.now, "slipway_site": "site"}));
    scene.put(Key::site(), json!({"id": "site", "chroot": "/"}), Held::No, false);
    assert_eq!(scene.steps(), ["destroy 1"]);
    scene.config.zookeeper.chroot = Some("/staging".into());
    assert_eq!(scene.steps(), ["new site for a copy"]);
    let copy = json!({"id": "copy", "chroot": "/staging", "restored": scene.now, "copied": scene.now});
    assert_eq!(scene.put(Key::site(), copy, Held::No, false).steps(), ["remove 1"]);
}

#[test]
fn no_node_id_is_issued_before_the_launchers_baseline_is_stored() {
    let mut scene = Scene::pool("");
    scene.request("200-1", "a", json!({})).mirror.baseline = Baseline { next_node: 7, at: scene.now };
    let [Step::StoreBaseline(site)] = &scene.plan().steps[..] else { panic!("{:?}", scene.steps()) };
    assert_eq!(site.baselines, [scene.mirror.baseline]);
    assert_eq!(scene.put(Key::site(), json!(site), Held::No, false).steps(), ["accept 200-1 in p/x: +a"]);
}
