//! Digests of the settings that shape a label's nodes.

use aws_lc_rs::digest::{SHA256, digest};
use serde::Serialize;
use slipway_types::Recipe;

/// Enough that no two versions of a label collide, and short, since each label's is published.
const DIGEST_BYTES: usize = 6;

/// The recipe for these settings, whatever the order of their keys. Nodes store it, so a change to how a driver's
/// settings serialize replaces all of its spare nodes at the upgrade.
pub fn recipe(settings: &impl Serialize) -> Recipe {
    let mut settings = serde_json::to_value(settings).unwrap_or_default();
    settings.sort_all_objects();
    recipe_of_text(&settings.to_string())
}

/// A digest that stands for a long text among a label's settings.
pub fn recipe_of_text(text: &str) -> Recipe {
    let sum = digest(&SHA256, text.as_bytes());
    String::from_iter(sum.as_ref().iter().take(DIGEST_BYTES).map(|byte| format!("{byte:02x}"))).into()
}
