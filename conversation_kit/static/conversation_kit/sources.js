// The sources of each turn, once each, in a list under its answer.

const UNFOLDED_UP_TO = 3;

export class Sources {
  #view;
  #list;
  /** The sources that came with each row. */
  #byRow = new WeakMap();

  constructor(view, list) {
    this.#view = view;
    this.#list = list;
  }

  add(row, source) {
    this.#byRow.set(row, [...(this.#byRow.get(row) ?? []), source]);
  }

  /** A turn may come in several runs and pages, so its list is made from all of its rows. */
  list() {
    const turns = [[]];
    for (const row of this.#list.children) {
      if (row.matches(".user")) turns.push([]);
      turns.at(-1).push(row);
    }
    for (const rows of turns) this.#listUnder(rows);
  }

  #listUnder(rows) {
    const distinct = new Map();
    for (const source of rows.flatMap((row) => this.#byRow.get(row) ?? [])) {
      const key = source.url || source.title || source.excerpt;
      if (!distinct.has(key)) distinct.set(key, source);
    }
    if (!distinct.size) return;
    let element = rows
      .map((row) => row.closest(".sources") ?? row.querySelector(".sources"))
      .find(Boolean);
    if (element?.querySelectorAll("li").length !== distinct.size) {
      element?.remove();
      element = this.#made([...distinct.values()]);
    }
    const last = rows.findLast((row) => !row.matches(".ending, .sources"));
    const before = last.matches(".assistant") ? last.querySelector(".files") : last;
    if (before.nextElementSibling !== element) before.after(element);
  }

  #made(sources) {
    const element = this.#view.make("sources");
    element.open = sources.length <= UNFOLDED_UP_TO;
    element.querySelector(".count").textContent = sources.length;
    element.querySelector("ul").append(...sources.map((source) => this.#item(source)));
    return element;
  }

  #item({ title, url, excerpt }) {
    const item = this.#view.make("source");
    const link = item.querySelector("a");
    if (title || url) link.textContent = title || url;
    if (isLinkable(url)) {
      link.href = url;
      if (link.host !== location.host) item.querySelector("small").textContent = link.host;
    }
    item.querySelector("p").textContent = excerpt;
    return item;
  }
}

export function isLinkable(url) {
  return /^(https?:\/\/|\/)/i.test(url);
}
