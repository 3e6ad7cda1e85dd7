// The box to write in. Its draft is { prompt, files, replace, aside, runId }.

import { Refused } from "./socket.js";
import { Uploads } from "./uploads.js";

// Safari ends a composition before it reports the key, and then only this code gives it away.
const COMPOSING_KEY = 229;

export class Composer {
  #view;
  #field;
  #uploads;
  /** The rest of the draft: what it edits, what it pushed aside, and the id it was sent under. */
  #rest = {};
  #busy = false;
  onchange = () => {};
  /** Set once a thread is open. Until then the draft stays where it is. */
  onsend = null;

  constructor(view, api, limits) {
    this.#view = view;
    this.#field = view.find(".composer textarea");
    this.#uploads = new Uploads(view, api, limits, () => this.#edited());
    this.#field.addEventListener("input", () => this.#edited());
    this.#field.addEventListener("keydown", (event) => this.#pressed(event));
    this.#field.form.addEventListener("submit", (event) => {
      event.preventDefault();
      view.attempt(() => this.#submit());
    });
    view.on({ "cancel-edit": () => this.#cancelEdit() });
  }

  get draft() {
    return { ...this.#rest, prompt: this.#field.value, files: this.#uploads.attachments };
  }

  set draft(draft) {
    const { prompt = "", files = [], ...rest } = draft ?? {};
    this.#field.value = prompt;
    this.#uploads.attachments = files;
    this.#rest = rest;
    this.#view.find(".editing").hidden = !rest.replace;
    this.#changed();
  }

  get blank() {
    return !this.#field.value.trim() && !this.#uploads.attachments.length;
  }

  set busy(busy) {
    const [send, stop] = [".send", ".stop"].map((name) => this.#view.find(name));
    if (this.#view.root.activeElement === (busy ? send : stop)) this.focus();
    [this.#busy, send.hidden, stop.hidden] = [busy, busy, !busy];
  }

  focus() {
    this.#field.focus({ preventScroll: true });
  }

  edit({ id, text }) {
    const aside = this.#rest.replace ? this.#rest.aside : this.draft;
    this.draft = { prompt: text, replace: id, aside };
    this.focus();
  }

  /** Give back a draft that was refused, together with whatever was written since. */
  restore(draft) {
    const now = this.draft;
    if (this.blank) this.draft = draft;
    else if (draft.replace) this.draft = { ...draft, aside: now };
    else {
      const prompt = `${draft.prompt}\n\n${now.prompt}`.trim();
      this.draft = { prompt, files: [...draft.files, ...now.files] };
    }
  }

  #cancelEdit() {
    this.draft = this.#rest.aside;
    this.focus();
  }

  #pressed(event) {
    if (event.isComposing || event.keyCode === COMPOSING_KEY) return;
    if (event.key === "Escape" && this.#rest.replace) {
      event.stopPropagation();
      this.#cancelEdit();
    }
    // A phone's keyboard has no Shift+Enter, so there Enter makes a new line.
    if (event.key === "Enter" && !event.shiftKey && !matchMedia("(pointer: coarse)").matches) {
      event.preventDefault();
      this.#field.form.requestSubmit();
    }
  }

  #submit() {
    if (this.#uploads.busy) throw new Refused("still-uploading");
    if (this.#busy) this.#view.announce(this.#view.word("answering"));
    if (this.#busy || this.blank || !this.onsend) return;
    const { aside, ...draft } = this.draft;
    this.draft = aside;
    return this.onsend(draft);
  }

  #edited() {
    delete this.#rest.runId;
    this.#changed();
  }

  #changed() {
    this.#view.find(".send").ariaDisabled = this.blank;
    this.#field.style.height = "auto";
    if (this.#field.value) this.#field.style.height = `${this.#field.scrollHeight}px`;
    this.onchange();
  }
}
