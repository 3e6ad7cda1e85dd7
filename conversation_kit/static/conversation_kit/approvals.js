// Deciding on the calls that wait, and the form or preview that stands for a call's arguments.

import { fragmentOf } from "./prose.js";
import { restoreTyped, typedIn } from "./typed.js";

export class Approvals {
  #context;
  /** By interrupt id. Each outlives a redraw, with whatever was typed into it. */
  #details = new Map();
  #decisions = [];

  /** `onDecide` is called as a decision goes to the server. */
  constructor({ view, api, threads, session }, onDecide) {
    this.#context = { view, api, threads, session, onDecide };
    threads.addEventListener("open", () => this.#details.clear());
    threads.addEventListener("frame", ({ detail }) => {
      if (detail.type === "thread") this.#decisions = [];
      if (detail.type !== "decisions") return;
      this.#decisions = detail.decisions;
      for (const { id } of detail.decisions) session.storage?.tab.set(`form:${id}`, null);
    });
    view.on({
      approve: (button) => this.#decide(button, true),
      deny: (button) => this.#decide(button, false),
    });
  }

  /** What a call's card shows in place of its arguments, if anything. */
  detailsOf({ id, metadata }) {
    if (!metadata.hasForm && !metadata.hasPreview) return null;
    if (!this.#details.has(id)) this.#details.set(id, new Details(this.#context, id, metadata));
    return this.#details.get(id).loading();
  }

  /** A message's id begins with its run's key, and a call's id is unique only within a step. */
  decisionOn(messageId, callId, name) {
    return this.#decisions.find(
      ({ run, toolCallId, toolName }) =>
        toolCallId === callId && toolName === name && messageId?.startsWith(run),
    );
  }

  #decide(button, approved) {
    const id = button.closest(".approval").dataset.interrupt;
    const details = this.#details.get(id);
    if (approved && details?.hasForm) return details.submit();
    this.#context.onDecide();
    this.#context.threads.current.decide(id, approved);
  }
}

class Details {
  #context;
  #thread;
  #id;
  #form;
  #fields;
  #state = "blank";
  /** The values of the controls that the person has changed, by name. */
  #typed;

  constructor(context, id, { hasForm, canApprove }) {
    this.#context = context;
    this.#thread = context.threads.current;
    this.#id = id;
    this.hasForm = hasForm;
    this.#typed = context.session.storage?.tab.get(`form:${id}`) ?? {};
    // In a shadow root, like a card, since the form's template is the site's.
    this.element = context.view.make("call-details");
    const root = this.element.attachShadow({ mode: "open" });
    root.append(...this.element.children);
    this.#form = root.querySelector("form");
    this.#fields = root.querySelector("fieldset");
    this.#fields.disabled = !canApprove;
    root.addEventListener("input", ({ target }) => this.#keep(target.name));
    root.addEventListener("submit", (event) => {
      event.preventDefault();
      context.view.attempt(() => this.submit());
    });
  }

  /** Fetch its HTML, unless it has that already. */
  loading() {
    if (this.#state === "blank") this.#load();
    return this;
  }

  async submit() {
    if (this.#state !== "shown") return this.loading(); // Nobody submits what they have not seen.
    this.#state = "sending";
    try {
      const { api, onDecide } = this.#context;
      const read = await api.readForm(this.#thread.id, this.#id, [...new FormData(this.#form)]);
      if (!read.arguments) return this.#showRefusal(read.html);
      onDecide();
      // The thread shows a refusal. It comes only if the row changed within this moment.
      await this.#thread.decide(this.#id, true, read.arguments)?.catch(() => this.#load());
    } finally {
      if (this.#state === "sending") this.#state = "shown";
    }
  }

  async #load() {
    const { view, api } = this.#context;
    const problem = this.element.shadowRoot.querySelector(".ck-problem");
    this.#state = "loading";
    try {
      const { preview, html = "" } = await api.approval(this.#thread.id, this.#id);
      this.element.shadowRoot.querySelector(".ck-preview").replaceChildren(fragmentOf(preview));
      this.#draw(html);
      problem.textContent = "";
      this.#state = "shown";
    } catch (error) {
      problem.textContent = view.explain(error);
      this.element.parentElement?.querySelector("details")?.setAttribute("open", "");
      this.#state = "blank";
    }
    this.element.hidden = false;
  }

  #showRefusal(html) {
    this.#draw(html);
    const wrong = this.#fields.querySelector('[aria-invalid="true"]');
    (wrong ?? this.#fields.querySelector(".ck-notice")).focus();
  }

  #draw(html) {
    this.#fields.replaceChildren(fragmentOf(html));
    restoreTyped(this.#form, this.#typed);
  }

  #keep(name) {
    Object.assign(this.#typed, typedIn(this.#form, name));
    this.#context.session.storage?.tab.set(`form:${this.#id}`, this.#typed);
  }
}
