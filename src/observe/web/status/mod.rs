//! The status page, and its data.

use std::sync::Arc;
use std::time::Duration;

use http::header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY};
use http::{HeaderValue, StatusCode};
use serde::Serialize;
use serde_json::{Value, json};
use slipway_driver::{Name, ProviderName};
use slipway_launcher::View;
use slipway_model::time::Time;
use slipway_planner::explain::{
    Explanation, Fleet, NodeLine, Overview, Page, PoolUse, Quota, RequestLine, SpareUse, TenantUse,
};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, sleep_until};

use super::query::{PAGE_SIZE, Query};
use super::{Reply, Web, health, json_error, json_reply, reply};
use crate::observe::meter::Settled;

const MAX_NODES: usize = 200;
const MAX_UNCLAIMED: usize = 5;
/// In a list of explanations, the most nodes that are named as using up one limit.
const MAX_HOLDERS: usize = 3;
const FRESH_FOR: Duration = Duration::from_secs(1);
/// After a query, the launcher is left alone for this many times as long as the query took.
const REST: u32 = 20;

/// Trusted types make the browser refuse to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// The launcher serves no request while it is looked at, so however many clients there are, they take turns.
#[derive(Default)]
pub struct Turns {
    status: Arc<Mutex<Turn>>,
    look_up: Arc<Mutex<Turn>>,
}

/// The tables that can be too long for `/status.json`.
#[derive(Clone, Copy)]
pub(super) enum Table {
    Nodes,
    Requests,
    Failures,
}

#[derive(Default)]
struct Turn {
    next: Option<Instant>,
    /// All clients share it until the next turn.
    status: Option<Arc<Status>>,
}

#[derive(Serialize)]
struct Status {
    now: Time,
    launcher: Name,
    version: &'static str,
    details: bool,
    problems: Vec<String>,
    waits: Vec<Settled>,
    unclaimed: Vec<Unclaimed>,
    /// The whole fleet's status. `None` while ZooKeeper is out of reach.
    fleet: Option<FleetStatus>,
}

/// The unclaimed resources of one of this launcher's providers.
#[derive(Serialize)]
struct Unclaimed {
    provider: ProviderName,
    count: usize,
    /// The first few.
    names: Vec<String>,
}

#[derive(Serialize)]
struct FleetStatus {
    #[serde(flatten)]
    overview: Overview,
    tenants: Vec<TenantUse>,
    pools: Vec<PoolUse>,
    spares: Vec<SpareUse>,
    requests: Vec<RequestLine>,
    nodes: Vec<NodeLine>,
}

pub(super) fn file(path: &str) -> Option<Reply> {
    const SCRIPT: &str = "text/javascript; charset=UTF-8";
    let (content_type, body) = match path {
        "/" => ("text/html; charset=UTF-8", include_str!("index.html")),
        "/status.css" => ("text/css; charset=UTF-8", include_str!("status.css")),
        "/status.js" => (SCRIPT, include_str!("status.js")),
        "/status-parts.js" => (SCRIPT, include_str!("status-parts.js")),
        "/status-tables.js" => (SCRIPT, include_str!("status-tables.js")),
        "/status-columns.js" => (SCRIPT, include_str!("status-columns.js")),
        "/status-search.js" => (SCRIPT, include_str!("status-search.js")),
        _ => return None,
    };
    let mut reply = reply(StatusCode::OK, content_type, body);
    let headers = [(CONTENT_SECURITY_POLICY, POLICY), (REFERRER_POLICY, "no-referrer")];
    reply.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    Some(reply)
}

impl Web {
    pub(super) async fn status(&self) -> Option<Reply> {
        let mut turn = self.status.status.clone().lock_owned().await;
        if turn.next.is_none_or(|next| next <= Instant::now()) {
            let (refusal, waits) = (self.refused_reload.borrow().clone(), self.meter.waits.list());
            let look = move |view: &View, turn: &mut Turn| {
                turn.status = Some(Arc::new(Status::new(view, refusal, waits)));
            };
            turn = self.take_turn(turn, FRESH_FOR, look).await?.0;
        }
        let status = turn.status.clone()?;
        drop(turn);
        Some(json_reply(&*status))
    }

