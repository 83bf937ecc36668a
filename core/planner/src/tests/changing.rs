//! Spare nodes under changed files and drains, beside other launchers.

use serde_json::json;
use slipway_model::Key;
use slipway_types::ProviderStatus;

use super::scene::{Held, NOTHING, Scene};

/// Label `a` has the recipe `new`, and one spare node with this recipe.
fn scene_with_spare(recipe: Option<&str>) -> Scene {
    let mut scene = Scene::pool("");
    let pool = scene.config.providers.get_mut("p").unwrap().pools.get_mut("x").unwrap();
    pool.labels.get_mut("a").unwrap().recipe = Some("new".into());
    scene.node("1", "a", "ready", Held::No, json!({"slipway_recipe": recipe}));
    scene
}

fn publish_recipe(scene: &mut Scene, recipe: &str) {
    let pool = json!({"id": "p", "labels": {"a": {"recipe": recipe}}});
    let status = json!({"providers": {"p": {"pools": {"x": pool}}}});
    scene.put(Key::LauncherStatus("them".into()), status, Held::No, false);
}

#[test]
fn an_outdated_spare_is_kept_only_for_a_launcher_that_still_has_its_recipe() {
    let mut scene = scene_with_spare(Some("old"));
    scene.slipway_peer("p", json!({"priority": 200})).request("200-1", "a", json!({}));
    publish_recipe(&mut scene, "old");
    assert_eq!(scene.steps(), ["accept 200-1 in p/x: +a"]);
    publish_recipe(&mut scene, "new");
    assert_eq!(
        scene.steps(),
        ["delete 1 [its label has changed since it was made]", "accept 200-1 in p/x: +a"]
    );
}

#[test]
fn a_spare_without_a_recipe_is_used_or_else_given_the_current_one() {
    let mut scene = scene_with_spare(None);
    assert_eq!(scene.steps(), ["record new in 1"]);
    assert_eq!(scene.request("200-1", "a", json!({})).steps(), ["fulfil 200-1: 1"]);
    assert_eq!(scene_with_spare(None).peer("p", json!({})).steps(), NOTHING);
    let mut shared = scene_with_spare(None);
    publish_recipe(shared.slipway_peer("p", json!({})), "new");
    assert_eq!(shared.steps(), ["record new in 1"]);
}

#[test]
fn a_drain_deletes_no_spare_that_nodepool_would_replace() {
    let mut scene = scene_with_spare(Some("new"));
    let drain = json!({"provider": "p", "reason": "disks", "by": "ada", "since": 1, "until": null});
    scene.put(Key::Drain("provider:p".into()), drain, Held::No, false);
    assert_eq!(scene.steps(), ["delete 1 [a drain covers it]", "pause p/x"]);
    assert_eq!(scene.peer("p", json!({"paused": true})).steps(), ["pause p/x"]);
}

#[test]
fn an_accepted_request_starts_over_when_its_label_changes() {
    let mut scene = scene_with_spare(None);
    let node = json!({"slipway_recipe": "old", "allocated_to": "200-1"});
    scene.pending("200-1", "a", Held::ByUs).node("1", "a", "ready", Held::ByUs, node);
    assert_eq!(scene.steps(), ["hand back 200-1 [its label has changed], release 1"]);
}

#[test]
fn a_quota_that_was_taken_away_fails_no_request_just_after_a_drain() {
    let mut scene = Scene::pool("");
    scene.report(ProviderStatus {
        limits: [("instances", 0)].into_iter().collect(),
        ..ProviderStatus::default()
    });
    scene.state.fault_starts.clear();
    let drain = json!({"provider": "p", "reason": "disks", "by": "ada", "since": 1, "until": scene.now});
    scene.put(Key::Drain("provider:p".into()), drain, Held::No, false).request("200-1", "a", json!({}));
    assert_eq!(scene.steps(), ["pause p/x"]);
    assert!(scene.after(600).steps()[0].starts_with("fail 200-1"));
}
