// Asks for status.json again and again, and draws it.

import * as columns from "./status-columns.js";
import { age, brief, byId, chart, clock, duration, element, get, number, quiet, show, sum } from "./status-parts.js";
import { refreshSearch } from "./status-search.js";
import { PagedTable } from "./status-tables.js";

const REFRESH_MS = 2000;
const TIMEOUT_MS = 8000;
const RECENT_SECONDS = 3600;

const tables = {
  queue: new PagedTable("queue", columns.groups, { ifEmpty: "Nothing is waiting." }),
  requests: new PagedTable("requests", columns.requests, { route: "requests.json" }),
  drains: new PagedTable("drains", columns.drains),
  breakers: new PagedTable("breakers", columns.breakers),
  pools: new PagedTable("pools", columns.pools, { ifEmpty: "No pool is registered." }),
  spares: new PagedTable("spares", columns.spares),
  unclaimed: new PagedTable("unclaimed", columns.unclaimed),
  tenants: new PagedTable("tenants", columns.tenants, { ifEmpty: "No tenant has limits or nodes." }),
  usage: new PagedTable("usage", columns.usage, { ifEmpty: "No node was used, and no request failed." }),
  failures: new PagedTable("failures", columns.failures, { ifEmpty: "No failure is on record.", route: "failures.json" }),
  nodes: new PagedTable("nodes", columns.nodes, { ifEmpty: "There are no nodes.", route: "nodes.json" }),
};

let lastSeen = null;
let usage = null;
let usageUnderWay = null;

const nodeCount = (pools) => sum(pools.flatMap((pool) => Object.values(pool.nodes)));

function summary({ queued, launching, groups, pools, failures }) {
  const tile = (label, value, tone) => element("div", "tile", quiet(label), element("strong", tone, value));
  const wanted = pools.filter((pool) => pool.state !== "switched-off");
  const working = pools.filter((pool) => ["up", "paused"].includes(pool.state)).length;
  const lastFailure = failures[0]?.declined_at;
  return [
    tile("Queued", number(queued)),
    tile("Being launched", number(launching)),
    tile("Longest wait", groups.length ? age(Math.min(...groups.map((group) => group.since))) : "none"),
    tile("Pools working", `${working} of ${pools.length}`, working && working === wanted.length ? "good" : "bad"),
    tile("Nodes", number(nodeCount(pools))),
    tile("Last failure", lastFailure ? `${age(lastFailure)} ago` : "none", clock.now - lastFailure < RECENT_SECONDS && "bad"),
  ];
}

function drawFleet(fleet, unclaimed) {
  const rank = (pool) => Object.keys(columns.POOL_TONES).indexOf(pool.state);
  show(byId("summary"), summary(fleet));
  tables.queue.update(fleet.groups);
  byId("longest").hidden = !fleet.requests.length;
  tables.requests.update(fleet.requests, fleet.queued + fleet.launching);
  for (const [id, rows] of Object.entries({ drains: fleet.drains, breakers: fleet.breakers, spares: fleet.spares, unclaimed })) {
    byId(id).parentElement.hidden = !rows.length;
    tables[id].update(rows);
  }
  tables.pools.update(fleet.pools.toSorted((a, b) => rank(a) - rank(b)));
  tables.tenants.update(fleet.tenants.toSorted((a, b) => b.queued - a.queued));
  tables.failures.update(fleet.failures, fleet.failed);
  tables.nodes.update(fleet.nodes, nodeCount(fleet.pools));
}

function drawWaits(waits) {
  const sorted = waits.map((wait) => wait.seconds).sort((a, b) => a - b);
  const within = (share) => brief(sorted[Math.ceil(share * sorted.length) - 1]);
  show(byId("percentiles"), waits.length > 0 && `last ${waits.length} here: median ${within(0.5)}, 95% within ${within(0.95)}`);
  show(byId("waits"), waits.length ? chart(waits, clock.now) : element("p", "quiet", "This launcher has answered no request yet."));
}

function drawUsage() {
  const { rows, gaps } = usage[byId("period").value];
  const missing = sum(gaps.map(({ from, to }) => to - from));
  show(byId("usage-note"), gaps.length > 0 && `${duration(missing)} of it not recorded`);
  tables.usage.update(rows);
}

async function refreshUsage() {
  try {
    usage = await get("usage.json");
    drawUsage();
  } catch (error) {
    show(byId("usage-note"), element("span", "bad", `Not updated: ${error.message}`));
  }
}

// In an outage the last picture is worth keeping, as long as nobody takes it for the present.
function drawState(problems, fleet) {
  if (fleet) lastSeen = new Date();
  const main = document.querySelector("main");
  const old = !fleet && lastSeen ? [`What is shown is ${duration((Date.now() - lastSeen) / 1000)} old`] : [];
  const sentences = [...problems, ...old].map((text) => `${text[0].toUpperCase()}${text.slice(1)}.`);
  show(byId("problems"), sentences.length > 0 && element("p", "problem", sentences.join(" ")));
  show(byId("freshness"), lastSeen ? `${fleet ? "Updated" : "Stale since"} ${lastSeen.toLocaleTimeString()}` : "No data");
  main.hidden = !lastSeen;
  main.classList.toggle("stale", !fleet);
  document.title = `Slipway: ${fleet ? `${number(fleet.queued)} queued` : "stale"}`;
}

async function refresh() {
  const status = await get("status.json", {}, TIMEOUT_MS).catch((error) => drawState([`the launcher does not answer (${error.message})`]));
  if (!status) return;
  clock.now = status.now;
  show(byId("launcher"), `${status.version} on ${status.launcher}`);
  byId("discreet").hidden = status.details;
  if (status.fleet) {
    drawFleet(status.fleet, status.unclaimed);
    drawWaits(status.waits);
  }
  drawState(status.problems, status.fleet);
  usageUnderWay ??= refreshUsage().finally(() => (usageUnderWay = null));
}

byId("period").addEventListener("change", () => usage && drawUsage());

for (;;) {
  if (!document.hidden) await refresh().then(refreshSearch).catch((error) => drawState([`the page has failed (${error})`]));
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
