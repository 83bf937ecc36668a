// Asks for status.json again and again, and draws it. Ages go by the launcher's clock, not the browser's.

import { badge, chart, duration, element, link, name, names, number, poolName, quiet, sum, table, use } from "./status-parts.js";

const REFRESH_MS = 2000;
const TIMEOUT_MS = 8000;
const RECENT_SECONDS = 3600;
const MOST_HOLDERS = 10;
const USUAL_RESOURCES = { instances: "Servers", cores: "Cores", ram: "RAM (GiB)" };
// The worst first.
const POOL_TONES = { down: "bad", unregistered: "bad", starting: "warn", drained: "warn", paused: "warn", up: "good" };
const NODE_TONES = { ready: "good", init: "busy", building: "busy", hold: "warn", failed: "bad", aborted: "bad" };
const FAULTS = ["backend-unreachable", "backend-failing", "outage", "unschedulable", "label-unusable", "no-pool", "pool-restarting", "abandoned"];
const PROGRESS = ["launching", "accepted", "imminent", "checking", "locked", "other-pool"];
const POOL_NOTES = {
  down: "The backend is unreachable",
  unregistered: "No launcher runs it",
  drained: "An admin has drained it",
  paused: "A request is waiting for room in it, or for a circuit breaker",
};

const byId = (id) => document.getElementById(id);
let now = 0;
let lastSeen = null;

const age = (time) => duration(now - time);
const kind = ({ kind }) => badge(FAULTS.includes(kind) ? "bad" : PROGRESS.includes(kind) ? "busy" : "warn", kind);
const brief = (seconds) => (seconds < 10 ? `${seconds.toFixed(1)} s` : duration(seconds));
const nodeCount = (pools) => sum(pools.flatMap((pool) => Object.values(pool.nodes)));

// Leaves alone what has not changed or is being copied, and keeps the keyboard's place.
function show(id, ...children) {
  const [part, selection, focus] = [byId(id), getSelection(), document.activeElement];
  const fresh = part.cloneNode();
  fresh.append(...children);
  if (fresh.isEqualNode(part) || (!selection.isCollapsed && part.contains(selection.anchorNode))) return;
  const focused = part.contains(focus) && focus.href;
  part.replaceChildren(...fresh.childNodes);
  [...part.querySelectorAll("a")].find((it) => it.href === focused)?.focus({ preventScroll: true });
}

function summary({ queued, launching, groups, pools, failures }) {
  const tile = (label, value, tone) => element("div", "tile", quiet(label), element("strong", tone, value));
  const working = pools.filter((pool) => ["up", "paused"].includes(pool.state)).length;
  const lastFailure = failures[0]?.declined_at;
  return [
    tile("Queued", number(queued)),
    tile("Being launched", number(launching)),
    tile("Longest wait", groups.length ? age(Math.min(...groups.map((group) => group.since))) : "none"),
    tile("Pools working", `${working} of ${pools.length}`, working && working === pools.length ? "good" : "bad"),
    tile("Nodes", number(nodeCount(pools))),
    tile("Last failure", lastFailure ? `${age(lastFailure)} ago` : "none", now - lastFailure < RECENT_SECONDS && "bad"),
  ];
}

function useColumns() {
  const others = ({ used, limits }) =>
    Object.keys(limits).filter((it) => !(it in USUAL_RESOURCES)).map((it) => use(it, used, limits, `${it} `));
  const column = ([resource, heading]) => [heading, (row) => use(resource, row.used, row.limits)];
  return [...Object.entries(USUAL_RESOURCES).map(column), ["Other limits", others]];
}

function poolsTable(pools) {
  const rank = (pool) => Object.keys(POOL_TONES).indexOf(pool.state);
  const runBy = (pool) => pool.launchers.length && [pool.driver ?? "Nodepool", pool.launchers.join(", ")].join(" on ");
  const backend = ({ backend_used: used, backend_limits: limits }) => {
    const fullness = (resource) => (used[resource] ?? 0) / limits[resource] || 0;
    const [tightest] = Object.keys(limits).sort((a, b) => fullness(b) - fullness(a));
    return tightest && use(tightest, used, limits, `${USUAL_RESOURCES[tightest] ?? tightest} `);
  };
  const notes = (pool) => {
    const [note, nodes] = [pool.reason ?? POOL_NOTES[pool.state], Object.entries(pool.nodes)];
    return [
      note && element("div", POOL_TONES[pool.state], note),
      quiet(nodes.map(([state, count]) => `${number(count)}\u00a0${state}`).join(", ") || "no nodes"),
    ];
  };
  return table([...pools].sort((a, b) => rank(a) - rank(b)), "No pool is registered.", [
    ["Pool", (it) => [element("strong", "", poolName(it)), element("div", "quiet", name(runBy(it) || ""))]],
    ["State", (it) => badge(POOL_TONES[it.state], it.state)],
    ...useColumns(),
    ["Backend's quota", backend],
    ["Notes", notes, "prose"],
  ]);
}

