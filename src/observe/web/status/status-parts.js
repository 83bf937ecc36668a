// What the page is drawn with. Strings only ever become text nodes.

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), className && { className });
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

export const quiet = (text) => element("span", "quiet", text);
export const badge = (tone, text) => element("span", `badge ${tone}`, text);
export const number = (value) => value.toLocaleString("en");
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const poolName = ({ provider, pool }) => `${provider}/${pool}`;
export const name = (text) => text && Object.assign(element("bdi", "name", text), { title: text });
export const names = (list) => name([...new Set(list)].join(", "));
export const link = (id) => Object.assign(element("a", "", id), { href: `#${encodeURIComponent(id)}` });

export function duration(seconds) {
  if (seconds < 120) return `${Math.max(0, Math.floor(seconds))} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

export const brief = (seconds) => seconds != null && (seconds < 10 ? `${seconds.toFixed(1)} s` : duration(seconds));
export const date = (time) => new Date(time * 1000).toLocaleString(undefined, { timeZoneName: "short" });
export const byId = (id) => document.getElementById(id);

// Ages go by the launcher's clock, not the browser's.
export const clock = { now: Date.now() / 1000 };
export const age = (time) => duration(clock.now - time);

// A character that turns the text after it around is spelled out, as in the log.
const TURNS_TEXT = /\p{Bidi_Control}/gu;
const plain = (_, value) =>
  typeof value === "string" ? value.replace(TURNS_TEXT, (it) => `\\u{${it.codePointAt(0).toString(16)}}`) : value;

// Searches take turns, and one of a large history takes seconds.
export async function get(route, parameters = {}, timeoutMs = 60_000) {
  const reply = await fetch(`${route}?${new URLSearchParams(parameters)}`, { signal: AbortSignal.timeout(timeoutMs) });
  const text = await reply.text();
  if (reply.ok) return JSON.parse(text, plain);
  const isJson = reply.headers.get("Content-Type") === "application/json";
  throw new Error(isJson ? JSON.parse(text, plain).error : `status ${reply.status}`);
}

// Replaces a part's content, and keeps its scrolling and the keyboard's place. Text that is being copied stays, with a sign.
export function show(part, ...children) {
  const [selection, focus, fresh] = [getSelection(), document.activeElement, element("div", "", ...children)];
  const same = (child, index) => child.isEqualNode(part.childNodes[index]);
  const isCurrent = fresh.childNodes.length === part.childNodes.length && [...fresh.childNodes].every(same);
  const isCopied = !selection.isCollapsed && part.contains(selection.anchorNode);
  part.classList.toggle("paused", isCopied && (!isCurrent || part.classList.contains("paused")));
  if (isCurrent || isCopied) return;
  const frames = () => [part, ...part.querySelectorAll(".frame")];
  const [focused, scrolled] = [part.contains(focus) && focus.href, frames().map((it) => [it.scrollLeft, it.scrollTop])];
  part.replaceChildren(...fresh.childNodes);
  frames().forEach((frame, index) => scrolled[index]?.some(Boolean) && frame.scrollTo(...scrolled[index]));
  [...part.querySelectorAll("a")].find((it) => it.href === focused)?.focus({ preventScroll: true });
}

// One resource against its limit.
export function use(resource, used, limits, prefix = "") {
  const [amount, limit] = [used[resource] ?? 0, limits[resource]];
  const show = (value) => number(resource === "ram" ? Math.round(value / 102.4) / 10 : value);
  if (limit === undefined) return element("div", "use quiet", prefix + show(amount));
  const filled = element("div");
  filled.style.width = `${limit ? Math.min(100, (100 * amount) / limit) : 0}%`;
  const text = `${prefix}${show(amount)} of ${show(limit)}`;
  return element("div", amount >= limit ? "use warn" : "use", text, element("div", "bar", filled));
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([key, value]) => made.setAttribute(key, value));
  made.append(...children);
  return made;
}

const MARKS = [[0.1, "0.1 s"], [1, "1 s"], [10, "10 s"], [60, "1 min"], [600, "10 min"], [3600, "1 h"], [36000, "10 h"]];

// A mark for each request. The scale is logarithmic, since a ready node takes milliseconds and a full cloud hours.
export function chart(waits, now) {
  const [width, height, left, top, bottom] = [480, 150, 50, 8, 128];
  const longest = Math.max(10, ...waits.map((wait) => wait.seconds));
  const marks = MARKS.filter((_, index) => index === 0 || MARKS[index - 1][0] < longest);
  const [least, most] = [marks[0][0], marks.at(-1)[0]];
  const span = Math.max(60, now - waits[0].time);
  const x = (time) => width - 6 - ((width - left - 12) * (now - time)) / span;
  const y = (seconds) =>
    bottom - ((bottom - top) * Math.log(Math.min(most, Math.max(least, seconds)) / least)) / Math.log(most / least);
  const label = (text, x, y, anchor) => shape("text", { x, y, "text-anchor": anchor }, text);
  const point = ({ time, seconds, failed }) =>
    failed
      ? shape("path", { d: `M${x(time) - 3} ${y(seconds) - 3}l6 6m0 -6l-6 6` })
      : shape("circle", { cx: x(time), cy: y(seconds), r: 2.5 });
  return shape(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "How long recent requests waited" },
    ...marks.flatMap(([seconds, text]) => [
      shape("line", { x1: left, x2: width, y1: y(seconds), y2: y(seconds) }),
      label(text, left - 6, y(seconds) + 4, "end"),
    ]),
    label(`${duration(span)} ago`, left, height - 4, "start"),
    label("● fulfilled  × failed", (left + width) / 2, height - 4, "middle"),
    label("now", width, height - 4, "end"),
    ...waits.map(point),
  );
}
