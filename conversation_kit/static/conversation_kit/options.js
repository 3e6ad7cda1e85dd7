// What the site offers with the current thread's assistant: models, starters, and what is allowed.

const USUAL = { models: [], starters: [], allowRedo: true, allowAttachments: true };

export class Options {
  #chat;
  #storageKey;
  #picker;
  /** Null until the server has said. */
  #offered = null;
  /** Those of a new thread are the same each time. */
  #forNewThreads = null;
  #latestRequest = 0;
  #hasFailed = false;
  #warned = new Set();

  constructor(chat, agent) {
    const { view, session, threads } = chat;
    this.#chat = chat;
    this.#storageKey = `model:${agent}`;
    this.#picker = view.find(".model");
    this.#picker.addEventListener("change", () => {
      session.storage.shared.set(this.#storageKey, this.#picker.value);
    });
    threads.addEventListener("open", () => this.#load());
    threads.addEventListener("frame", ({ detail }) => {
      if (detail.type === "ready" && this.#hasFailed) this.#load();
    });
    view.on({
      start: (button) => {
        const thread = threads.current;
        if (thread.activity === "idle") thread.ask({ prompt: button.textContent, files: [] });
        view.focusComposer();
      },
    });
  }

  /** The key of the model to ask, if there is a choice. */
  get model() {
    if (!this.#offered) return this.#remembered ?? undefined;
    return this.#picker.hidden ? undefined : this.#picker.value;
  }

  /** Whether the assistant takes the page's "context" or "tools". Undefined until that is known. */
  accepts(what) {
    const isAccepted = this.#offered?.accepts[what];
    if (isAccepted === false && !this.#warned.has(what)) {
      this.#warned.add(what);
      console.warn(`chat.${what} is ignored. Set accept_client_${what} = True on the Assistant.`);
    }
    return isAccepted;
  }

  /** They depend on who is here. */
  refresh() {
    this.#forNewThreads = null;
    this.#load();
  }

  clear() {
    this.#latestRequest++;
    this.#offered = this.#forNewThreads = null;
    this.#draw();
  }

  get #remembered() {
    return this.#chat.session.storage?.shared.get(this.#storageKey);
  }

  async #load() {
    const { api, session, threads } = this.#chat;
    if (!session.canChat) return;
    const { id, isNew } = threads.current;
    const request = ++this.#latestRequest;
    const known = isNew && this.#forNewThreads;
    const offered = known || (await api.options(isNew ? {} : { thread: id }).catch(() => null));
    if (request !== this.#latestRequest) return;
    this.#hasFailed = !offered;
    if (!offered) return;
    if (isNew) this.#forNewThreads = offered;
    this.#offered = offered;
    this.#draw();
    threads.current?.update(); // None, if the chat has been taken off the page meanwhile.
  }

  #draw() {
    const { view } = this.#chat;
    const { models, starters, allowRedo, allowAttachments, needsSubject } = this.#offered ?? USUAL;
    const panel = view.find(".panel");
    panel.toggleAttribute("data-no-redo", !allowRedo);
    panel.toggleAttribute("data-no-attachments", !allowAttachments);
    panel.toggleAttribute("data-needs-subject", Boolean(needsSubject));
    const option = ({ key, label }) => new Option(label, key, false, key === this.#remembered);
    this.#picker.replaceChildren(...models.map(option));
    this.#picker.hidden = models.length < 2;
    const starter = (textContent) => Object.assign(view.make("starter"), { textContent });
    view.find(".starters").replaceChildren(...starters.map(starter));
  }
}