const nodesTable = (nodes) =>
  table(nodes, "There are no nodes.", [
    ["Node", (it) => it.id],
    ["State", (it) => badge(NODE_TONES[it.state] ?? "quiet", it.state)],
    ["For", (it) => age(it.since), "number"],
    ["Label", (it) => name(it.label)],
    ["Pool", poolName],
    ["Tenant", (it) => name(it.tenant)],
    ["Waiting for", (it) => it.reason, "prose"],
  ]);

const aboutColumns = [
  ["Labels", (it) => names(it.labels)],
  ["Tenant", (it) => name(it.tenant)],
  ["Job", (it) => name(it.job)],
];

function drawFleet(fleet) {
  show("summary", ...summary(fleet));
  show("queue", table(fleet.groups, "Nothing is waiting.", [
    ["Requests", (it) => element("strong", "", number(it.count)), "number"],
    ["Cause", kind],
    ["Reason", (it) => it.reason, "prose"],
    ["Labels", (it) => names(it.labels)],
    ["Tenants", (it) => names(it.tenants)],
    ["Oldest", (it) => link(it.oldest)],
    ["Waited", (it) => age(it.since), "number"],
  ]));
  byId("longest").hidden = !fleet.requests.length;
  show("requests", table(fleet.requests, "", [
    ["Request", (it) => link(it.request)],
    ["Waited", (it) => age(it.since), "number"],
    ...aboutColumns,
    ["Reason", (it) => it.reason, "prose"],
  ]));
  byId("drains-part").hidden = !fleet.drains.length;
  show("drains", table(fleet.drains, "", [
    ["Drained", (it) => element("strong", "", it.pool ? poolName(it) : name(it.provider ?? `host ${it.host}`))],
    ["By", (it) => name(it.by)],
    ["For", (it) => age(it.since), "number"],
    ["Until", (it) => (it.until ? new Date(it.until * 1000).toLocaleString() : "it is resumed")],
    ["Reason", (it) => it.reason, "prose"],
  ]));
  byId("breakers-part").hidden = !fleet.breakers.length;
  show("breakers", table(fleet.breakers, "", [
    ["Pool", (it) => [element("strong", "", poolName(it)), element("div", "quiet", name(it.launcher))]],
    ["Cause", (it) => kind({ kind: it.cause })],
    ["Labels", (it) => names(it.labels)],
    ["Zone", (it) => name(it.zone)],
    ["For", (it) => age(it.since), "number"],
    ["Reason", (it) => it.reason, "prose"],
  ]));
  show("pools", poolsTable(fleet.pools));
  show("tenants", table([...fleet.tenants].sort((a, b) => b.queued - a.queued), "No tenant has limits or nodes.", [
    ["Tenant", (it) => element("strong", "", name(it.name))],
    ["Queued", (it) => number(it.queued), "number"],
    ...useColumns(),
  ]));
  show("failures", table(fleet.failures, "No failure is on record.", [
    ["Request", (it) => link(it.request)],
    ["Ago", (it) => age(it.declined_at), "number"],
    ...aboutColumns,
    ["Reason", (it) => it.answer, "prose"],
  ]));
  const [listed, total] = [fleet.nodes.length, nodeCount(fleet.pools)];
  show("node-count", listed < total ? `${listed} of ${number(total)}, those that may be stuck first` : "");
  show("nodes", nodesTable(fleet.nodes));
}

function drawUnclaimed(providers) {
  byId("unclaimed-part").hidden = !providers.length;
  show("unclaimed", table(providers, "", [
    ["Provider", (it) => element("strong", "", name(it.provider))],
    ["Resources", (it) => number(it.count), "number"],
    ["Such as", (it) => it.names.join(", "), "prose"],
  ]));
}

