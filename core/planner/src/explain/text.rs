//! Explanations for a terminal. The answer comes first.

use std::collections::BTreeSet;

use comfy_table::Table;
use comfy_table::presets::NOTHING;
use slipway_model::records::Drain;
use slipway_model::text::line;
use slipway_model::time::Time;
use slipway_types::Resources;

use super::{Explanation, NodeLine, Overview, PoolLine, Quota};

const MAX_HOLDERS: usize = 10;
const MAX_NAMES: usize = 3;

fn ago(time: Time, now: Time) -> String {
    match now.since(time).as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

/// The number with its noun, such as `2 nodes`.
pub fn count(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// Renders rows under a header, each cell on one line.
pub fn table(
    header: impl IntoIterator<Item = impl ToString>,
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header.into_iter().map(|name| name.to_string()));
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| line(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// Renders one request's explanation.
pub fn explanation(it: &Explanation, now: Time) -> String {
    let about = &it.about;
    let facts = [
        Some(format!("Request {} for {}", about.request, about.labels.join(", "))),
        about.tenant.as_ref().map(|tenant| format!("tenant {tenant}")),
        about.job.as_ref().map(|job| format!("job {job}")),
        about.event.as_ref().map(|event| format!("event {event}")),
        about.created.map(|time| format!("made {} ago", ago(time, now))),
        it.declined_at.map(|time| format!("last declined {} ago", ago(time, now))),
    ];
    let mut lines =
        vec![it.answer.clone(), String::new(), Vec::from_iter(facts.into_iter().flatten()).join("; ")];
    let mut shown = BTreeSet::new();
    for PoolLine { pool, launcher, reason, ahead, holders, more_holders, .. } in &it.pools {
        let host = launcher.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
        let ahead = match ahead {
            0 => String::new(),
            1 => "; 1 request is ahead".to_owned(),
            many => format!("; {many} requests are ahead"),
        };
        lines.push(format!("  {pool}{host}: {reason}{ahead}"));
        // A tenant's nodes are the same for every pool.
        if shown.insert(Vec::from_iter(holders.iter().map(|node| &node.id))) {
            lines.extend(holders.iter().take(MAX_HOLDERS).map(|it| format!("    held by {}", node(it, now))));
            let more = holders.len().saturating_sub(MAX_HOLDERS) + more_holders;
            lines.extend((more > 0).then(|| format!("    and {more} more")));
        }
    }
    lines.extend(it.nodes.iter().map(|it| format!("  {}", node(it, now))));
    let backing =
        it.backing.iter().map(|it| format!("\nThe backing node's request: {}", explanation(it, now)));
    Vec::from_iter(lines.iter().map(|text| line(text)).chain(backing)).join("\n")
}

fn node(NodeLine { id, label, pool, state, since, job, reason, .. }: &NodeLine, now: Time) -> String {
    let job = job.as_ref().map(|job| format!(", job {job}")).unwrap_or_default();
    let reason = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    format!("node {id} ({label} in {pool}), {state} for {}{job}{reason}", ago(*since, now))
}

/// Renders the queue by reason, and recent failures.
pub fn overview(it: &Overview, now: Time) -> String {
    let mut parts = vec![format!("{} queued, {} being launched", count(it.queued, "request"), it.launching)];
    let groups = it.groups.iter().map(|it| {
        let mut labels = Vec::from_iter(it.labels.iter().map(|label| &**label).take(MAX_NAMES));
        labels.extend((it.labels.len() > MAX_NAMES).then_some("…"));
        [
            it.count.to_string(),
            it.oldest.to_string(),
            ago(it.since, now),
            labels.join(", "),
            it.reason.clone(),
        ]
    });
    parts.extend(
        (!it.groups.is_empty()).then(|| table(["COUNT", "OLDEST", "WAITED", "LABELS", "REASON"], groups)),
    );
    parts.extend((!it.drains.is_empty()).then(|| drains(&it.drains)));
    let breakers = it.breakers.iter().map(|it| {
        let zone = it.zone.as_ref().map(|zone| format!(" in {zone}")).unwrap_or_default();
        let (labels, reason) = (it.labels.join(", ") + &zone, it.reason.clone().unwrap_or_default());
        [it.pool.to_string(), ago(it.since, now), labels, it.cause.to_string(), reason]
    });
    parts.extend(
        (!it.breakers.is_empty())
            .then(|| table(["OPEN BREAKER", "FOR", "LABELS", "CAUSE", "REASON"], breakers)),
    );
    let failures = it.failures.iter().take(5).map(|Explanation { about, declined_at, answer, .. }| {
        let (job, when) = (about.job.as_deref().unwrap_or("-"), ago(declined_at.unwrap_or(now), now));
        [about.request.to_string(), when, job.to_owned(), answer.clone()]
    });
    parts.extend((!it.failures.is_empty()).then(|| table(["FAILED", "AGO", "JOB", "REASON"], failures)));
    parts.join("\n\n")
}

/// Renders a table of drains.
pub fn drains(drains: &[Drain]) -> String {
    let row = |Drain { target, reason, by, since, until }: &Drain| {
        let until = until.map_or_else(|| "it is resumed".to_owned(), Time::with_date);
        [target.to_string(), by.clone(), since.with_date(), until, reason.clone()]
    };
    table(["DRAINED", "BY", "SINCE", "UNTIL", "REASON"], drains.iter().map(row))
}

/// Renders the tables of tenants, pools, spare nodes and drains.
pub fn quota(Quota { tenants, pools, drains: drained, spares }: &Quota) -> String {
    let tenant_rows = tenants.iter().map(|it| {
        let [servers, cores, ram, other] = uses(&it.used, &it.limits);
        [it.name.to_string(), it.queued.to_string(), servers, cores, ram, other]
    });
    let mut backends = BTreeSet::new();
    let pool_rows = pools.iter().flat_map(|it| {
        let is_new = !it.backend_limits.is_empty() && backends.insert(&it.pool.provider);
        let backend =
            is_new.then(|| (it.pool.provider.to_string(), "backend", &it.backend_used, &it.backend_limits));
        backend.into_iter().chain([(it.pool.to_string(), it.state, &it.used, &it.limits)])
    });
    let pool_rows = pool_rows.map(|(name, state, used, limits)| {
        let [servers, cores, ram, other] = uses(used, limits);
        [name, state.to_owned(), servers, cores, ram, other]
    });
    let tenants = table(["TENANT", "QUEUED", "SERVERS", "CORES", "RAM (MiB)", "OTHER"], tenant_rows);
    let mut parts =
        vec![tenants, table(["POOL", "STATE", "SERVERS", "CORES", "RAM (MiB)", "OTHER"], pool_rows)];
    let spare_rows = spares.iter().map(|it| {
        [
            it.label.to_string(),
            it.ready.to_string(),
            it.booting.to_string(),
            it.target.to_string(),
            it.reason.clone(),
        ]
    });
    parts.extend(
        (!spares.is_empty()).then(|| table(["SPARES OF", "READY", "BOOTING", "TARGET", "WHY"], spare_rows)),
    );
    parts.extend((!drained.is_empty()).then(|| drains(drained)));
    parts.join("\n\n")
}

fn uses(used: &Resources, limits: &Resources) -> [String; 4] {
    const COLUMNS: [&str; 3] = [Resources::INSTANCES, Resources::CORES, Resources::RAM];
    let cell = |name: &str| match limits.get(name) {
        Some(limit) => format!("{} of {limit}", used.amount(name)),
        None => used.amount(name).to_string(),
    };
    let others = BTreeSet::from_iter(used.iter().chain(limits.iter()).map(|(name, _)| &**name));
    let others = others
        .into_iter()
        .filter(|name| !COLUMNS.contains(name))
        .map(|name| format!("{name} {}", cell(name)));
    let [servers, cores, ram] = COLUMNS.map(cell);
    [servers, cores, ram, Vec::from_iter(others).join(", ")]
}
