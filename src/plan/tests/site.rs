//! The site's id, restores of ZooKeeper, and names that a stranger has taken.

use std::time::Duration;

use serde_json::json;
use slipway_driver::{Error, ErrorKind};

use super::scene::{Held, NOTHING, Scene};
use crate::plan::Work;
use crate::store::{Found, Key};

const DISCARD: &str =
    "it cannot be used: it dates from before a restore of ZooKeeper, and a job may have used it";

fn restored(scene: &mut Scene) -> &mut Scene {
    let site = json!({"id": "new", "restored": scene.now});
    scene.put(Key::site(), site, Held::No, false)
}

#[test]
fn nothing_is_launched_until_the_tree_has_an_id_that_can_be_trusted() {
    let mut scene = Scene::pool("");
    scene.request("200-1", "a", json!({})).own.restored_site = Some("site".into());
    assert_eq!(scene.steps(), ["new site, restored: true"]);
    assert_eq!(
        scene.put_found(Key::site(), &Found::Missing, Held::No).steps(),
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
    scene.spare("1", "a").request("200-1", "a", json!({})).own.unaudited.insert("p".into());
    assert_eq!(scene.steps(), NOTHING);
    scene.own.unaudited.clear();
    assert_eq!(scene.steps(), ["fulfil 200-1: 1"]);
}

#[test]
fn a_name_that_is_taken_costs_no_attempt_and_deletes_nothing() {
    let mut scene = Scene::pool("");
    let error = Error::new(ErrorKind::NameTaken, "taken");
    let failed = Work::LaunchFailed { error, failures: Default::default(), spent: Duration::ZERO };
    scene.pending("200-1", "a", Held::ByUs).building("1", Some("200-1"), Some(failed));
    assert_eq!(scene.steps(), ["hand back 200-1 [taken], remove 1"]);
}
