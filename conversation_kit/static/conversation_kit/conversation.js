// One open thread: it joins the socket to the transcript and the composer.

import { Message } from "./message.js";
import { ChatSocket, newId, Refused } from "./socket.js";
import { Transcript } from "./transcript.js";

/** Dispatches "used" before a prompt is sent, "title", "started" and "gone". */
export class Conversation extends EventTarget {
  #chat;
  #socket;
  #transcript;
  /** The newest page, while its HTML is still arriving. */
  #page = null;
  #liveRun = null;
  #sentRun = null;
  #loadingOlder = false;
  #error = null;
  /** The answer as it was read out. A redraw may show that the agent withdrew it. */
  #announced = null;

  /** `chat` holds the parts that outlive a thread. Without `id`, the thread is a new one. */
  constructor(chat, id) {
    super();
    this.#chat = chat;
    this.id = id ?? newId();
    this.isNew = !id;
    this.#transcript = new Transcript(chat.view, chat.api, this.id);
    this.#socket = new ChatSocket(chat.socketUrl(this.id));
    this.#socket.addEventListener("frame", ({ detail }) => this.#receive(detail));
    this.#socket.addEventListener("state", () => this.#showConnection());
    chat.composer.onchange = () => this.#saveDraft();
    chat.composer.onsend = (draft) => this.#ask(draft);
    chat.composer.draft = chat.memory.get(this.#draftName);
    chat.view.find(".sending").replaceChildren();
    chat.view.find(".conversation").toggleAttribute("data-empty", this.isNew);
    chat.view.find(".older").hidden = true;
    chat.view.on({
      stop: () => this.#socket.stop(this.#liveRun ?? this.#sentRun),
      approve: (button) => this.#decide(button, true),
      deny: (button) => this.#decide(button, false),
      regenerate: (button) => this.#regenerate(button),
      older: () => this.loadOlder(),
    });
    chat.scroller.follow();
    this.#showConnection();
    this.#showProgress();
    const unacknowledged = chat.memory.get(`sent:${this.id}`);
    if (unacknowledged) chat.view.attempt(() => this.#ask(unacknowledged));
  }

  close() {
    this.#socket.close();
  }

  async loadOlder() {
    const { view, api, scroller } = this.#chat;
    const before = this.#transcript.older;
    if (!before || this.#loadingOlder) return;
    this.#loadingOlder = true;
    try {
      const page = await api.messages(this.id, before);
      if (this.#socket.state === "closed" || before !== this.#transcript.older) return;
      scroller.keepingBottom(() => {
        this.#transcript.prepend(page);
        view.find(".older").hidden = !page.older;
      });
    } finally {
      this.#loadingOlder = false;
    }
  }

  // A new thread has another id after a reload.
  get #draftName() {
    return `draft:${this.isNew ? "" : this.id}`;
  }

  #saveDraft() {
    const { composer, memory } = this.#chat;
    const { draft } = composer;
    memory.set(this.#draftName, composer.blank && !draft.replace ? null : draft);
  }

  async #ask({ runId = newId(), ...rest }) {
    const { view, composer, memory } = this.#chat;
    const draft = { ...rest, runId };
    const isFirst = this.isNew;
    this.isNew = false;
    this.dispatchEvent(new Event("used"));
    memory.set(`sent:${this.id}`, draft);
    const bubble = new Message(view, "", "user");
    bubble.add(draft.prompt);
    for (const file of draft.files) bubble.showFile({ ...file, isOwn: true });
    if (!draft.replace) view.find(".sending").append(bubble.element);
    const attachments = draft.files.map((file) => file.id);
    try {
      await this.#run({ runId, prompt: draft.prompt, replace: draft.replace, attachments });
    } catch (error) {
      const left = error.code === "closed";
      // It is sent again when the thread is next opened, unless there is no thread to open.
      if (left && !isFirst) return;
      composer.restore(draft);
      if (!left) view.complain(error);
    } finally {
      bubble.element.remove();
    }
    memory.set(`sent:${this.id}`, null);
    this.#showProgress();
  }

  #regenerate(button) {
    const prompt = this.#transcript.promptBefore(button);
    if (prompt) return this.#act({ replace: prompt.id });
    return this.loadOlder().then(() => this.#transcript.older && this.#regenerate(button));
  }

  #decide(button, approved) {
    const interruptId = button.closest(".approval").dataset.interrupt;
    return this.#act({ resume: [{ interruptId, status: "resolved", payload: { approved } }] });
  }

  async #act(request) {
    if (this.#sentRun) return; // The second of a double click.
    this.#chat.view.find(".scroller").focus({ preventScroll: true }); // The button will go.
    await this.#run({ ...request, runId: newId() }).catch((error) => {
      if (error.code !== "closed") throw error;
    });
  }

  async #run(request) {
    this.#sentRun = request.runId;
    this.#chat.view.complain(null);
    this.#showProgress();
    this.#chat.scroller.follow();
    try {
      await this.#socket.send(request);
    } finally {
      this.#sentRun = null;
      if (this.#socket.state !== "closed") this.#showProgress();
    }
  }

  #receive(frame) {
    if (frame.type === "thread") this.#page = { ...frame, html: {} };
    else if (!this.#page) this.#follow(frame);
    else if (frame.type === "ready") this.#redraw({ ...this.#page, ratings: frame.ratings });
    else if (frame.type === "html") {
      this.#page.html[frame.messageId] = (this.#page.html[frame.messageId] ?? "") + frame.html;
    }
  }

  #redraw(page) {
    this.#page = this.#liveRun = null;
    this.#chat.scroller.keepingTop(() => {
      this.#transcript.redraw(page);
      this.#chat.view.find(".older").hidden = !this.#transcript.older;
      this.#showProgress();
    });
    // A regeneration that failed leaves the old answer, and so no trace of its error.
    const isShown = this.#chat.view.find(".messages > .ending:last-child");
    if (this.#error && !isShown) this.#chat.view.complain(this.#error);
    if ((this.#announced ?? this.#transcript.lastAnswer) !== this.#transcript.lastAnswer) {
      this.#announceAnswer();
    }
    this.#error = this.#announced = null;
    this.dispatchEvent(new CustomEvent("title", { detail: page.title }));
  }

  #follow(event) {
    const { view } = this.#chat;
    this.#transcript.apply(event);
    view.root.host.dispatchEvent(new CustomEvent("conversation-event", { detail: event }));
    this.#error = event.type === "RUN_ERROR" ? event : null;
    if (event.type === "RUN_STARTED") {
      [this.#liveRun, this.#announced] = [event.runId, null];
      view.announce(view.word("answering"));
      this.dispatchEvent(new Event("started"));
    } else if (event.type === "RUN_FINISHED" || event.type === "RUN_ERROR") {
      this.#liveRun = null;
      this.#announceAnswer();
    } else return;
    this.#showProgress();
  }

  #announceAnswer() {
    const { view } = this.#chat;
    const notice = view.find(".messages > .ending:last-child span, .approval p");
    this.#announced = this.#transcript.lastAnswer;
    view.announce(`${this.#announced}\n${notice?.textContent ?? ""}`.trim());
  }

  #showProgress() {
    const { view, composer } = this.#chat;
    const busy = Boolean(this.#liveRun ?? this.#sentRun);
    const area = view.find(".conversation");
    composer.busy = busy;
    area.toggleAttribute("data-busy", busy);
    if (busy || this.#socket.state === "open") {
      area.toggleAttribute("data-empty", !busy && this.#transcript.empty);
    }
  }

  #showConnection() {
    const { view } = this.#chat;
    const { state } = this.#socket;
    const status = view.find(".connection");
    status.dataset.state = state;
    status.textContent = state.endsWith("connecting") ? view.word(state) : "";
    if (state === "signed-out") {
      this.#liveRun = null;
      this.#showProgress();
      view.complain(new Refused(state));
    }
    // Later, so that a prompt on its way is back in the composer first.
    if (state === "gone") setTimeout(() => this.dispatchEvent(new Event("gone")));
  }
}
