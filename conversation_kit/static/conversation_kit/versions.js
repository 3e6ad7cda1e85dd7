// What a regeneration or an edit replaced, to page through and copy from.

import { Transcript } from "./transcript.js";

export class Versions {
  #chat;
  #list;
  #dialog;
  /** How many earlier versions each question of the current thread has, by its id. */
  #counts = {};
  /** Whether the live run may be a redo, which has a redraw before it. */
  #mayReplace = false;
  /** What the dialog shows, or is loading: `{ question, number }`. */
  #shown = null;

  constructor(chat) {
    const { view, threads } = chat;
    this.#chat = chat;
    this.#list = view.find(".messages");
    this.#dialog = view.find("#versions");
    threads.addEventListener("open", () => {
      this.#counts = {};
      this.#close();
    });
    threads.addEventListener("frame", ({ detail }) => this.#receive(detail));
    this.#dialog.addEventListener("close", () => this.#close());
    new MutationObserver(() => this.#offer()).observe(this.#list, { childList: true });
    view.on({
      versions: (button) => {
        const question = button.closest(".user").dataset.id;
        return this.#show(question, this.#counts[question]);
      },
      "turn-version": (button) => {
        const { question, number } = this.#shown;
        const next = number + +button.value;
        if (next >= 1 && next <= this.#counts[question]) return this.#show(question, next);
      },
    });
  }

  #receive({ type, live }) {
    if (type === "ready") this.#mayReplace = live;
    const hasEnded = this.#mayReplace && ["RUN_FINISHED", "RUN_ERROR"].includes(type);
    if (hasEnded) this.#mayReplace = false;
    if (hasEnded || type === "ready") this.#count();
  }

  async #count() {
    const { api, threads } = this.#chat;
    const thread = threads.current;
    // Without them the chat works as ever, and the next connection asks again.
    const counts = !thread.isNew && (await api.versionCounts(thread.id).catch(() => null));
    if (!counts || thread !== threads.current) return;
    this.#counts = { ...this.#counts, ...counts };
    this.#offer();
  }

  #offer() {
    for (const button of this.#list.querySelectorAll('[data-action="versions"]')) {
      button.hidden = !Object.hasOwn(this.#counts, button.closest(".user").dataset.id);
    }
  }

  async #show(question, number) {
    const { view, api, threads } = this.#chat;
    const [{ id }, shown, count] = [threads.current, { question, number }, this.#counts[question]];
    const pages = [];
    this.#shown = shown;
    try {
      do pages.push(await api.version(id, question, number, pages.at(-1)?.older));
      while (pages.at(-1).older);
    } catch (error) {
      this.#close(); // It would cover the error.
      throw error;
    }
    if (shown !== this.#shown) return;
    const transcript = new Transcript(view, api, id, { list: view.find(".replaced") });
    transcript.redraw({ ...pages[0], interrupts: [] });
    for (const page of pages.slice(1)) transcript.prepend(page);
    view.setText("#versions output", `${number} / ${count}`);
    for (const button of this.#dialog.querySelectorAll('[data-action="turn-version"]')) {
      const next = number + +button.value;
      button.ariaDisabled = next < 1 || next > count;
    }
    if (this.#dialog.open) return;
    this.#dialog.showModal();
    // Not by `autofocus`, for which Chromium complains as the page loads.
    this.#dialog.querySelector('[data-action="dismiss"]').focus();
  }

  #close() {
    this.#shown = null;
    this.#dialog.close();
    this.#chat.view.find(".replaced").replaceChildren();
  }
}
