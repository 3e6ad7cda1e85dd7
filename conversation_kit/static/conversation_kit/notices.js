// What the chat says about itself: the connection, who has it, errors, and the way to sign in.

// These are shown for as long as they hold, and cannot be dismissed.
const LASTING = ["signed-out", "barred"];

export class Notices {
  #view;
  #session;
  #threads;
  /** The thread that a person has had since it was opened. */
  #handedOver = null;

  constructor({ view, session, threads }) {
    this.#view = view;
    this.#session = session;
    this.#threads = threads;
    threads.addEventListener("change", () => this.#draw());
    threads.addEventListener("frame", ({ detail }) => {
      if (detail.type !== "RUN_STARTED" || threads.current.handover.state) return;
      this.#handedOver = null;
      this.#drawHandover();
    });
    view.on({ "dismiss-errors": () => threads.current.update({ errors: [] }) });
    // The host may have changed its URL since the link was drawn.
    for (const link of this.#signInLinks) link.addEventListener("click", () => returnHere(link));
  }

  get #signInLinks() {
    return this.#view.root.querySelectorAll("a.sign-in");
  }

  #draw() {
    const view = this.#view;
    const { connection, errors } = this.#threads.current;
    view.find(".connection").dataset.state = connection;
    view.setText(".connection", connection.endsWith("connecting") ? view.word(connection) : "");

    const others = errors.filter(({ code }) => !LASTING.includes(code));
    const shown = LASTING.includes(connection) ? [...others, { code: connection }] : others;
    view.find(".problem").hidden = !shown.length;
    view.setText(".problem span", shown.map((error) => view.explain(error)).join("\n"));
    view.find('[data-action="dismiss-errors"]').hidden = !others.length;
    for (const link of this.#signInLinks) {
      link.hidden = link.dataset.for !== this.#session.state;
      returnHere(link);
    }
    if (connection === "open" || this.#threads.current !== this.#handedOver) this.#drawHandover();
  }

  #drawHandover() {
    const view = this.#view;
    const thread = this.#threads.current;
    const { state, name } = thread.handover;
    if (state) this.#handedOver = thread;
    const news = view.word(`handover-${state || (thread === this.#handedOver ? "over" : "")}`);
    view.find(".panel").dataset.handover = state;
    view.setText(".handover", news?.replace("{name}", () => name) ?? "");
  }
}

function returnHere(link) {
  const url = new URL(link.href);
  url.searchParams.set("next", location.pathname + location.search + location.hash);
  link.href = url;
}