function drawWaits(waits) {
  const sorted = waits.map((wait) => wait.seconds).sort((a, b) => a - b);
  const within = (share) => brief(sorted[Math.ceil(share * sorted.length) - 1]);
  show("percentiles", waits.length ? `last ${waits.length} here: median ${within(0.5)}, 95% within ${within(0.95)}` : "");
  show("waits", waits.length ? chart(waits, now) : element("p", "quiet", "This launcher has answered no request yet."));
}

// In an outage the last picture is worth keeping, as long as nobody takes it for the present.
function drawState(problems, fleet) {
  if (fleet) lastSeen = new Date();
  const main = document.querySelector("main");
  const old = !fleet && lastSeen ? [`What is shown is ${duration((Date.now() - lastSeen) / 1000)} old`] : [];
  const sentences = [...problems, ...old].map((text) => `${text[0].toUpperCase()}${text.slice(1)}.`);
  show("problems", sentences.length ? element("p", "problem", sentences.join(" ")) : "");
  show("freshness", lastSeen ? `${fleet ? "Updated" : "Stale since"} ${lastSeen.toLocaleTimeString()}` : "No data");
  main.hidden = !lastSeen;
  main.classList.toggle("stale", !fleet);
  document.title = `Slipway: ${fleet ? `${number(fleet.queued)} queued` : "stale"}`;
}

async function get(address) {
  const reply = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (reply.ok) return reply.json();
  const body = await reply.json().catch(() => ({}));
  throw new Error(body.error ?? `status ${reply.status}`);
}

function explanation(it) {
  const facts = [
    `Request ${it.request} for ${it.labels.join(", ")}`,
    it.tenant && `tenant ${it.tenant}`,
    it.job && `job ${it.job}`,
    it.event && `event ${it.event}`,
    it.created && `made ${age(it.created)} ago`,
  ];
  const { holders = [], more_holders: unlisted } = it.pools.find((pool) => pool.holders.length) ?? {};
  const heldBy = `Nodes that use up the limit, the oldest first (${number(holders.length + unlisted)})`;
  return element(
    "article",
    "",
    element("h3", "", it.answer),
    element("p", "quiet", facts.filter(Boolean).join(" · ")),
    element("div", "", table(it.pools, "", [
      ["Pool", poolName],
      ["Launcher", (pool) => pool.launcher],
      ["Cause", kind],
      ["Reason", (pool) => pool.reason, "prose"],
      ["Requests ahead", (pool) => pool.ahead > 0 && number(pool.ahead), "number"],
    ])),
    holders.length > 0 && element("div", "", element("p", "", heldBy), nodesTable(holders.slice(0, MOST_HOLDERS))),
    it.nodes.length > 0 && element("div", "", nodesTable(it.nodes)),
  );
}

// The id is the address's fragment, so an explanation can be passed on as a link.
async function lookUp() {
  const id = location.hash.slice(1);
  byId("explanation").hidden = !id;
  if (!id) return;
  const note = (text) => [element("p", "", text)];
  const found = ({ total, matches }) => {
    if (!total) return note(`Nothing matches ${id}. Requests that were served or cancelled leave no trace.`);
    const more = total > matches.length ? note(`These are ${matches.length} of ${number(total)} matches.`) : [];
    return [...more, ...matches.map(explanation)];
  };
  const parts = await get(`explain.json?id=${id}`).then(found, (error) => note(`No answer: ${error.message}.`));
  if (id === location.hash.slice(1)) show("matches", ...parts);
}

async function refresh() {
  const status = await get("status.json").catch((error) => drawState([`the launcher does not answer (${error.message})`]));
  if (!status) return;
  now = status.now;
  show("launcher", `${status.version} on ${status.launcher}`);
  byId("discreet").hidden = status.details;
  if (status.fleet) {
    drawFleet(status.fleet);
    drawUnclaimed(status.unclaimed);
    drawWaits(status.waits);
  }
  drawState(status.problems, status.fleet);
}

byId("look-up").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = encodeURIComponent(byId("id").value.trim());
});
addEventListener("hashchange", () => {
  show("matches", "");
  lookUp();
  if (location.hash) scrollTo(0, 0);
});

for (;;) {
  if (!document.hidden) await refresh().then(lookUp).catch((error) => drawState([`the page has failed (${error})`]));
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
