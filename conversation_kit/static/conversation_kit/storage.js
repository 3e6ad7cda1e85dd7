// What the browser keeps from page to page. The chat works without it, if it is blocked or full.

const PREFIX = "conversation-kit:";

/** JSON values in `sessionStorage` or `localStorage`, under keys that begin alike. */
export class BrowserStorage {
  #area;
  #prefix;

  constructor(area, prefix) {
    this.#area = area;
    this.#prefix = prefix;
  }

  keys(start = "") {
    const all = this.#use(Object.keys) ?? [];
    const own = all.filter((key) => key.startsWith(this.#prefix + start));
    return own.map((key) => key.slice(this.#prefix.length));
  }

  get(key) {
    return this.#use((area) => JSON.parse(area.getItem(this.#prefix + key)));
  }

  /** Null removes it. */
  set(key, value) {
    this.#use((area) => area.removeItem(this.#prefix + key));
    if (value !== null)
      this.#use((area) => area.setItem(this.#prefix + key, JSON.stringify(value)));
  }

  #use(action) {
    try {
      return action(globalThis[this.#area]);
    } catch {
      return null;
    }
  }
}

/** What is kept for one person: in this `tab`, and `shared` by all the browser's tabs. */
export class PersonalStorage {
  static #tab = new BrowserStorage("sessionStorage", PREFIX);
  static #shared = new BrowserStorage("localStorage", PREFIX);

  static get isEmpty() {
    return !PersonalStorage.#tab.keys().length && !PersonalStorage.#shared.keys().length;
  }

  constructor(name) {
    this.name = name;
    this.tab = new BrowserStorage("sessionStorage", `${PREFIX}${name}:`);
    this.shared = new BrowserStorage("localStorage", `${PREFIX}${name}:`);
  }

  /** Take over what the same person kept under an earlier name. */
  adopt(earlier) {
    for (const area of ["tab", "shared"]) {
      for (const key of earlier[area].keys()) {
        this[area].set(key, earlier[area].get(key) || this[area].get(key));
      }
    }
  }

  removeOthers() {
    for (const all of [PersonalStorage.#tab, PersonalStorage.#shared]) {
      for (const key of all.keys()) if (!key.startsWith(`${this.name}:`)) all.set(key, null);
    }
  }
}
