//! `/health`. A provider that is down or an open breaker is shown and fails nothing, since a restart would not mend it.

use http::StatusCode;
use serde_json::{Map, json};
use slipway_launcher::View;
use slipway_planner::ProviderHealth;
use slipway_planner::explain::BreakerLine;

use super::{JSON, Reply, reply};

pub(super) fn problems(view: &View, refused_reload: Option<String>) -> Vec<String> {
    let lost = view.mirror.as_ref().err().map(|why| format!("ZooKeeper is out of reach: {why}"));
    let refused = refused_reload.map(|why| format!("the configuration on disk is not in force: {why}"));
    lost.into_iter().chain(refused).collect()
}

pub(super) fn report(view: &View, refused_reload: Option<String>) -> Reply {
    let problems = problems(view, refused_reload);
    let providers = view.state.providers.iter().map(|(name, health)| {
        let mut provider = json!({"state": health.name()});
        if let ProviderHealth::Down { since, message, .. } = health {
            provider["since"] = json!(since);
            provider["reason"] = json!(view.config.webapp.details.then_some(message));
        }
        (name.to_string(), provider)
    });
    let status = if problems.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let breakers = Vec::from_iter(BreakerLine::all(view.state, view.config.webapp.details));
    let providers = Map::from_iter(providers);
    let body = json!({"ok": problems.is_empty(), "problems": problems, "providers": providers, "breakers": breakers});
    reply(status, JSON, body.to_string())
}
