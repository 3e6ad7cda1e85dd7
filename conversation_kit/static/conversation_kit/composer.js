// The box to write in. It shows and edits the current thread's draft.

import { BLANK_DRAFT, isBlank } from "./draft.js";
import { Refused } from "./socket.js";
import { Uploads } from "./uploads.js";
import { DOUBLE_TAP_MS, isTouchScreen } from "./view.js";

// Safari ends a composition before it reports the key, and then only this code gives it away.
const COMPOSING_KEY = 229;

export class Composer {
  #view;
  #threads;
  #field;
  #send;
  #stop;
  #doubleTapTimer;

  constructor(chat, limits) {
    const { view, threads } = chat;
    this.#view = view;
    this.#threads = threads;
    this.#field = view.find(".composer textarea");
    this.#send = view.find(".send");
    this.#stop = view.find(".stop");
    new Uploads(chat, limits);
    threads.addEventListener("change", () => this.#draw());
    this.#field.addEventListener("input", () => this.#typed());
    this.#field.addEventListener("keydown", (event) => this.#pressed(event));
    this.#field.form.addEventListener("submit", (event) => {
      event.preventDefault();
      view.attempt(() => this.#submit());
    });
    view.on({
      "cancel-edit": () => this.#cancelEdit(),
      stop: () => {
        if (this.#stop.ariaDisabled === "true") return;
        this.#disarmStop();
        threads.current.stop();
      },
    });
  }

  edit({ id, text }) {
    const { draft } = this.#threads.current;
    const aside = draft.replace ? draft.aside : draft;
    this.#threads.current.update({ draft: { prompt: text, files: [], replace: id, aside } });
    this.#field.focus();
  }

  #cancelEdit() {
    const thread = this.#threads.current;
    thread.update({ draft: thread.draft.aside ?? BLANK_DRAFT });
    this.#field.focus();
  }

  #typed() {
    const thread = this.#threads.current;
    thread.update({ draft: { ...thread.draft, prompt: this.#field.value, runId: undefined } });
  }

  #pressed(event) {
    if (event.isComposing || event.keyCode === COMPOSING_KEY) return;
    if (event.key === "Escape" && this.#threads.current.draft.replace) {
      event.stopPropagation();
      this.#cancelEdit();
    }
    // A phone's keyboard has no Shift+Enter, so there Enter makes a new line.
    if (event.key === "Enter" && !event.shiftKey && !isTouchScreen()) {
      event.preventDefault();
      this.#field.form.requestSubmit();
    }
  }

  #submit() {
    const thread = this.#threads.current;
    const { draft, obstacle } = thread;
    if (isBlank(draft)) return;
    if (obstacle) throw new Refused(obstacle);
    this.#disarmStop();
    thread.update({ draft: draft.aside ?? BLANK_DRAFT });
    thread.ask(draft);
  }

  // The second half of a double tap must stop neither what was just sent nor the next answer.
  #disarmStop() {
    const arm = () => this.#stop.removeAttribute("aria-disabled");
    this.#stop.ariaDisabled = true;
    clearTimeout(this.#doubleTapTimer);
    this.#doubleTapTimer = setTimeout(arm, DOUBLE_TAP_MS);
  }

  #draw() {
    const thread = this.#threads.current;
    const { draft, activity } = thread;
    if (this.#field.value !== draft.prompt) this.#field.value = draft.prompt;
    this.#field.style.height = "auto";
    if (draft.prompt) this.#field.style.height = `${this.#field.scrollHeight}px`;
    this.#view.find(".editing").hidden = !draft.replace;

    const focused = this.#view.root.activeElement;
    this.#send.ariaDisabled = isBlank(draft) || thread.obstacle === "still-answering";
    this.#send.hidden = activity !== "idle" && isBlank(draft);
    this.#stop.hidden = activity === "idle";
    if (focused?.hidden) this.#view.focusComposer();
  }
}
