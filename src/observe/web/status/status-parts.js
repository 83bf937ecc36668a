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
export const name = (text) => text && Object.assign(element("span", "name", text), { title: text });
export const names = (list) => name([...new Set(list)].join(", "));
export const link = (id) => Object.assign(element("a", "", id), { href: `#${encodeURIComponent(id)}` });

export function duration(seconds) {
  if (seconds < 120) return `${Math.max(0, Math.floor(seconds))} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

// A column is [heading, cell of a row, class]. One with nothing in it is left out.
export function table(rows, ifEmpty, allColumns) {
  if (!rows.length) return element("p", "quiet", ifEmpty);
  const columns = allColumns
    .map(([heading, cell, style]) => ({ heading, style, cells: rows.map((row) => cell(row)) }))
    .filter(({ cells }) => cells.flat().some((cell) => cell || cell === 0));
  const line = (tag, content) => element("tr", "", columns.map((it) => element(tag, it.style, content(it))));
  const body = rows.map((_, row) => line("td", (column) => column.cells[row]));
  return element("table", "", element("thead", "", line("th", (it) => it.heading)), element("tbody", "", body));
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
