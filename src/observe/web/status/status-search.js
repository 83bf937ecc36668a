// The search box and its results. What is looked for is the address's fragment, so it can be passed on as a link.

import * as columns from "./status-columns.js";
import { age, byId, date, duration, element, get, link, number, show } from "./status-parts.js";
import { PagedTable, table } from "./status-tables.js";

const MOST_HOLDERS = 10;
// A search of the history by name can take seconds, so each is repeated only after this many times its length.
const REST = 30;

const isPast = (id) => id.startsWith("past");

// Each with its last answer, which outlasts an outage.
const sources = [
  ["found-requests", "explain.json", columns.matches],
  ["found-nodes", "nodes.json", columns.nodes],
  ["past-requests", "past-requests.json", columns.matches],
  ["past-nodes", "past-nodes.json", columns.pastNodes],
].map(([id, route, columns]) => ({ id, route, table: new PagedTable(id, columns, { route, isSettled: isPast(id) }) }));

let term = "";
// Where the keyboard was when the results opened.
let opener = null;

const frame = (rows, columns) => rows.length > 0 && element("div", "frame", table(rows, columns));

function facts(first, named) {
  const known = Object.entries(named).filter(([, value]) => value);
  return element("p", "quiet", first, ...known.map(([what, value]) => [` · ${what} `, element("bdi", "", value)]));
}

function requestArticle(it) {
  const { holders = [], more_holders: unlisted } = it.pools.find((pool) => pool.holders.length) ?? {};
  const shown = holders.slice(0, MOST_HOLDERS);
  const heldBy = `Nodes that use up the limit: the oldest ${shown.length} of ${number(holders.length + unlisted)}`;
  const { tenant, job, project, event } = it;
  const times = { made: it.created && `${age(it.created)} ago`, failed: it.state === "failed" && it.declined_at && date(it.declined_at) };
  return element(
    "article",
    "",
    element("h3", "", it.answer),
    facts(`Request ${it.request}`, { for: it.labels.join(", "), tenant, job, project, event: event && link(event), ...times }),
    it.wait && element("p", "", `It was queued: ${it.wait}`),
    frame(it.pools, columns.poolReasons),
    shown.length > 0 && [element("p", "", heldBy), frame(shown, columns.nodes)],
    frame(it.nodes, "ended" in it ? columns.servingNodes : columns.nodes),
  );
}

function nodeArticle(it) {
  const { label, tenant, job, project, request } = it;
  const used = (what, { asked, peak }, digits) => peak != null && `${what} ${peak.toFixed(digits)}${asked ? ` of ${asked}` : ""}`;
  const peaks = [used("cores", it.cores, 2), used("MiB", it.ram, 0)].filter(Boolean).join(", ");
  return element(
    "article",
    "",
    element("h3", "", it.answer),
    facts(`Node ${it.id}`, { label, in: `${it.provider}/${it.pool}`, request: request && link(request), tenant, job, project, peak: peaks }),
    frame(it.steps, columns.steps),
    it.gaps.map(({ from, to }) => element("p", "warn", `Not recorded for ${duration(to - from)} from ${date(from)}.`)),
  );
}

function draw() {
  const [requests, nodes, past, pastNodes] = sources.map(({ page }) => page ?? { total: 0, rows: [] });
  // ZooKeeper and the history both have recent failures.
  const isLive = (row) => requests.rows.some((it) => it.request === row.request);
  const older = past.total === past.rows.length ? past.rows.filter((row) => !isLive(row)) : past.rows;
  const pastRequests = { rows: older, total: past.total - past.rows.length + older.length };
  const [request] = requests.total + pastRequests.total === 1 ? [...requests.rows, ...older] : [];
  const node = pastNodes.total === 1 && pastNodes.rows[0];
  show(byId("articles"), node && nodeArticle(node), request && requestArticle(request));
  const isTold = [request, request?.nodes.length === nodes.total, request, node];
  const pages = [requests, nodes, pastRequests, pastNodes];
  sources.forEach(({ id, table }, index) => {
    byId(id).hidden = !pages[index].total || Boolean(isTold[index]);
    table.update(pages[index].rows, pages[index].total);
  });
  const troubles = [...new Set(sources.map(({ trouble }) => trouble).filter(Boolean))];
  const isEmpty = pages.every(({ total }) => !total);
  const isAnswered = sources.every(({ page, trouble }) => page || trouble);
  show(
    byId("search-note"),
    troubles.length > 0 && element("p", "bad", `This may be old or incomplete: ${troubles.join("; ")}.`),
    isEmpty && element("p", "", !isAnswered ? "Searching…" : ["Nothing matches ", element("bdi", "", term), "."]),
  );
}

async function ask(source) {
  if (source.asking === term || performance.now() < source.next) return;
  const [find, began] = [(source.asking = term), performance.now()];
  const answer = await get(source.route, { find }).catch((error) => error);
  if (find !== term) return;
  Object.assign(source, { asking: null, next: isPast(source.id) ? began + (performance.now() - began) * REST : 0 });
  source.trouble = answer instanceof TypeError ? "the launcher does not answer" : answer.message;
  if (!source.trouble) source.page = { total: answer.total, rows: answer.rows ?? answer.matches };
  draw();
}

export function refreshSearch() {
  if (term) sources.forEach(ask);
}

function typedIn(hash) {
  try {
    return decodeURIComponent(hash.slice(1));
  } catch {
    return hash.slice(1);
  }
}

function follow() {
  const [before, section] = [term, byId("explanation")];
  term = typedIn(location.hash).trim();
  section.hidden = !term;
  if (!term) return ([...document.querySelectorAll("main a")].find((it) => it.href === opener) ?? byId("id")).focus();
  if (term !== before) {
    getSelection().empty();
    sources.forEach((source) => Object.assign(source, { page: null, trouble: null, asking: null, next: 0 }).table.reset(term));
    draw();
  }
  byId("id").value = term;
  scrollTo(0, 0);
  section.focus({ preventScroll: true });
  refreshSearch();
}

// Setting the fragment that the address has already is no event.
function open(hash) {
  if (typedIn(hash) === typedIn(location.hash)) follow();
  else location.hash = hash;
}

byId("look-up").addEventListener("submit", (event) => {
  event.preventDefault();
  opener = null;
  open(`#${encodeURIComponent(byId("id").value.trim())}`);
});
addEventListener("click", (event) => {
  const target = event.target.closest("a[href^='#']");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (target.closest("main")) opener = target.href;
  open(target.hash);
});
byId("explanation").addEventListener("keydown", (event) => event.key === "Escape" && open(""));
addEventListener("hashchange", follow);
if (location.hash.slice(1)) follow();