    /// Explains the requests that match.
    pub(super) async fn look_up(&self, Query { term, part }: Query) -> Option<Reply> {
        let Some(term) = term else {
            return Some(json_error(StatusCode::BAD_REQUEST, "give a request's or an event's id as ?id="));
        };
        self.ask(move |fleet| {
            let Page { total, mut rows } = Page::of(fleet.look_up(&term), part, |id| fleet.explain(&id));
            for pool in rows.iter_mut().filter(|_| total > 1).flat_map(|it: &mut Explanation| &mut it.pools) {
                pool.more_holders += pool.holders.drain(MAX_HOLDERS.min(pool.holders.len())..).count();
            }
            json!({"total": total, "matches": rows})
        })
        .await
    }

    pub(super) async fn table(&self, table: Table, Query { term, part }: Query) -> Option<Reply> {
        self.ask(move |fleet| match table {
            Table::Nodes => json!(fleet.notable_nodes(term.as_ref(), part)),
            Table::Requests => json!(fleet.longest_waiting(term.as_ref(), part)),
            Table::Failures => json!(fleet.recent_failures(term.as_ref(), part)),
        })
        .await
    }

    async fn ask(&self, question: impl FnOnce(&Fleet) -> Value + Send + 'static) -> Option<Reply> {
        let turn = self.status.look_up.clone().lock_owned().await;
        sleep_until(turn.next.unwrap_or_else(Instant::now)).await;
        let look = move |view: &View, _: &mut Turn| fleet(view).map(|fleet| question(&fleet));
        Some(match self.take_turn(turn, Duration::ZERO, look).await?.1 {
            Ok(answer) => json_reply(&answer),
            Err(why) => {
                json_error(StatusCode::SERVICE_UNAVAILABLE, &format!("ZooKeeper is out of reach: {why}"))
            }
        })
    }

    /// The turn goes along to the launcher, so that it counts even if the client hangs up meanwhile.
    async fn take_turn<T: Send + 'static>(
        &self,
        mut turn: OwnedMutexGuard<Turn>,
        least_rest: Duration,
        look: impl FnOnce(&View, &mut Turn) -> T + Send + 'static,
    ) -> Option<(OwnedMutexGuard<Turn>, T)> {
        let timed = move |view: &View| {
            let start = Instant::now();
            let seen = look(view, &mut turn);
            turn.next = Some(Instant::now() + least_rest.max(start.elapsed() * REST));
            (turn, seen)
        };
        self.inspector.query(timed).await
    }
}

impl Status {
    fn new(view: &View, refused_reload: Option<String>, waits: Vec<Settled>) -> Self {
        let fleet = fleet(view).ok().map(|fleet| {
            let Quota { tenants, pools, spares, .. } = fleet.quota(view.config);
            let (requests, nodes) = (
                fleet.longest_waiting(None, 0..PAGE_SIZE).rows,
                fleet.notable_nodes(None, 0..MAX_NODES).rows,
            );
            FleetStatus { overview: fleet.overview(), tenants, pools, spares, requests, nodes }
        });
        let unclaimed =
            view.state.unclaimed.iter().filter(|(_, all)| !all.is_empty()).map(|(provider, all)| {
                let names = all.iter().take(MAX_UNCLAIMED).map(|it| it.external_id.to_string()).collect();
                Unclaimed { provider: provider.clone(), count: all.len(), names }
            });
        Self {
            unclaimed: unclaimed.collect(),
            now: view.now,
            launcher: view.state.hostname.clone(),
            version: env!("CARGO_PKG_VERSION"),
            details: view.config.webapp.details,
            problems: health::problems(view, refused_reload),
            waits,
            fleet,
        }
    }
}

fn fleet<'a>(view: &View<'a>) -> Result<Fleet<'a>, String> {
    Ok(Fleet::new(view.mirror.clone()?, view.now, view.config.webapp.details))
}
