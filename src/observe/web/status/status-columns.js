// The columns of the page's tables.

import { age, badge, brief, date, element, link, name, names, number, poolName, quiet, use } from "./status-parts.js";

const USUAL_RESOURCES = { instances: "Servers", cores: "Cores", ram: "RAM (GiB)" };
// The worst first.
export const POOL_TONES = {
  down: "bad", unregistered: "bad", starting: "warn", drained: "warn", paused: "warn", up: "good", "switched-off": "quiet",
};
const NODE_TONES = { ready: "good", init: "busy", building: "busy", hold: "warn", failed: "bad", aborted: "bad" };
const REQUEST_TONES = { failed: "bad", fulfilled: "good", pending: "busy", requested: "warn" };
const FATE_TONES = { used: "good", unused: "quiet", held: "warn", unknown: "quiet" };
const FAULTS = ["backend-unreachable", "backend-failing", "outage", "unschedulable", "label-unusable", "no-pool", "pool-restarting", "abandoned"];
const PROGRESS = ["launching", "accepted", "imminent", "checking", "locked", "other-pool"];
const POOL_NOTES = {
  down: "The backend is unreachable",
  unregistered: "No launcher runs it",
  drained: "An admin has drained it",
  paused: "A request is waiting for room in it, or for a circuit breaker",
  "switched-off": "It has max-servers: 0, and takes no requests",
};

const kind = ({ kind }) => badge(FAULTS.includes(kind) ? "bad" : PROGRESS.includes(kind) ? "busy" : "warn", kind);
const ago = (time) => time && Object.assign(element("span", "", `${age(time)} ago`), { title: date(time) });
const decimal = (value) => value != null && value.toLocaleString("en", { minimumFractionDigits: 1, maximumFractionDigits: 1 });

const otherLimits = ({ used, limits }) =>
  Object.keys(limits).filter((it) => !(it in USUAL_RESOURCES)).map((it) => use(it, used, limits, `${it} `));
const uses = [
  ...Object.entries(USUAL_RESOURCES).map(([resource, heading]) => [heading, (row) => use(resource, row.used, row.limits)]),
  ["Other limits", otherLimits],
];

const about = [
  ["Labels", (it) => names(it.labels)],
  ["Tenant", (it) => name(it.tenant)],
  ["Job", (it) => name(it.job)],
];

function tightestQuota({ backend_used: used, backend_limits: limits }) {
  const fullness = (resource) => (used[resource] ?? 0) / limits[resource] || 0;
  const [tightest] = Object.keys(limits).sort((a, b) => fullness(b) - fullness(a));
  return tightest && use(tightest, used, limits, `${USUAL_RESOURCES[tightest] ?? tightest} `);
}

function poolNotes(pool) {
  const [note, nodes] = [pool.reason ?? POOL_NOTES[pool.state], Object.entries(pool.nodes)];
  return [
    note && element("div", POOL_TONES[pool.state], note),
    quiet(nodes.map(([state, count]) => `${number(count)}\u00a0${state}`).join(", ") || "no nodes"),
  ];
}

const runBy = (pool) => pool.launchers.length && [pool.driver ?? "Nodepool", pool.launchers.join(", ")].join(" on ");

export const pools = [
  ["Pool", (it) => [element("strong", "", poolName(it)), element("div", "quiet", name(runBy(it) || ""))]],
  ["State", (it) => badge(POOL_TONES[it.state], it.state)],
  ...uses,
  ["Backend's quota", tightestQuota],
  ["Notes", poolNotes, "prose"],
];

export const tenants = [
  ["Tenant", (it) => element("strong", "", name(it.name))],
  ["Queued", (it) => number(it.queued), "number"],
  ...uses,
];

export const nodes = [
  ["Node", (it) => link(it.id)],
  ["State", (it) => badge(NODE_TONES[it.state] ?? "quiet", it.state)],
  ["For", (it) => age(it.since), "number"],
  ["Label", (it) => name(it.label)],
  ["Pool", poolName],
  ["Tenant", (it) => name(it.tenant)],
  ["Job", (it) => name(it.job)],
  ["Waiting for", (it) => it.reason, "prose"],
];

export const pastNodes = [
  ["Node", (it) => link(it.id)],
  ["Fate", (it) => it.fate && badge(FATE_TONES[it.fate] ?? "bad", it.fate)],
  ["Created", (it) => ago(it.created ?? it.since)],
  ["Ran", (it) => brief(it.run_seconds), "number"],
  ["Label", (it) => name(it.label)],
  ["Pool", poolName],
  ["Tenant", (it) => name(it.tenant)],
  ["Job", (it) => name(it.job)],
];

