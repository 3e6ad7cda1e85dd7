// What the page tells the assistant with each prompt, and the line in the composer that says so.

export class PageContext {
  #host;
  #options;
  #line;

  constructor({ view, threads }, options) {
    this.#host = view.root.host;
    this.#options = options;
    this.#line = view.find(".sharing");
    threads.addEventListener("change", () => this.draw());
    this.#line.addEventListener("toggle", () => this.#list());
  }

  /** The context as it is now, as AG-UI's items. A fault in the page's function costs only that. */
  read() {
    try {
      const { context } = this.#host;
      const values = typeof context === "function" ? context() : context;
      if (values instanceof Promise) throw new TypeError("chat.context cannot be async.");
      return Object.entries(values ?? {})
        .filter(([, value]) => value !== undefined)
        .map(([description, value]) => ({
          description,
          value: typeof value === "string" ? value : JSON.stringify(value),
        }));
    } catch (error) {
      reportError(error);
      return [];
    }
  }

  draw() {
    const { context } = this.#host;
    const isSet = typeof context === "function" || Object.keys(context ?? {}).length > 0;
    this.#line.hidden = !(isSet && this.#options.accepts("context"));
    this.#list();
  }

  #list() {
    const list = this.#line.querySelector("dl");
    list.replaceChildren();
    for (const { description, value } of this.#line.open ? this.read() : []) {
      list.appendChild(document.createElement("dt")).append(description);
      list.appendChild(document.createElement("dd")).append(value ?? "");
    }
  }
}
