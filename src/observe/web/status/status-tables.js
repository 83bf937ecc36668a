// Tables, and their filters and paging.

import { byId, element, get, number, quiet, show } from "./status-parts.js";

// As on the server.
const PAGE_SIZE = 50;
// A shorter table needs no filter.
const SHORT = 10;

// A column is [heading, cell of a row, class]. One with nothing in it is left out.
export function table(rows, allColumns) {
  const columns = allColumns
    .map(([heading, cell, style]) => ({ heading, style, cells: rows.map((row) => cell(row)) }))
    .filter(({ cells }) => cells.flat().some((cell) => cell || cell === 0));
  // On a phone a row is a card, whose cells carry their headings.
  const cell = (row) => ({ heading, style, cells }) => {
    const made = element("td", style, cells[row]);
    made.dataset.heading = heading;
    return made;
  };
  const head = element("tr", "", columns.map(({ heading, style }) => element("th", style, heading)));
  const body = rows.map((_, row) => element("tr", "", columns.map(cell(row))));
  return element("table", "", element("thead", "", head), element("tbody", "", body));
}

const words = (value) => (value instanceof Object ? Object.values(value).flatMap(words) : typeof value === "string" ? [value] : []);

// A table in the element `id`. With a `route`, the launcher filters and pages it; otherwise `update` is given all rows.
export class PagedTable {
  #filter = Object.assign(element("input"), { type: "search", placeholder: "Filter", maxLength: 256, spellcheck: false });
  #place = quiet("");
  #previous = element("button", "", "Previous");
  #next = element("button", "", "Next");
  #bar = element("div", "paging", this.#filter, this.#place, this.#previous, this.#next);
  #frame = Object.assign(element("div", "frame"), { tabIndex: 0 });
  #first = { total: 0, rows: [] };
  #offset = 0;
  #draws = 0;
  #fetches = 0;

  constructor(id, columns, { ifEmpty = "", route, isSettled } = {}) {
    Object.assign(this, { columns, ifEmpty, route, isSettled });
    this.#filter.ariaLabel = `Filter the ${id.replace("-", " ")}`;
    this.#filter.addEventListener("input", () => this.#turnTo(0));
    this.#previous.addEventListener("click", () => this.#turnTo(this.#offset - PAGE_SIZE));
    this.#next.addEventListener("click", () => this.#turnTo(this.#offset + PAGE_SIZE));
    byId(id).append(this.#bar, this.#frame);
  }

  // `rows` are the first of `total`.
  update(rows, total = rows.length) {
    this.#first = { rows, total };
    // A refresh never overtakes a slow page, and a later page of what `isSettled` is fetched once.
    if (!this.#fetches && !(this.isSettled && this.#offset)) this.#draw();
  }

  // Makes it the result of a search, which takes the filter's place.
  reset(find) {
    Object.assign(this.#filter, { value: find, hidden: true });
    this.#offset = 0;
    this.#draws++;
  }

  async #turnTo(offset) {
    this.#offset = Math.max(0, offset);
    if (this.#frame.contains(getSelection().anchorNode)) getSelection().empty();
    await this.#draw();
    this.#frame.scrollTo(0, 0);
  }

  async #page(find, offset) {
    const { rows, total } = this.#first;
    const hasFirstPage = rows.length >= Math.min(total, PAGE_SIZE);
    if (!offset && hasFirstPage && (!find || this.#filter.hidden)) return { total, rows: rows.slice(0, PAGE_SIZE) };
    if (this.route) {
      this.#fetches++;
      const page = await get(this.route, { find, offset }).finally(() => this.#fetches--);
      return { total: page.total, rows: page.rows ?? page.matches };
    }
    const found = rows.filter((row) => words(row).some((word) => word.toLowerCase().includes(find.toLowerCase())));
    return { total: found.length, rows: found.slice(offset, offset + PAGE_SIZE) };
  }

  async #draw() {
    const [draw, find, offset] = [++this.#draws, this.#filter.value.trim(), this.#offset];
    const page = await this.#page(find, offset).catch((error) => error);
    if (draw !== this.#draws) return;
    if (page instanceof Error) return show(this.#place, element("span", "bad", `Not updated: ${page.message}`));
    const { total, rows } = page;
    if (offset && offset >= total) return this.#turnTo(Math.floor(Math.max(0, total - 1) / PAGE_SIZE) * PAGE_SIZE);
    const isFiltered = find && !this.#filter.hidden;
    const range = rows.length < total ? `${number(offset + 1)}–${number(offset + rows.length)} of ` : "";
    show(this.#place, range + number(total) + (isFiltered ? ` that match, of ${number(this.#first.total)}` : ""));
    this.#bar.hidden = total <= SHORT && !isFiltered && document.activeElement !== this.#filter;
    for (const [button, leadsNowhere] of [[this.#previous, !offset], [this.#next, offset + PAGE_SIZE >= total]]) {
      // A disabled button would lose the keyboard's focus.
      Object.assign(button, { ariaDisabled: leadsNowhere, hidden: total <= PAGE_SIZE });
    }
    const empty = isFiltered ? "Nothing matches the filter." : this.ifEmpty;
    show(this.#frame, rows.length ? table(rows, this.columns) : element("p", "quiet", empty));
  }
}