export const servingNodes = pastNodes.filter(([heading]) => ["Node", "Fate", "Label", "Pool"].includes(heading));

export const groups = [
  ["Requests", (it) => element("strong", "", number(it.count)), "number"],
  ["Cause", kind],
  ["Reason", (it) => it.reason, "prose"],
  ["Labels", (it) => names(it.labels)],
  ["Tenants", (it) => names(it.tenants)],
  ["Oldest", (it) => link(it.oldest)],
  ["Waited", (it) => age(it.since), "number"],
];

export const requests = [
  ["Request", (it) => link(it.request)],
  ["Waited", (it) => age(it.since), "number"],
  ...about,
  ["Reason", (it) => it.reason, "prose"],
];

export const failures = [
  ["Request", (it) => link(it.request)],
  ["Failed", (it) => ago(it.declined_at)],
  ...about,
  ["Reason", (it) => it.answer, "prose"],
];

export const matches = [
  ["Request", (it) => link(it.request)],
  ["State", (it) => badge(REQUEST_TONES[it.state] ?? "quiet", it.state)],
  ["Made", (it) => ago(it.created)],
  ["Failed", (it) => it.state === "failed" && ago(it.declined_at)],
  ...about,
  ["Answer", (it) => it.answer, "prose"],
];

export const poolReasons = [
  ["Pool", poolName],
  ["Launcher", (it) => it.launcher],
  ["Cause", kind],
  ["Reason", (it) => it.reason, "prose"],
  ["Requests ahead", (it) => it.ahead > 0 && number(it.ahead), "number"],
];

export const steps = [
  ["When", (it) => date(it.time)],
  ["What", (it) => it.what, "prose"],
];

export const drains = [
  ["Drained", (it) => element("strong", "", it.pool ? poolName(it) : name(it.provider ?? `host ${it.host}`))],
  ["By", (it) => name(it.by)],
  ["For", (it) => age(it.since), "number"],
  ["Until", (it) => (it.until ? date(it.until) : "it is resumed")],
  ["Reason", (it) => it.reason, "prose"],
];

export const breakers = [
  ["Pool", (it) => [element("strong", "", poolName(it)), element("div", "quiet", name(it.launcher))]],
  ["Cause", (it) => kind({ kind: it.cause })],
  ["Labels", (it) => names(it.labels)],
  ["Zone", (it) => name(it.zone)],
  ["For", (it) => age(it.since), "number"],
  ["Reason", (it) => it.reason, "prose"],
];

export const spares = [
  ["Label", (it) => element("strong", "", name(it.label))],
  ["Ready", (it) => number(it.ready), "number"],
  ["Booting", (it) => number(it.booting), "number"],
  ["Target", (it) => number(it.target), "number"],
  ["Why", (it) => it.reason, "prose"],
];

export const unclaimed = [
  ["Provider", (it) => element("strong", "", name(it.provider))],
  ["Resources", (it) => number(it.count), "number"],
  ["Such as", (it) => it.names.join(", "), "prose"],
];

function size(row, resource, digits) {
  const [peak, asked] = [row[`${resource}_peak`], row[`${resource}_asked`]];
  return peak != null && [peak.toLocaleString("en", { maximumFractionDigits: digits }), asked && quiet(` of ${number(asked)}`)];
}

export const usage = [
  ["Label", (it) => element("strong", "", name(it.label))],
  ["Nodes", (it) => number(it.nodes), "number"],
  ["Median wait", (it) => brief(it.wait_median_seconds), "number"],
  ["95% within", (it) => brief(it.wait_p95_seconds), "number"],
  ["Failed", (it) => element("span", it.failures > 0 && "bad", number(it.failures)), "number"],
  ["By spares", (it) => it.spare_share != null && `${Math.round(it.spare_share * 100)}%`, "number"],
  ["Node hours", (it) => decimal(it.node_hours), "number"],
  ["Core hours", (it) => decimal(it.core_hours), "number"],
  ["Idle hours", (it) => decimal(it.idle_hours), "number"],
  ["Peak cores", (it) => size(it, "cores", 2), "number"],
  ["Peak RAM (MiB)", (it) => size(it, "ram", 0), "number"],
];
