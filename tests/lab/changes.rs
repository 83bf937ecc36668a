//! Changing a live site: drains, reloads, `plan`, and the ways into held nodes.

mod drains;
mod held;
mod plan;
mod reloads;

use serde_json::Value;

use crate::harness::Site;

/// Runs a command that has to succeed, and reads its output as JSON.
pub async fn json_of(site: &Site, arguments: &[&str]) -> Value {
    let (status, output, errors) = site.run(&[arguments, &["--json"]].concat()).await;
    assert_eq!(status, 0, "{errors}");
    serde_json::from_str(&output).unwrap()
}

/// Runs a command that has to fail with this status, and gives its error output.
async fn refusal_of(site: &Site, arguments: &[&str], expected: i32) -> String {
    let (status, _, errors) = site.run(arguments).await;
    assert_eq!(status, expected, "{arguments:?}: {errors}");
    errors
}

/// A file with these providers, in which `small` has so many spare nodes.
fn config_with(min_ready: u32, providers: &[String]) -> String {
    format!(
        "labels: [{{name: small, min-ready: {min_ready}}}, {{name: big}}, {{name: pod}}, {{name: stuck}}]\nproviders: [{}]",
        providers.join(", ")
    )
}
