//! Holds `slipway explain`, which has only ZooKeeper to go by, to the answers of the launcher itself.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use slipway_driver::RequestId;
use slipway_launcher::{Inspector, View};
use slipway_planner::explain::Fleet;
use tokio::time::sleep;

use crate::stage::Stage;

const INTERVAL: Duration = Duration::from_secs(2);
/// The two may differ for a moment: a status is published with a delay, and a request reaches the launcher later than
/// its own date.
const MAX_DIFFERENCES_IN_A_ROW: u32 = 4;

pub async fn compare(stage: Stage, inspector: Inspector) -> Infallible {
    let mut streaks = BTreeMap::<RequestId, u32>::new();
    loop {
        sleep(INTERVAL).await;
        let before = std::mem::take(&mut streaks);
        for (request, difference) in inspector.query(differences).await.flatten().unwrap_or_default() {
            let mut state = stage.lock();
            state.note("compared explanations", &request);
            let Some(difference) = difference else { continue };
            let streak = before.get(&request).copied().unwrap_or_default() + 1;
            if streak > MAX_DIFFERENCES_IN_A_ROW {
                state.breach.get_or_insert(format!("explain: request {request} {difference}"));
            }
            streaks.insert(request, streak);
        }
    }
}

/// Each waiting request, with a reason of the launcher's that `explain` lacks. `None` while its writes are under way.
fn differences(view: &View) -> Option<Vec<(RequestId, Option<String>)>> {
    let input = view.input().ok().filter(|_| !view.waiting.is_empty() && view.state.in_flight.is_empty())?;
    let fleet = Fleet::new(input.mirror, input.now, true);
    let compared = view.waiting.iter().filter_map(|waiting| {
        let lines = fleet.explain(&waiting.request)?.pools;
        let mut own = waiting
            .reasons
            .iter()
            .filter(|(pool, reason)| view.state.pools.contains_key(pool) && reason.is_local());
        let missing =
            own.find(|(pool, reason)| !lines.iter().any(|it| it.pool == *pool && *it.kind == *reason.kind()));
        let difference =
            missing.map(|(pool, reason)| format!("waits for {pool}: {reason}, but explain says {lines:?}"));
        Some((waiting.request.clone(), difference))
    });
    Some(compared.collect())
}
